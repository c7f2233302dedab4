// A matrix that a kernel writes once, a tile at a time.
#pragma once

#include "cpu/rows.h"

namespace crgnn::CRGNN_ISA {

// A larger output does not stay in the cores' own caches, so fetching its lines first is waste.
inline constexpr int64_t kStreamedBytes = 4 << 20;

// Each thread that writes must end with finish_streaming().
template <class T>
class Output {
 public:
  Output(Window<T> matrix, int64_t rows, int64_t width) : matrix_(matrix) {
    const int64_t row_bytes = width * sizeof(T);
    const uintptr_t offsets = reinterpret_cast<uintptr_t>(matrix.data) | matrix.stride * sizeof(T);
    const bool whole_lines = (offsets | row_bytes) % kCacheLine == 0;
    streamed_ = whole_lines && rows * row_bytes >= kStreamedBytes;
  }

  explicit operator bool() const { return matrix_.data; }

  template <class Tile>
  CRGNN_INLINE void write(Tile tile, int64_t row, const Vec<T>* values) const {
    T* target = matrix_.row(row);
    if (streamed_) {
      for (int v = 0; v < Tile::kCount; ++v) stream(tile.start(target) + v * kLanes<T>, values[v]);
    } else {
      for (int v = 0; v < Tile::kCount; ++v) tile.store(target, values[v], v);
    }
  }

 private:
  Window<T> matrix_;
  bool streamed_;
};

}  // namespace crgnn::CRGNN_ISA
