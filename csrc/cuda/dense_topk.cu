// cuBLAS computes a tile of scores at a time, from which a warp for each query updates its k best.
#include "cuda/best.cuh"
#include "cuda/checks.cuh"
#include "cuda/groups.cuh"

namespace crgnn::cuda {
namespace {

constexpr int kLoads = 8;  // In flight in each lane.

// The scores of the queries from `top` on with the items from `first` on.
template <class A>
struct SelectInTile {
  A* scores;
  int64_t top;
  int32_t first, count;
  Pattern known;
  Places<A> places;

  __device__ void operator()(int64_t i, const Group& group) const {
    if (!group.real) return;  // The group is the whole warp.
    A* own = scores + i * count;
    const Span span = known.indptr ? known.entries_of(top + i) : Span{0, 0};
    for (int64_t entry = span.begin + group.lane; entry < span.end; entry += kWarp) {
      const int32_t at = known.column(entry) - first;
      if (0 <= at && at < count) own[at] = Scored<A>::kNoScore;
    }
    __syncwarp();
    Best<A> best(places, top + i, group.lane, first > 0);
    for (int64_t at = group.lane; at - group.lane < count; at += kLoads * kWarp) {
      Scored<A> loaded[kLoads];
#pragma unroll
      for (int j = 0; j < kLoads; ++j) {
        const int64_t item = at + j * kWarp;
        loaded[j] = {0, Scored<A>::kNoScore};
        if (item < count) loaded[j] = {int32_t(first + item), own[item]};
      }
#pragma unroll
      for (int j = 0; j < kLoads; ++j) best.offer(loaded[j]);
    }
    best.save();
  }
};

template <class A>
void choose_items(const Context& context, Array queries, Array items, Csr exclude, Array columns,
                  Array values) {
  const int64_t rows = queries.rows, cols = items.rows, width = queries.cols;
  Array::require(cols <= std::numeric_limits<int32_t>::max());
  const A *asked = queries.as<A>(rows * width), *offered = items.as<A>(cols * width);
  const Pattern known = optional_pattern(context, exclude, rows, cols);
  const int64_t down = std::min(rows, tuning::tile_side), across = tuning::tile_length(down);
  A* tile = context.scratch<A>(down * std::min(cols, across));

  for_each_pass<A>(columns, values, rows, [&](const Places<A>& places) {
    for (int64_t top = 0; top < rows; top += down) {
      for (int64_t first = 0; first == 0 || first < cols; first += across) {
        const int64_t height = std::min(down, rows - top), count = std::min(across, cols - first);
        const Dense<A> left{asked + top * width, height, width};
        context.multiply(left, Dense<A>{offered + first * width, count, width}.transpose(), tile);
        const SelectInTile<A> select{tile, top, int32_t(first), int32_t(count), known, places};
        for_each_group(context, height, kWarp, select);
      }
    }
  });
}

}  // namespace

void dense_product_topk(const Context& context, Array queries, Array items, Csr exclude,
                        Array columns, Array values) {
  const auto choose = values.dtype == DType::float64 ? choose_items<double> : choose_items<float>;
  choose(context, queries, items, exclude, columns, values);
}

}  // namespace crgnn::cuda
