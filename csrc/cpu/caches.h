// The sizes of the CPU's caches, and working memory that is meant to stay in them.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace crgnn::CRGNN_ISA {

// In bytes. Where the system does not tell, they are those of a small CPU.
struct Caches {
  int64_t first = 32 << 10, second = 256 << 10, third = 8 << 20;

  // A server reports the third level of the whole socket, though a core reaches only a part.
  int64_t third_for_each_of(int64_t threads) const {
    return std::min<int64_t>(third / threads, 32 << 20);
  }
};

inline const Caches& caches() {
  static const Caches found = [] {
    Caches sizes;
#ifdef _SC_LEVEL3_CACHE_SIZE
    sizes.first = std::max<int64_t>(sizes.first, sysconf(_SC_LEVEL1_DCACHE_SIZE));
    sizes.second = std::max<int64_t>(sizes.second, sysconf(_SC_LEVEL2_CACHE_SIZE));
    sizes.third = std::max<int64_t>(sizes.third, sysconf(_SC_LEVEL3_CACHE_SIZE));
#endif
    return sizes;
  }();
  return found;
}

// The thread keeps this memory for its next call, since page faults would cost as much as filling
// it. Ask for no more than a cache holds. Huge pages spare the gathers most TLB misses.
inline void* thread_bytes(int64_t wanted) {
  constexpr int64_t kPage = 2 << 20;
  thread_local std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
  thread_local int64_t size = 0;
  if (wanted > size) {
    const int64_t bytes = (wanted + kPage - 1) / kPage * kPage;
    void* larger = std::aligned_alloc(kPage, bytes);
    if (!larger) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(larger, bytes, MADV_HUGEPAGE);
#endif
    memory.reset(larger);
    size = bytes;
  }
  return memory.get();
}

template <class T>
T* thread_memory(int64_t count) {
  return static_cast<T*>(thread_bytes(count * sizeof(T)));
}

}  // namespace crgnn::CRGNN_ISA
