// Checked launches. A grid depends on the data alone, never on the card, and so does every order of
// summation.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <limits>

#include "cuda/context.h"
#include "cuda/tuning.h"
#include "inline.h"

namespace crgnn::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;
inline constexpr int kBlock = CRGNN_BLOCK;
inline constexpr int kLeastBlocks = CRGNN_LEAST_THREADS / kBlock;
// As many blocks as fill a multiprocessor of sm_75, which leaves a thread 64 registers.
inline constexpr int kFillingBlocks = 1024 / kBlock;
static_assert(kBlock % kWarp == 0 && kLeastBlocks > 0);

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or the next call into CUB would report it again.
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
}

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

CRGNN_INLINE int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

// Queues blocks of kBlock threads. No blocks is no launch.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), int64_t blocks,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("the operands are too large for one CUDA launch");
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kBlock);
  config.stream = stream_of(context);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
T* zeroed_scratch(const Context& context, int64_t count) {
  T* data = context.scratch<T>(count);
  if (count > 0) check(cudaMemsetAsync(data, 0, count * sizeof(T), stream_of(context)));
  return data;
}

template <class Body>
__global__ void __launch_bounds__(kBlock, kLeastBlocks) run_threads(int64_t count, Body body) {
  const int64_t index = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (index < count) body(index);
}

// Calls body(0) … body(count - 1), each on a thread of its own.
template <class Body>
void for_each(const Context& context, int64_t count, const Body& body) {
  launch(context, run_threads<Body>, ceil_div(count, kBlock), count, body);
}

}  // namespace crgnn::cuda
