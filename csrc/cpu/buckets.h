// Sorts a log by node and time without scattering over all of memory. One pass deals the rows into
// buckets of consecutive nodes, and each bucket is then sorted while it is in the cache.
#pragma once

#include <sys/mman.h>

#include <utility>
#include <vector>

#include "cpu/checks.h"
#include "summaries.h"

namespace crgnn::CRGNN_ISA {

// Working memory that is not zeroed. If large it asks for huge pages: the faults of small ones
// would cost as much as the pass that fills it.
template <class A>
class Space {
 public:
  explicit Space(int64_t size = 0) { reserve(size); }
  Space(const Space&) = delete;
  ~Space() { ::operator delete(data_); }

  // The contents are lost if it grows.
  A* reserve(int64_t size) {
    if (size <= size_) return data_;
    ::operator delete(std::exchange(data_, nullptr));
    size_ = std::max(size, 2 * size_);
    data_ = static_cast<A*>(::operator new(size_ * sizeof(A)));
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHuge = 1 << 21;
    const uintptr_t begin = (uintptr_t(data_) + kHuge - 1) & -kHuge, end = uintptr_t(data_ + size_);
    if (begin + kHuge <= end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
    return data_;
  }

  A* data() const { return data_; }
  A& operator[](int64_t index) const { return data_[index]; }

 private:
  A* data_ = nullptr;
  int64_t size_ = 0;
};

struct Entry {
  TimeKey time;
  uint32_t node;
  uint32_t at;  // Where the rest of it is.
};

inline int bit_width(uint64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

// A stable radix sort from the highest digit, which stops at runs that are in order already.
template <class Key>
void sort_entries(Entry* entries, int64_t count, Key Entry::* key, Space<Entry>& space) {
  constexpr int kMostBits = 11, kFew = 24;
  if (count <= kFew) {
    for (int64_t next = 1, at; next < count; ++next) {
      const Entry entry = entries[next];
      for (at = next; at > 0 && entry.*key < entries[at - 1].*key; --at) {
        entries[at] = entries[at - 1];
      }
      entries[at] = entry;
    }
    return;
  }
  Key lowest = entries[0].*key, highest = lowest;
  bool falls = false;
  for (int64_t at = 1; at < count; ++at) {
    falls |= entries[at].*key < highest;
    lowest = std::min(lowest, entries[at].*key);
    highest = std::max(highest, entries[at].*key);
  }
  if (!falls) return;
  const int shift =
      std::max(bit_width(highest - lowest) - std::min(bit_width(count), kMostBits), 0);
  const int digits = ((highest - lowest) >> shift) + 1;
  uint32_t ends[(1 << kMostBits) + 1];
  std::fill_n(ends, digits + 1, 0);
  Entry* copy = space.reserve(count);
  for (int64_t at = 0; at < count; ++at) {
    copy[at] = entries[at];
    ++ends[((entries[at].*key - lowest) >> shift) + 1];
  }
  for (int digit = 0; digit < digits; ++digit) ends[digit + 1] += ends[digit];
  for (int64_t at = 0; at < count; ++at)
    entries[ends[(copy[at].*key - lowest) >> shift]++] = copy[at];
  if (shift == 0) return;
  for (int64_t digit = 0, begin = 0; digit < digits; begin = ends[digit++]) {
    if (ends[digit] - begin > 1) sort_entries(entries + begin, ends[digit] - begin, key, space);
  }
}

// The processor's own prefetcher cannot follow a thousand buckets.
template <class T>
CRGNN_INLINE T& write_ahead(T* place) {
  __builtin_prefetch(reinterpret_cast<const char*>(place) + kCacheLine, 1);
  return *place;
}

// Entries in their given order within each bucket. Node n is in bucket n >> shift.
class Buckets {
 public:
  // keep(item, place) may copy more of an item, and returns its entry's `at`.
  template <class Keep>
  Buckets(const Array& ids, const Times& times, int64_t size, int64_t nodes, Mistake mistake,
          int shift, const Keep& keep)
      : entries_(size), starts_((nodes >> shift) + 2) {
    const int64_t* node = ids.as<int64_t>(size);
    const Chunks chunks(size, 2, nullptr, 32);
    const int64_t stride = count() + kCacheLine;
    const Scratch<uint32_t> places(chunks.count() * stride);
    chunks.run([&](int64_t chunk, int64_t begin, int64_t end) {
      uint32_t* sizes = &places[chunk * stride];
      for (int64_t item = begin; item < end; ++item) {
        if (node[item] < 0 || node[item] >= nodes) refuse(mistake, node[item], nodes);
        ++sizes[node[item] >> shift];
      }
    });
    for (int64_t bucket = 0, total = 0; bucket < count(); starts_[++bucket] = total) {
      for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
        total += std::exchange(places[chunk * stride + bucket], total);
      }
    }
    chunks.run([&](int64_t chunk, int64_t begin, int64_t end) {
      uint32_t* next = &places[chunk * stride];
      for (int64_t item = begin; item < end; ++item) {
        if (!times.finite(item)) refuse(Mistake::time);
        const uint32_t place = next[node[item] >> shift]++;
        write_ahead(&entries_[place]) = {times[item], uint32_t(node[item]), keep(item, place)};
      }
    });
  }

  int64_t count() const { return starts_.size() - 1; }
  Entry* begin(int64_t bucket) const { return entries_.data() + starts_[bucket]; }
  Entry* end(int64_t bucket) const { return begin(bucket + 1); }

 private:
  Space<Entry> entries_;
  std::vector<int64_t> starts_;
};

}  // namespace crgnn::CRGNN_ISA
