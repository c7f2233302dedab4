// Counter-based random numbers. Draw i is a pure function of the seed and i, in integer arithmetic,
// so it is the same on any thread, instruction set or device.
#pragma once

#include <cstdint>

#include "inline.h"

namespace crgnn {

// Keeps samplers that are given the same seed independent.
enum class Purpose : uint64_t { integers = 1, permutation, neighbours, non_neighbours };

// SplitMix64 (Steele, Lea and Flood 2014), started from a hash of the seed and the purpose.
class Random {
 public:
  CRGNN_INLINE Random(int64_t seed, Purpose purpose)
      : key_(mix(mix(static_cast<uint64_t>(seed)) + static_cast<uint64_t>(purpose))) {}

  // 63 random bits.
  CRGNN_INLINE int64_t bits(uint64_t counter) const {
    return mix(key_ + counter * 0x9e3779b97f4a7c15) >> 1;
  }

  CRGNN_INLINE int64_t below(int64_t high, uint64_t counter) const { return bits(counter) % high; }

 private:
  static CRGNN_INLINE uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

// Random permutations of [0, size) whose entries are computed one by one, with no table: a Feistel
// network on a square grid, applied again while it lands on a cell past the size.
class Permutations {
 public:
  explicit Permutations(int64_t size) : size_(size) {
    while (side_ * side_ < size) ++side_;
  }

  CRGNN_INLINE int64_t entry(int64_t seed, int64_t index) const {
    const Random random(seed, Purpose::permutation);
    int64_t high = index / side_, low = index % side_;
    do {
      for (int64_t round = 0; round < kRounds; ++round) {
        const int64_t shift = ((random.bits(low * kRounds + round) >> 32) * side_) >> 31;
        const int64_t sum = high + shift;
        high = low;
        low = sum < side_ ? sum : sum - side_;
      }
    } while (high * side_ + low >= size_);
    return high * side_ + low;
  }

 private:
  static constexpr int64_t kRounds = 8;

  int64_t size_;
  int64_t side_ = 16;  // A smaller grid mixes too slowly to be uniform.
};

}  // namespace crgnn
