// A tile of scores at a time, from which a warp for each query updates its k best.
#include "cuda/checks.cuh"
#include "cuda/tiles.cuh"
#include "cuda/warps.cuh"

namespace crgnn::cuda {
namespace {

template <class A>
void choose_items(const Context& context, Array queries, Array items, Csr exclude, Array columns,
                  Array values) {
  const int64_t rows = queries.rows, cols = items.rows, width = queries.cols, k = columns.cols;
  Array::require(k > 0 && cols <= std::numeric_limits<int32_t>::max());
  A *asked = queries.as<A>(rows * width), *offered = items.as<A>(cols * width);
  const Pattern known = optional_pattern(context, exclude, rows, cols);
  int64_t* chosen = columns.as<int64_t>(rows * k);
  A* scores = values.as<A>(rows * k);
  A* tile = context.scratch<A>(std::min(rows, kScoresSide) * std::min(cols, kScoresSide));

  for (int64_t top = 0; top < rows; top += kScoresSide) {
    for (int64_t first = 0; first == 0 || first < cols; first += kScoresSide) {
      const int64_t height = std::min(kScoresSide, rows - top);
      const int64_t count = std::min(kScoresSide, cols - first);
      multiply<A>(context, {height, count, width}, Rows<A>{asked + top * width, width},
                  Rows<A>{offered + first * width, width}, Rows<A>{tile, count});
      for_each_group(context, height, kWarp, [=] __device__(int64_t i, const Group& group) {
        if (!group.real) return;  // The group is the whole warp.
        const int64_t row = top + i;
        A* own = tile + i * count;
        const Span span = known.indptr ? known.entries_of(row) : Span{0, 0};
        for (int64_t entry = span.begin + group.lane; entry < span.end; entry += kWarp) {
          const int64_t at = known.column(entry) - first;
          if (0 <= at && at < count) own[at] = Best<A>::kNoScore;
        }
        __syncwarp();
        const Best<A> best(chosen + row * k, scores + row * k, k, group.lane);
        if (first == 0) best.clear();
        for (int64_t at = group.lane; at - group.lane < count; at += kWarp) {
          best.offer(first + at, at < count ? own[at] : A{Best<A>::kNoScore});
        }
      });
    }
  }
}

}  // namespace

void dense_product_topk(const Context& context, Array queries, Array items, Csr exclude,
                        Array columns, Array values) {
  const auto choose = values.dtype == DType::float64 ? choose_items<double> : choose_items<float>;
  choose(context, queries, items, exclude, columns, values);
}

}  // namespace crgnn::cuda
