#pragma once

#include <cub/device/device_radix_sort.cuh>

#include "cuda/launch.cuh"

namespace crgnn::cuda {

// How many bits the numbers below `limit` need.
inline int bits_below(int64_t limit) {
  int bits = 1;
  while (int64_t{1} << bits < limit) ++bits;
  return bits;
}

// A stable sort by the keys' lowest bits. Afterwards each buffer's Current() is in order.
template <class Key>
void sort_by_key(const Context& context, cub::DoubleBuffer<Key>& keys,
                 cub::DoubleBuffer<uint32_t>& values, int count, int bits) {
  if (count == 0) return;
  size_t bytes = 0;
  const auto sort = [&](void* space) {
    const cudaStream_t stream = stream_of(context);
    check(cub::DeviceRadixSort::SortPairs(space, bytes, keys, values, count, 0, bits, stream));
  };
  sort(nullptr);  // Asks how much space it needs.
  sort(context.scratch<char>(std::max<size_t>(bytes, 1)));
}

// CUB is slow to compile, so nce.cu alone does it for these keys.
extern template void sort_by_key(const Context&, cub::DoubleBuffer<uint32_t>&,
                                 cub::DoubleBuffer<uint32_t>&, int, int);

}  // namespace crgnn::cuda
