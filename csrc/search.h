#pragma once

#include <cstdint>

#include "inline.h"

namespace crgnn {

// How many of 0 … size - 1 pass a test that holds for a leading run of them: a binary search.
template <class Test>
CRGNN_INLINE int64_t count_leading(int64_t size, const Test& passes) {
  int64_t low = 0, high = size;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (passes(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace crgnn
