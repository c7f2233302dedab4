// CUB's contract, not its code: a stable sort on a range of bits that may end in either buffer.
#pragma once

#include <cuda_runtime.h>

#include <initializer_list>

namespace cub {

template <class T>
struct DoubleBuffer {
  T* buffers[2];
  int selector = 0;

  DoubleBuffer(T* current, T* alternate) : buffers{current, alternate} {}
  T* Current() { return buffers[selector]; }
  T* Alternate() { return buffers[selector ^ 1]; }
};

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* space, size_t& bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, int count, int first_bit, int end_bit,
                               cudaStream_t stream) {
    if (!space) {
      bytes = 100;
      return cudaSuccess;
    }
    std::memset(space, 0, bytes);
    for (int bit = first_bit; bit < end_bit; ++bit) {
      int sorted = 0;
      for (const Key digit : {0, 1}) {
        for (int at = 0; at < count; ++at) {
          if ((keys.Current()[at] >> bit & 1) != digit) continue;
          keys.Alternate()[sorted] = keys.Current()[at];
          values.Alternate()[sorted++] = values.Current()[at];
        }
      }
      keys.selector ^= 1;
      values.selector ^= 1;
    }
    return on_stream(stream);
  }
};

}  // namespace cub
