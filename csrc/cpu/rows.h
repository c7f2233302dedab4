// Walks along a row of any width in runs of vectors that fit in registers.
#pragma once

#include "cpu/simd.h"

namespace crgnn::CRGNN_ISA {

inline constexpr int kCacheLine = 64;

// Count vectors of a row, from column `begin`. A partial tile is the row's last few values.
template <class A, int Count, bool Partial = false>
struct Tile {
  static constexpr int kCount = Count;
  int64_t begin;
  int lanes = kLanes<A>;

  int64_t column(int vector) const { return begin + vector * kLanes<A>; }

  // The empty statement hides the sum from GCC, which would else spend a register on the offset of
  // each vector.
  template <class T>
  CRGNN_INLINE T* start(T* row) const {
    row += begin;
    if constexpr (Count > 1) asm("" : "+r"(row));
    return row;
  }

  template <class T>
  CRGNN_INLINE Vec<A> load(const T* row, int vector = 0) const {
    if constexpr (Partial) return load_first(row + begin, lanes);
    return CRGNN_ISA::load(start(row) + vector * kLanes<A>);
  }

  template <class T>
  CRGNN_INLINE void store(T* row, Vec<A> value, int vector = 0) const {
    if constexpr (Partial) return store_first(row + begin, value, lanes);
    CRGNN_ISA::store(start(row) + vector * kLanes<A>, value);
  }

  // Into the first-level cache; or the second, for what is needed much later.
  template <bool Soon = true, class T>
  CRGNN_INLINE void prefetch(const T* row) const {
    constexpr int kStep = kCacheLine / sizeof(T);
    for (int at = 0; at < Count * kLanes<A>; at += kStep) {
      __builtin_prefetch(start(row) + at, /*write=*/0, /*locality=*/Soon ? 3 : 1);
    }
  }
};

// Eight sums hide the latency of a multiply-add and leave room in AVX2's sixteen registers.
inline constexpr int kTileVectors = 8;

// Covers the columns from `begin` to `width` with the largest tiles that fit.
template <class A, int Count = kTileVectors, class Body>
CRGNN_INLINE void for_each_tile(int64_t width, const Body& body, int64_t begin = 0) {
  for (; begin + Count * kLanes<A> <= width; begin += Count * kLanes<A>) {
    body(Tile<A, Count>{begin});
  }
  if constexpr (Count > 1) {
    for_each_tile<A, Count / 2>(width, body, begin);
  } else if (begin < width) {
    body(Tile<A, 1, true>{begin, static_cast<int>(width - begin)});
  }
}

template <class A, class Body>
CRGNN_INLINE void for_each_vector(int64_t width, const Body& body) {
  for_each_tile<A, 1>(width, body);
}

// As std::copy_n, whose call into the C library costs more than a short row.
template <class T>
CRGNN_INLINE void copy_values(const T* source, int64_t count, Acc<T>* target) {
  for_each_vector<Acc<T>>(count,
                          [=](auto at) CRGNN_INLINE_LAMBDA { at.store(target, at.load(source)); });
}

// How many rows early to ask for one that the hardware cannot predict.
template <class T>
int64_t rows_ahead(int64_t width) {
  return 1 + 4096 / (width * sizeof(T) + 256);
}

// left · right, while `upcoming`, a row that will be needed soon, is fetched.
template <class T, class U>
CRGNN_INLINE Acc<T> dot(const T* left, const U* right, int64_t width, const T* upcoming) {
  using A = Acc<T>;
  Vec<A> sums[4] = {};
  for_each_tile<A, 4>(width, [&](auto tile) CRGNN_INLINE_LAMBDA {
    tile.prefetch(upcoming);
    for (int v = 0; v < tile.kCount; ++v) sums[v] += tile.load(left, v) * tile.load(right, v);
  });
  return sum_lanes<A>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace crgnn::CRGNN_ISA
