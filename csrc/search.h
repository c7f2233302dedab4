#pragma once

#include <cstdint>

#include "inline.h"

namespace crgnn {

// How many of 0 … size - 1 pass a test that holds for a leading run of them: a binary search.
template <class Test>
CRGNN_INLINE int64_t count_leading(int64_t size, const Test& passes) {
  if (size <= 0) return 0;
  int64_t low = 0;
  // The steps depend on the size alone, so the processor has no branch to guess.
  for (; size > 1; size -= size / 2) low += passes(low + size / 2 - 1) * (size / 2);
  return low + passes(low);
}

}  // namespace crgnn
