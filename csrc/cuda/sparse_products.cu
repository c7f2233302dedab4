// Rows of a sparse product, one at a time, in a dense accumulator of each warp's own. The lanes lie
// along one row of the right factor, whose columns differ, so no sum is atomic.
#include "cuda/checks.cuh"
#include "cuda/warps.cuh"

namespace crgnn::cuda {
namespace {

// The accumulators of all warps together take no more than this, unless one alone does.
constexpr int64_t kMostBytes = 1 << 29, kMostWarps = 4096;
constexpr int64_t kPairsATask = 64;  // They share the row of a product.

template <class A>
struct Matrix : Pattern {
  const A* values;

  Matrix(const Context& context, const Csr& a)
      : Pattern(a.present() ? pattern_of(context, a) : Pattern{}),
        values(a.present() ? a.values.as<A>(entries) : nullptr) {
    Array::require(0 <= cols && cols <= std::numeric_limits<int32_t>::max());
  }
};

// The number of columns of left · middle.
int64_t inner_size(const Pattern& left, const Pattern& middle) {
  Array::require(!middle.indptr || middle.rows == left.cols);
  return middle.indptr ? middle.cols : left.cols;
}

// A row of a matrix.
template <class A>
struct Row {
  const Matrix<A>& matrix;
  int64_t first;
  int32_t size;

  __device__ static Row of(const Matrix<A>& matrix, int64_t row) {
    const Span span = matrix.entries_of(row);
    return {matrix, span.begin, int32_t(std::min(span.end - span.begin, matrix.cols))};
  }

  __device__ int32_t column(int64_t i) const { return matrix.column(first + i); }
  __device__ A value(int64_t i) const { return matrix.values[first + i]; }

  // Null if the row lacks the column.
  __device__ const A* find(int32_t wanted) const {
    const int32_t* columns = matrix.indices + first;
    const int64_t at = count_leading(size, [=](int64_t i) { return columns[i] < wanted; });
    return at < size && columns[at] == wanted ? matrix.values + first + at : nullptr;
  }
};

// A row of a product: a sum for every column, and a list of those that have been reached. The
// others are zero. Every lane must call add() and clear().
template <class A>
struct Accumulator {
  static constexpr int64_t kBytesAColumn = sizeof(A) + sizeof(bool) + sizeof(int32_t);
  A* sums;
  bool* reached;
  int32_t* columns;
  int32_t cols, size = 0;

  // One for each warp, side by side.
  static Accumulator allocate(const Context& context, int64_t warps, int64_t cols) {
    return {zeroed_scratch<A>(context, warps * cols), zeroed_scratch<bool>(context, warps * cols),
            context.scratch<int32_t>(warps * cols), int32_t(cols)};
  }

  __device__ Accumulator of(int64_t warp) const {
    return {sums + warp * cols, reached + warp * cols, columns + warp * cols, cols};
  }

  __device__ int32_t column(int64_t i) const { return columns[i]; }
  __device__ A value(int64_t i) const { return sums[columns[i]]; }
  __device__ const A* find(int32_t wanted) const {
    return reached[wanted] ? sums + wanted : nullptr;
  }

  template <class Source>
  __device__ void add(const Source& row, const Matrix<A>& matrix, int lane) {
    for (int32_t i = 0; i < row.size; ++i) {
      const A factor = row.value(i);
      const Row<A> other = Row<A>::of(matrix, row.column(i));
      for (int64_t j = lane; j - lane < other.size; j += kWarp) {
        const bool real = j < other.size;
        const int32_t at = real ? other.column(j) : 0;
        const bool fresh = real && !reached[at];
        if (real) sums[at] += factor * other.value(j), reached[at] = true;
        const unsigned news = __ballot_sync(kWholeWarp, fresh);
        // Only a damaged matrix, whose columns repeat, could fill more than the list.
        const int64_t place = int64_t{size} + __popc(news & ((1u << lane) - 1));
        if (fresh && place < cols) columns[place] = at;
        size = std::min<int64_t>(int64_t{size} + __popc(news), cols);
      }
      __syncwarp();
    }
  }

  __device__ void clear(int lane) {
    __syncwarp();
    for (int64_t i = lane; i < size; i += kWarp) sums[columns[i]] = 0, reached[columns[i]] = false;
    size = 0;
    __syncwarp();
  }
};

template <class A>
int64_t warps_for(int64_t tasks, int64_t cols) {
  const int64_t fitting = kMostBytes / (1 + cols * Accumulator<A>::kBytesAColumn);
  return std::min({tasks, kMostWarps, std::max<int64_t>(fitting, 1)});
}

template <class A>
void choose_in_rows(const Context& context, Csr first, Csr second, Csr third, Csr exclude,
                    Array columns, Array values) {
  const Matrix<A> left(context, first), middle(context, second), right(context, third);
  const int64_t rows = left.rows, k = columns.cols;
  Array::require(inner_size(left, middle) == right.rows && k > 0);
  const Pattern known = optional_pattern(context, exclude, rows, right.cols);
  int64_t* chosen = columns.as<int64_t>(rows * k);
  A* scores = values.as<A>(rows * k);
  const int64_t warps = warps_for<A>(rows, middle.cols + right.cols);
  const auto inners = Accumulator<A>::allocate(context, warps, middle.cols);
  const auto outers = Accumulator<A>::allocate(context, warps, right.cols);

  for_each_task(context, rows, warps, [=] __device__(int64_t row, int64_t warp, int lane) {
    Accumulator<A> product = outers.of(warp);
    if (middle.indptr) {
      Accumulator<A> inner = inners.of(warp);
      inner.add(Row<A>::of(left, row), middle, lane);
      product.add(inner, right, lane);
      inner.clear(lane);
    } else {
      product.add(Row<A>::of(left, row), right, lane);
    }
    const Span span = known.indptr ? known.entries_of(row) : Span{0, 0};
    for (int64_t entry = span.begin + lane; entry < span.end; entry += kWarp) {
      const int32_t column = known.column(entry);
      if (product.reached[column]) product.sums[column] = Best<A>::kNoScore;
    }
    const Best<A> best(chosen + row * k, scores + row * k, k, lane);
    best.clear();  // The lanes meet here, so all see what is excluded.
    for (int64_t i = lane; i - lane < product.size; i += kWarp) {
      const bool real = i < product.size;
      best.offer(real ? product.column(i) : 0, real ? product.value(i) : A{Best<A>::kNoScore});
    }
    product.clear(lane);
  });
}

template <class A>
struct Overlap {
  const A* weights;
  int64_t width;
  A* out;
  int lane;

  template <class Own>
  __device__ void write(const Own& own, const Row<A>& other) const {
    for (int64_t m = lane; m < width; m += kWarp) out[m] = 0;
    own.size < other.size ? add_shared(own, other) : add_shared(other, own);
  }

  // The lanes look for one column each, and then lie along the weights of each that is found.
  template <class Walked, class Searched>
  __device__ void add_shared(const Walked& walked, const Searched& searched) const {
    for (int64_t i = lane; i - lane < walked.size; i += kWarp) {
      const int32_t column = i < walked.size ? walked.column(i) : 0;
      const A* found = i < walked.size ? searched.find(column) : nullptr;
      const A product = found ? *found * walked.value(i) : 0;
      for_each_lane_where(found != nullptr, [&](int finder) {
        const A* row = weights + __shfl_sync(kWholeWarp, column, finder) * width;
        const A factor = __shfl_sync(kWholeWarp, product, finder);
        for (int64_t m = lane; m < width; m += kWarp) out[m] += factor * row[m];
      });
    }
  }
};

template <class A>
void overlap_pairs(const Context& context, Csr first, Csr second, Csr third, Array pairs,
                   Array weights, Array out) {
  const Matrix<A> left(context, first), middle(context, second), right(context, third);
  const int64_t count = pairs.cols, width = weights.cols;
  Array::require(inner_size(left, middle) == right.cols);
  int64_t* ends = pairs.as<int64_t>(2 * count);
  const Ids us(context, {ends, count, 1, pairs.dtype}, count, left.rows, Mistake::pair);
  const Ids vs(context, {ends + count, count, 1, pairs.dtype}, count, right.rows, Mistake::pair);
  const A* factors = weights.as<A>(right.cols * width);
  A* sums = out.as<A>(count * width);

  if (!middle.indptr) {
    for_each_group(context, count, kWarp, [=] __device__(int64_t pair, const Group& group) {
      if (!group.real) return;  // The group is the whole warp.
      const Overlap<A> overlap{factors, width, sums + pair * width, group.lane};
      overlap.write(Row<A>::of(left, us[pair]), Row<A>::of(right, vs[pair]));
    });
    return;
  }
  const int64_t tasks = ceil_div(count, kPairsATask), warps = warps_for<A>(tasks, middle.cols);
  const auto products = Accumulator<A>::allocate(context, warps, middle.cols);
  for_each_task(context, tasks, warps, [=] __device__(int64_t task, int64_t warp, int lane) {
    Accumulator<A> product = products.of(warp);
    const int64_t begin = task * kPairsATask, end = std::min(count, begin + kPairsATask);
    for (int64_t pair = begin; pair < end; ++pair) {
      if (pair == begin || us[pair] != us[pair - 1]) {
        product.clear(lane);
        product.add(Row<A>::of(left, us[pair]), middle, lane);
      }
      const Overlap<A> overlap{factors, width, sums + pair * width, lane};
      overlap.write(product, Row<A>::of(right, vs[pair]));
    }
    product.clear(lane);
  });
}

}  // namespace

void sparse_product_topk(const Context& context, Csr left, Csr middle, Csr right, Csr exclude,
                         Array columns, Array values) {
  const auto choose =
      values.dtype == DType::float64 ? choose_in_rows<double> : choose_in_rows<float>;
  choose(context, left, middle, right, exclude, columns, values);
}

void pair_overlaps(const Context& context, Csr left, Csr middle, Csr right, Array pairs,
                   Array weights, Array out) {
  const auto overlap = out.dtype == DType::float64 ? overlap_pairs<double> : overlap_pairs<float>;
  overlap(context, left, middle, right, pairs, weights, out);
}

}  // namespace crgnn::cuda
