// As much of CUDA as csrc/cuda uses, on the CPU. Device memory is host memory, and a launch has
// finished when it returns.
#pragma once

#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "fibers.h"

#define __host__
#define __device__
#define __global__
#define __launch_bounds__(threads, blocks)
#define __shared__ static  // Blocks run one at a time.
#define __CUDA_ARCH_LIST__ 750

struct dim3 {
  unsigned x;
  explicit dim3(unsigned x = 1) : x(x) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

using cudaStream_t = struct Stream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorInvalidResourceHandle };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration" : "the wrong stream";
}

// The tests never pass the default stream, so work that is queued there has forgotten theirs.
inline cudaError_t on_stream(cudaStream_t stream) {
  return stream ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return cudaSuccess; }

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++emulator::waits;
  return on_stream(stream);
}

template <class T>
cudaError_t cudaGetSymbolAddress(void** address, T& symbol) {
  *address = &symbol;
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* target, int byte, size_t size, cudaStream_t stream) {
  std::memset(target, byte, size);
  return on_stream(stream);
}

inline cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind,
                                   cudaStream_t stream) {
  std::memcpy(target, source, size);
  return on_stream(stream);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "CUDA's limit on a kernel's parameters");
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks == 0 || blocks >> 31 || threads == 0 || threads > emulator::kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  const std::tuple<Parameters...> copies(arguments...);
  emulator::run_grid(blocks, threads, [&] { std::apply(kernel, copies); });
  return on_stream(config->stream);
}

inline void __syncthreads() { emulator::wait_for_block(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const unsigned source = (threadIdx.x % 32 & -width) | (lane & (width - 1));
  return __builtin_bit_cast(
      T, Bits(emulator::exchange(mask, __builtin_bit_cast(Bits, value), source)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ lane_bits);
}

inline unsigned __ballot_sync(unsigned mask, bool value) { return emulator::vote(mask, value); }
inline int __any_sync(unsigned mask, bool value) { return emulator::vote(mask, value) != 0; }
inline unsigned __match_any_sync(unsigned mask, int value) { return emulator::match(mask, value); }
inline void __syncwarp() { emulator::vote(~0u, false); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline unsigned atomicAdd(unsigned* address, unsigned step) { return (*address += step) - step; }

inline int atomicCAS(int* address, int expected, int desired) {
  const int old = *address;
  if (old == expected) *address = desired;
  return old;
}

inline void __stwb(uint4* address, uint4 value) { *address = value; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
