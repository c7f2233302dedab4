// Reductions down columns: within a thread, then a block, then across the blocks in a fixed order.
#pragma once

#include "cuda/groups.cuh"

namespace crgnn::cuda {

// partials is blocks_per_tile × Count × width.
template <class P, int Count, class Add>
__global__ void __launch_bounds__(kBlock, kLeastBlocks)
    sum_columns(int64_t rows, int64_t width, const Tiling tiling, const Add add,
                typename P::Sum* partials) {
  using A = typename P::Sum;
  __shared__ A of_threads[kBlock * P::kSize];
  const int64_t column = tiling.pack() * P::kSize;
  const int64_t stride = int64_t{tiling.blocks_per_tile} * tiling.items_per_block();
  P sums[Count] = {};
  if (column < width) {
    for (int64_t row = tiling.item(); row < rows; row += stride) add(row, column, sums);
  }
  // The block's sums form items_per_block rows of one tile. A thread adds up each column.
  const int tile_width = tiling.lanes * P::kSize;
  const int64_t left = tiling.first_pack() * P::kSize;
#pragma unroll
  for (int which = 0; which < Count; ++which) {
    if (which > 0) __syncthreads();
    for (int i = 0; i < P::kSize; ++i) of_threads[threadIdx.x * P::kSize + i] = sums[which][i];
    __syncthreads();
    for (int own = threadIdx.x; own < tile_width && left + own < width; own += kBlock) {
      A total = 0;
      for (int at = own; at < kBlock * P::kSize; at += tile_width) total += of_threads[at];
      partials[(tiling.block_in_tile() * Count + which) * width + left + own] = total;
    }
  }
}

// add(row, column, sums) adds one pack of a row to Count running packs. Then each total goes to
// finish(which × width + column, total).
template <class P, int Count, class Add, class Finish>
void column_sums(const Context& context, int64_t rows, int64_t width, const Add& add,
                 const Finish& finish) {
  if (width == 0) return;
  const int lanes = lanes_for<P>(width);
  const int64_t tiles = ceil_div(width, lanes * P::kSize);
  const int64_t parts = std::min(ceil_div(rows, tuning::least_rows_per_thread * kBlock / lanes),
                                 ceil_div(tuning::most_column_blocks, tiles));
  auto* partials = context.scratch<typename P::Sum>(parts * Count * width);
  const Tiling tiling{lanes, static_cast<unsigned>(parts)};
  launch(context, sum_columns<P, Count, Add>, parts * tiles, rows, width, tiling, add, partials);
  add_partials(context, partials, parts, Count * width, finish);
}

}  // namespace crgnn::cuda
