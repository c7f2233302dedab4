#pragma once

// Marks a small function that kernels call, on a CPU or on a GPU.
#ifdef __CUDACC__
#define CRGNN_INLINE __host__ __device__ __forceinline__
#else
#define CRGNN_INLINE inline __attribute__((always_inline))
#endif
