// The inner loop of every sparse product.
#pragma once

#include "cpu/checks.h"

namespace crgnn::CRGNN_ISA {

// a · x[gather], a piece at a time.
template <class T>
struct Product {
  using A = Acc<T>;

  // Gathered rows are at addresses that the hardware cannot predict: ask this many entries early.
  // Short rows are used up sooner, so more of them must be on their way.
  template <class Tile>
  static constexpr int64_t kLookahead =
      std::clamp<int64_t>(64 * kCacheLine / (Tile::kCount * sizeof(Stored<T>)), 12, 32);

  Pattern a;
  const A* values;
  Window<T> x;
  const int64_t* gather;  // may be null
  int64_t width;

  static Product checked(const Csr& matrix, const Array& x, const Array& gather) {
    const Pattern a = checked_pattern(matrix);
    return {a, matrix.values.as<A>(a.entries), x.window<T>(a.cols, x.cols),
            checked_permutation(gather, a.cols), x.cols};
  }

  CRGNN_INLINE const T* row(int64_t column) const {
    return x.row(gather ? gather[column] : column);
  }

  CRGNN_INLINE const T* source(int64_t entry) const { return row(a.indices[entry]); }

  CRGNN_INLINE const T* source_after(int64_t entry, int64_t distance) const {
    return source(std::min(entry + distance, a.entries - 1));
  }

  // Adds the terms of the entries from begin to end, in order, to one tile of sums.
  template <bool Prefetch = true, class Tile>
  CRGNN_INLINE void add(Tile tile, int64_t begin, int64_t end, Vec<A>* sums) const {
    const int32_t* upcoming = a.indices + std::min(kLookahead<Tile>, a.entries - end);
    const auto add_rows = [&](auto row_of) CRGNN_INLINE_LAMBDA {
      for (int64_t entry = begin; entry < end; ++entry) {
        if constexpr (Prefetch) tile.prefetch(x.row(row_of(upcoming[entry])));
        const T* term = x.row(row_of(a.indices[entry]));
        const A value = values[entry];
        for (int v = 0; v < Tile::kCount; ++v) sums[v] += value * tile.load(term, v);
      }
    };
    if (gather) {
      add_rows([&](int64_t column) { return gather[column]; });
    } else {
      add_rows([](int64_t column) { return column; });
    }
  }
};

}  // namespace crgnn::CRGNN_ISA
