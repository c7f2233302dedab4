// The layout of `positive` in SpmmRegForward.
#pragma once

#include "array.h"

namespace crgnn {

inline constexpr int kWordBits = 32;

inline int64_t words_for(int64_t width) { return (width + kWordBits - 1) / kWordBits; }

inline uint32_t* as_words(const Array& bits, int64_t count) {
  return reinterpret_cast<uint32_t*>(bits.as<int32_t>(count));
}

}  // namespace crgnn
