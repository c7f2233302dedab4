// The values of a row that one thread handles: 16 bytes where the rows allow it, else one value.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <initializer_list>

#include "cuda/launch.cuh"

namespace crgnn::cuda {

inline constexpr int kPackBytes = 16;

__device__ inline float widen(float value) { return value; }
__device__ inline double widen(double value) { return value; }
__device__ inline float widen(Half value) { return __half2float(__ushort_as_half(value.bits)); }
__device__ inline float widen(BFloat16 value) {
  return __uint_as_float(unsigned{value.bits} << 16);
}

template <class T>
__device__ T narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, Half>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    // Before CUDA 12.2, __bfloat16_as_ushort exists only from sm_80.
    return {static_cast<__nv_bfloat16_raw>(__float2bfloat16_rn(value)).x};
  } else {
    return value;
  }
}

// Size values stored as T, widened for arithmetic.
template <class T, int Size>
struct Pack {
  using Stored = T;
  using Sum = Acc<T>;
  static constexpr int kSize = Size;

  // The alignment is what lets the compiler load it in one instruction.
  template <class U>
  struct alignas(Size == 1 ? sizeof(U) : kPackBytes) InMemory {
    U values[Size];

    __device__ Sum operator[](int i) const { return widen(values[i]); }
  };

  Sum values[Size];

  __device__ Sum& operator[](int i) { return values[i]; }
  __device__ Sum operator[](int i) const { return values[i]; }

  // U is T or Sum. Values that are not yet widened take half the registers in the half types.
  template <class U>
  __device__ static InMemory<U> fetch(const U* source) {
    return *reinterpret_cast<const InMemory<U>*>(source);
  }

  template <class U>
  __device__ static Pack load(const U* source) {
    const InMemory<U> stored = fetch(source);
    Pack pack;
    for (int i = 0; i < Size; ++i) pack[i] = stored[i];
    return pack;
  }

  template <class U>
  __device__ void store(U* target) const {
    if constexpr (Size == 1) {
      *target = narrow<U>(values[0]);
    } else {
      U stored[Size];
      for (int i = 0; i < Size; ++i) stored[i] = narrow<U>(values[i]);
      uint4 words[sizeof stored / kPackBytes];
      memcpy(words, stored, sizeof stored);
      // An ordinary store to global memory. nvcc splits some assignments, even of a uint4, in four.
      uint4* place = reinterpret_cast<uint4*>(target);
      for (const uint4& word : words) __stwb(place++, word);
    }
  }

  // The other is a pack, or anything else that has as many values.
  template <class Other>
  __device__ void add(const Other& other, Sum factor = 1) {
    for (int i = 0; i < Size; ++i) values[i] += factor * other[i];
  }
};

// Calls body with the largest pack of T that is aligned in every row of the arrays.
template <class T, class Body>
void with_pack_of(int64_t width, std::initializer_list<Array> arrays, const Body& body) {
  uintptr_t offsets = width * sizeof(T);
  for (const Array& array : arrays) {
    offsets |= reinterpret_cast<uintptr_t>(array.data) | array.gap * sizeof(T);
  }
  if (offsets % kPackBytes == 0) {
    body(Pack<T, kPackBytes / sizeof(T)>{});
  } else {
    body(Pack<T, 1>{});
  }
}

// The first array gives the type and the width.
template <class Body>
void with_pack(std::initializer_list<Array> arrays, const Body& body) {
  const Array& first = *arrays.begin();
  with_storage_type(first.dtype,
                    [&](auto zero) { with_pack_of<decltype(zero)>(first.cols, arrays, body); });
}

// The threads that lie side by side along a row: a warp, or a part of one if the row is narrow.
template <class P>
int lanes_for(int64_t width) {
  int lanes = 1;
  while (lanes < kWarp && lanes * P::kSize < width) lanes *= 2;
  return lanes;
}

// A grid over items × columns. A block covers one tile of columns for kBlock / lanes items. The
// tiles come one after another, so the rows being gathered take less of the cache at any time.
struct Tiling {
  int lanes;
  unsigned blocks_per_tile;

  __device__ int items_per_block() const { return kBlock / lanes; }
  __device__ unsigned block_in_tile() const { return blockIdx.x % blocks_per_tile; }
  __device__ int64_t first_pack() const { return int64_t{blockIdx.x / blocks_per_tile} * lanes; }
  __device__ int64_t pack() const { return first_pack() + threadIdx.x % lanes; }
  __device__ int64_t item() const {
    return int64_t{block_in_tile()} * items_per_block() + threadIdx.x / lanes;
  }
};

}  // namespace crgnn::cuda
