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
  Output(T* data, int64_t rows, int64_t width) : data_(data), width_(width) {
    const int64_t row_bytes = width * sizeof(T);
    const bool whole_lines = (reinterpret_cast<uintptr_t>(data) | row_bytes) % kCacheLine == 0;
    streamed_ = whole_lines && rows * row_bytes >= kStreamedBytes;
  }

  explicit operator bool() const { return data_; }

  template <class Tile>
  CRGNN_INLINE void write(Tile tile, int64_t row, const Vec<T>* values) const {
    T* target = data_ + row * width_;
    if (streamed_) {
      for (int v = 0; v < Tile::kCount; ++v) stream(target + tile.begin + v * kLanes<T>, values[v]);
    } else {
      for (int v = 0; v < Tile::kCount; ++v) tile.store(target, values[v], v);
    }
  }

 private:
  T* data_;
  int64_t width_;
  bool streamed_;
};

}  // namespace crgnn::CRGNN_ISA
