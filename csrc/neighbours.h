// Draws from one row of a matrix. Every back end uses these, so all give the same samples.
#pragma once

#include "counter_rng.h"
#include "search.h"

namespace crgnn {

// Draws count ≤ size distinct numbers below size. Floyd's algorithm: every subset is equally
// likely, in at most count draws at any size.
CRGNN_INLINE void sample_ranks(const Random& random, int64_t first_draw, int64_t size,
                               int64_t count, int64_t* ranks) {
  for (int64_t j = 0; j < count; ++j) {
    const int64_t last = ranks[j] = size - count + j;
    if (count == size) continue;
    const int64_t drawn = random.below(last + 1, first_draw + j);
    int64_t at = 0;
    while (at < j && ranks[at] != drawn) ++at;
    if (at == j) ranks[j] = drawn;
  }
}

// The columns of one row in ascending order, less the node's own.
class Neighbours {
 public:
  CRGNN_INLINE Neighbours(const int32_t* columns, int64_t entries, int64_t node)
      : columns_(columns),
        node_(node),
        below_(count_leading(entries, [=](int64_t i) { return columns[i] < node; })),
        loop_(below_ < entries && columns[below_] == node),
        size_(entries - loop_) {}

  CRGNN_INLINE int64_t size() const { return size_; }
  CRGNN_INLINE int64_t operator[](int64_t i) const { return columns_[place(i)]; }

  // A place counts the row's entries, the self-loop among them.
  CRGNN_INLINE int64_t place(int64_t i) const { return i + (loop_ && i >= below_); }
  CRGNN_INLINE int64_t loop_place() const { return below_; }

  // The places of count ≤ size() distinct neighbours.
  CRGNN_INLINE void sample_places(const Random& random, int64_t first_draw, int64_t count,
                                  int64_t* places) const {
    sample_ranks(random, first_draw, size_, count, places);
    for (int64_t j = 0; j < count; ++j) places[j] = place(places[j]);
  }

  // Fills k picks with distinct neighbours, then with the node, and returns how many are the first.
  CRGNN_INLINE int64_t sample(const Random& random, int64_t first_draw, int64_t k,
                              int64_t* picks) const {
    const int64_t count = k < size_ ? k : size_;
    sample_places(random, first_draw, count, picks);
    for (int64_t j = 0; j < k; ++j) picks[j] = j < count ? columns_[picks[j]] : node_;
    return count;
  }

  // The rank-th id that is neither the node nor a neighbour: a binary search, with no rejection.
  CRGNN_INLINE int64_t non_neighbour(int64_t rank) const {
    if (loop_) {
      return rank + count_leading(size_ + 1, [&](int64_t i) { return columns_[i] - i <= rank; });
    }
    return rank + count_leading(size_ + 1, [&](int64_t i) {
             const int64_t taken = i == below_ ? node_ : columns_[i - (i > below_)];
             return taken - i <= rank;
           });
  }

 private:
  const int32_t* columns_;
  int64_t node_, below_;
  bool loop_;
  int64_t size_;
};

}  // namespace crgnn
