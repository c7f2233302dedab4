// Cuts a loop into chunks for the threads. The cuts depend on the data alone, and the chunks' sums
// are added in order, so a result has the same bits on any number of threads.
#pragma once

#include <algorithm>
#include <memory>
#include <new>

#include "cpu/rows.h"
#include "search.h"
#include "threads.h"

namespace crgnn::CRGNN_ISA {

// Work is counted in multiply-adds. Less than this does not pay for waking a thread.
inline constexpr int64_t kChunkWork = 1 << 17;
inline constexpr int64_t kMostChunks = 128;

class Chunks {
 public:
  // Items of equal cost; or CSR rows, which cost item_work for each entry and for the row itself.
  Chunks(int64_t items, int64_t item_work, const int64_t* indptr = nullptr,
         int64_t most = kMostChunks)
      : items_(items),
        indptr_(indptr),
        count_(std::min({items, most, 1 + cost_before(items) * item_work / kChunkWork})) {}

  int64_t count() const { return count_; }

  // Calls body(chunk, begin, end) for every chunk, in parallel.
  template <class Body>
  void run(const Body& body) const {
    parallel_tasks(count_, [&](int64_t chunk) { body(chunk, cut(chunk), cut(chunk + 1)); });
  }

  // The first item of a chunk.
  int64_t cut(int64_t chunk) const {
    const int64_t cost = cost_before(items_) * chunk / count_;
    return count_leading(items_, [&](int64_t item) { return cost_before(item) < cost; });
  }

 private:
  int64_t cost_before(int64_t item) const { return item + (indptr_ ? indptr_[item] : 0); }

  int64_t items_;
  const int64_t* indptr_;
  int64_t count_;
};

// Zeroed working memory that starts on a cache line.
template <class A>
class Scratch {
 public:
  explicit Scratch(int64_t size) : data_(new (kAlignment) A[size]()) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete[](data_, kAlignment); }

  A* data() const { return data_; }
  A& operator[](int64_t index) const { return data_[index]; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  A* data_;
};

// `size` running sums for each chunk, on cache lines of their own.
template <class A>
class PartialSums {
 public:
  PartialSums(const Chunks& chunks, int64_t size)
      : chunks_(chunks.count()),
        size_(size),
        stride_((size + kPerLine - 1) / kPerLine * kPerLine),
        sums_(chunks_ * stride_) {}

  A* of(int64_t chunk) const { return sums_.data() + chunk * stride_; }

  template <class Out>
  void total(Out* out) const {
    const Scratch<double> totals(size_);
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      for (int64_t i = 0; i < size_; ++i) totals[i] += of(chunk)[i];
    }
    std::copy_n(totals.data(), size_, out);
  }

 private:
  static constexpr int64_t kPerLine = kCacheLine / sizeof(A);
  int64_t chunks_, size_, stride_;
  Scratch<A> sums_;
};

}  // namespace crgnn::CRGNN_ISA
