// A dense product by tiles in shared memory, for operands that are gathered and results that are
// changed on their way out. Each sum is added in the order of its terms.
#pragma once

#include "cuda/launch.cuh"

namespace crgnn::cuda {

// The side of the part of a matrix of scores that is stored at once: 64 MB of float32.
inline constexpr int64_t kScoresSide = 4096;

// A thread has kPatch × kPatch sums.
inline constexpr int kPatch = 4, kThreadsAcross = 16, kThreadsDown = kBlock / kThreadsAcross;
inline constexpr int kTileRows = kPatch * kThreadsDown, kTileColumns = kPatch * kThreadsAcross;
inline constexpr int kTileDepth = 16;

struct ProductShape {
  int64_t rows, cols, depth;
  int64_t parts = 1;  // The depth is cut into this many, each with sums of its own.
};

// tile[d][i] = source(first + i, begin + d), or 0 from `count` or `end` on.
template <int Size, class A, class Source>
__device__ void fill_tile(A (*tile)[Size + 1], const Source& source, int64_t first, int64_t count,
                          int64_t begin, int64_t end) {
  for (int at = threadIdx.x; at < Size * kTileDepth; at += kBlock) {
    const int i = at / kTileDepth, d = at % kTileDepth;
    tile[d][i] = first + i < count && begin + d < end ? source(first + i, begin + d) : 0;
  }
}

template <class A, class Left, class Right, class Store>
__global__ void __launch_bounds__(kBlock, kLeastBlocks)
    multiply_tiles(ProductShape shape, const Left left, const Right right, const Store store) {
  __shared__ A lefts[kTileDepth][kTileRows + 1], rights[kTileDepth][kTileColumns + 1];
  const unsigned across = ceil_div(shape.cols, kTileColumns), parts = shape.parts;
  const unsigned part = blockIdx.x % parts, tile = blockIdx.x / parts;
  const int64_t top = int64_t{tile / across} * kTileRows;
  const int64_t first = int64_t{tile % across} * kTileColumns;
  const int y = threadIdx.x / kThreadsAcross, x = threadIdx.x % kThreadsAcross;
  A sums[kPatch][kPatch] = {};
  for (int64_t begin = part * kTileDepth; begin < shape.depth; begin += parts * kTileDepth) {
    fill_tile<kTileRows>(lefts, left, top, shape.rows, begin, shape.depth);
    fill_tile<kTileColumns>(rights, right, first, shape.cols, begin, shape.depth);
    __syncthreads();
    const bool idle = top + y >= shape.rows || first + x >= shape.cols;
#pragma unroll 4
    for (int d = 0; d < (idle ? 0 : kTileDepth); ++d) {
      A ours[kPatch], theirs[kPatch];
      for (int i = 0; i < kPatch; ++i) {
        ours[i] = lefts[d][y + i * kThreadsDown], theirs[i] = rights[d][x + i * kThreadsAcross];
      }
      for (int i = 0; i < kPatch; ++i) {
        for (int j = 0; j < kPatch; ++j) sums[i][j] += ours[i] * theirs[j];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const int64_t row = top + y + i * kThreadsDown, column = first + x + j * kThreadsAcross;
      if (row < shape.rows && column < shape.cols) store(row, column, part, sums[i][j]);
    }
  }
}

// Calls store(i, j, part, Σ_d left(i, d) · right(j, d)).
template <class A, class Left, class Right, class Store>
void multiply(const Context& context, ProductShape shape, const Left& left, const Right& right,
              const Store& store) {
  const int64_t tiles = ceil_div(shape.rows, kTileRows) * ceil_div(shape.cols, kTileColumns);
  launch(context, multiply_tiles<A, Left, Right, Store>, tiles * shape.parts, shape, left, right,
         store);
}

// A row-major matrix, as an operand or as the place of the results.
template <class A>
struct Rows {
  A* data;
  int64_t width;

  __device__ A operator()(int64_t row, int64_t column) const { return data[row * width + column]; }
  __device__ void operator()(int64_t row, int64_t column, int64_t, A value) const {
    data[row * width + column] = value;
  }
};

}  // namespace crgnn::cuda
