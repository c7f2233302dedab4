#include <cmath>

#include "cuda/column_sums.cuh"

namespace crgnn::cuda {
namespace {

// Adds s = |cosine| to sums[0] and s log s to sums[1].
template <class P>
__device__ void add_similarities(const P& cosines, P* sums) {
  for (int i = 0; i < P::kSize; ++i) {
    const auto s = std::abs(cosines[i]);
    sums[0][i] += s;
    sums[1][i] += s > 0 ? s * std::log(s) : 0;
  }
}

template <class P>
void reduce_tile(const Context& context, Array tile, double* row_sums, double* col_sums) {
  using A = typename P::Sum;
  const int64_t rows = tile.rows, cols = tile.cols;
  const A* cosines = tile.as<A>(rows * cols);

  const auto reduce_row = [=] __device__(int64_t row, const Group& group) {
    P sums[2] = {};
    group.along<P>(cols, [&](int64_t column) {
      add_similarities(P::load(cosines + row * cols + column), sums);
    });
    for (int which = 0; which < 2; ++which) {
      A total = 0;
      for (int i = 0; i < P::kSize; ++i) total += sums[which][i];
      total = group.sum(total);
      if (group.leads()) row_sums[2 * row + which] += total;
    }
  };
  for_each_group(context, rows, lanes_for<P>(cols), reduce_row);
  if (!col_sums) return;

  const auto add = [=] __device__(int64_t row, int64_t column, P* sums) {
    add_similarities(P::load(cosines + row * cols + column), sums);
  };
  const auto finish = [=] __device__(int64_t at, double total) {
    col_sums[2 * (at % cols) + at / cols] += total;
  };
  column_sums<P, 2>(context, rows, cols, add, finish);
}

}  // namespace

void entropy_tile(const Context& context, Array tile, Array row_sums, Array col_sums) {
  const auto reduce = [&](auto pack) {
    reduce_tile<decltype(pack)>(context, tile, row_sums.as<double>(2 * tile.rows),
                                col_sums.optional<double>(2 * tile.cols));
  };
  if (tile.dtype == DType::float64) return with_pack_of<double>(tile.cols, {tile}, reduce);
  with_pack_of<float>(tile.cols, {tile}, reduce);
}

}  // namespace crgnn::cuda
