// Lists the few that are marked among many, without a branch for each, which would be mispredicted.
#pragma once

#include "cpu/chunks.h"

namespace crgnn::CRGNN_ISA {

// For each set of 8 bits, the numbers of those that are set.
struct SetBits {
  uint8_t of[256][8] = {}, count[256] = {};

  constexpr SetBits() {
    for (int bits = 0; bits < 256; ++bits) {
      for (int bit = 0; bit < 8; ++bit) {
        if (bits >> bit & 1) of[bits][count[bits]++] = bit;
      }
    }
  }
};
inline constexpr SetBits kSetBits;

#ifdef __AVX2__
CRGNN_INLINE __m256i set_bits(uint32_t bits) {
  return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)kSetBits.of[bits]));
}
#endif

// The sign bits of 64 bytes, which it clears.
CRGNN_INLINE uint64_t take_signs(int8_t* bytes) {
  uint64_t bits = 0;
#ifdef __AVX2__
  for (int at = 0; at < 64; at += 32) {
    const __m256i part = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + at));
    bits |= uint64_t{static_cast<uint32_t>(_mm256_movemask_epi8(part))} << at;
  }
#else
  for (int at = 0; at < 64; at += 8) {
    uint64_t part;
    std::memcpy(&part, bytes + at, sizeof part);
    bits |= ((part & 0x8080808080808080) * 0x0002040810204081 >> 56) << at;
  }
#endif
  std::memset(bytes, 0, 64);
  return bits;
}

// Lists first + i for each bit i that is set, and returns their number. It writes 8 values.
CRGNN_INLINE int list_bits(uint8_t bits, int32_t first, int32_t* list) {
#ifdef __AVX2__
  _mm256_storeu_si256((__m256i*)list, _mm256_add_epi32(set_bits(bits), _mm256_set1_epi32(first)));
#else
  for (int i = 0; i < 8; ++i) list[i] = first + kSetBits.of[bits][i];
#endif
  return kSetBits.count[bits];
}

// A byte for each number below a size, and room to list them all.
class Marks {
 public:
  static constexpr int64_t kAWord = 64;  // Marks that are read together.
  static constexpr int8_t kSet = -1;

  explicit Marks(uint32_t size) : size_(size), bytes_(size_ + kAWord), list_(size_ + kAWord) {}

  int64_t size() const { return size_; }
  int8_t* bytes() const { return bytes_.data(); }
  int32_t* list() const { return list_.data(); }

  // Moves the marks into the list, in ascending order, and returns their number.
  __attribute__((noinline)) int64_t take() const {
    int32_t* const listed = list();
    int8_t* const marks = bytes();
    int64_t count = 0;
    for (int64_t first = 0, end = size_; first < end; first += kAWord) {
      const uint64_t bits = take_signs(marks + first);
      if (bits == 0) continue;
      for (int at = 0; at < kAWord; at += 8) {
        count += list_bits(bits >> at, first + at, listed + count);
      }
    }
    return count;
  }

 private:
  int64_t size_;
  Scratch<int8_t> bytes_;
  Scratch<int32_t> list_;
};

}  // namespace crgnn::CRGNN_ISA
