// A group of lanes reads a patch of the tile once, and sums it both along its rows and down its
// columns. The patches' sums are then added in order.
#include <cmath>

#include "cuda/groups.cuh"

namespace crgnn::cuda {
namespace {

constexpr int kPatchRows = 64, kLoads = 4;

// Of s = |cosine|, it sums s and s log s. Both lists of sums are parts × 2 × length.
template <class P>
struct SumPatch {
  using A = typename P::Sum;
  const A* cosines;
  int64_t rows, cols, across;  // The last is the number of patches side by side.
  A *along_rows, *down_columns;

  __device__ void operator()(int64_t patch, const Group& group) const {
    const int64_t strip = patch / across, part = patch % across;
    const int64_t top = strip * kPatchRows, column = (part * group.lanes + group.lane) * P::kSize;
    P masses = {}, logs = {};
    // The groups of a warp take the same turns, because shuffles span the whole warp.
    for (int64_t first = top; first < top + std::min<int64_t>(kPatchRows, rows); first += kLoads) {
      P loaded[kLoads] = {};
#pragma unroll
      for (int j = 0; j < kLoads; ++j) {
        const int64_t row = first + j;
        if (row < rows && column < cols) loaded[j] = P::load(cosines + row * cols + column);
      }
#pragma unroll
      for (int j = 0; j < kLoads; ++j) {
        A mass = 0, log = 0;
        for (int i = 0; i < P::kSize; ++i) {
          const A s = std::abs(loaded[j][i]), term = s > 0 ? s * std::log(s) : 0;
          mass += s, log += term, masses[i] += s, logs[i] += term;
        }
        mass = group.sum(mass), log = group.sum(log);
        if (group.leads() && first + j < rows) {
          along_rows[2 * part * rows + first + j] = mass;
          along_rows[(2 * part + 1) * rows + first + j] = log;
        }
      }
    }
    if (!down_columns || !group.real || column >= cols) return;
    masses.store(down_columns + 2 * strip * cols + column);
    logs.store(down_columns + (2 * strip + 1) * cols + column);
  }
};

template <class A>
void add_parts(const Context& context, const A* sums, int64_t parts, int64_t length, double* out) {
  for_each(context, 2 * length, [=] __device__(int64_t at) {
    double total = 0;
    for (int64_t part = 0; part < parts; ++part) total += sums[2 * part * length + at];
    out[at < length ? 2 * at : 2 * (at - length) + 1] += total;
  });
}

template <class P>
void reduce_tile(const Context& context, Array tile, double* row_sums, double* col_sums) {
  using A = typename P::Sum;
  const int64_t rows = tile.rows, cols = tile.cols;
  const int lanes = lanes_for<P>(cols);
  const int64_t strips = ceil_div(rows, kPatchRows), across = ceil_div(cols, lanes * P::kSize);
  A* along_rows = context.scratch<A>(across * 2 * rows);
  A* down_columns = col_sums ? context.scratch<A>(strips * 2 * cols) : nullptr;
  const SumPatch<P> sum{tile.as<A>(rows * cols), rows, cols, across, along_rows, down_columns};
  for_each_group(context, strips * across, lanes, sum);
  add_parts(context, along_rows, across, rows, row_sums);
  if (col_sums) add_parts(context, down_columns, strips, cols, col_sums);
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
