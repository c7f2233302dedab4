// The ops on rows of a sparse product. A warp computes one row at a time, in its own accumulator.
#include "cuda/accumulator.cuh"
#include "cuda/best.cuh"

namespace crgnn::cuda {
namespace {

// The tables of all warps together take no more than this.
constexpr int64_t kMostBytes = 1 << 29, kMostWarps = 4096;
constexpr int64_t kPairsATask = 64;  // They share the row of a product.

// A warp that is done takes the next free task, so a result must not depend on which warp it is.
template <class Body>
__global__ void __launch_bounds__(kBlock, Body::kBlocks)
    run_tasks(uint32_t tasks, int warps, unsigned* taken, const Body body) {
  const int warp = blockIdx.x * (kBlock / kWarp) + threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  if (warp >= warps) return;
  const auto small = Body::Table::shared(lane);
  for (uint32_t task = warp; task < tasks;) {
    body(task, small, warp, lane);
    if (lane == 0) task = warps + atomicAdd(taken, 1u);
    task = __shfl_sync(kWholeWarp, task, 0);
  }
}

template <class Body>
void for_each_task(const Context& context, int64_t tasks, int64_t warps, const Body& body) {
  Array::require(tasks <= std::numeric_limits<int32_t>::max());
  auto* taken = zeroed_scratch<unsigned>(context, 1);
  launch(context, run_tasks<Body>, ceil_div(warps, kBlock / kWarp), uint32_t(tasks), int(warps),
         taken, body);
}

template <class A>
int64_t warps_for(int64_t tasks, int64_t slots) {
  return std::min({tasks, kMostWarps, kMostBytes / (slots * Tables<A>::kBytesASlot)});
}

// The number of columns of left · middle.
int64_t inner_size(const Pattern& left, const Pattern& middle) {
  Array::require(!middle.indptr || middle.rows == left.cols);
  return middle.indptr ? middle.cols : left.cols;
}

template <class A, bool HasMiddle>
struct SelectInRow {
  using Table = Tables<A>;
  // The usual case gets as many blocks as shared memory allows on sm_75.
  static constexpr int kBlocks =
      sizeof(A) == 4 && !HasMiddle ? kFillingBlocks * 3 / 4 : kLeastBlocks;
  Matrix<A> left, middle, right;
  Pattern known;
  Table inners, outers;
  Places<A> places;

  __device__ void operator()(int64_t row, const Table& small, int64_t warp, int lane) const {
    const Row<A> own = Row<A>::of(left, row);
    if constexpr (HasMiddle) {
      Accumulator<A, const Row<A>> inner(own, middle, Table{}, inners.of(warp), lane);
      select(inner, row, small, outers.of(warp), lane);
      inner.clear();
    } else {
      select(own, row, small, outers.of(warp), lane);
    }
  }

  template <class Source>
  __device__ void select(Source& source, int64_t row, const Table& small, const Table& large,
                         int lane) const {
    Accumulator<A, Source> product(source, right, small, large, lane);
    Best<A> best(places, row, lane);
    product.for_each_range([&] {
      const Span span = known.indptr ? known.entries_of(row) : Span{0, 0};
      for (int64_t entry = span.begin + lane; entry < span.end; entry += kWarp) {
        if (A* sum = product.find(known.column(entry))) *sum = Scored<A>::kNoScore;
      }
      __syncwarp();
      product.for_each_in_range([&](bool real, int32_t column, A sum) {
        best.offer({column, real ? sum : A{Scored<A>::kNoScore}});
      });
    });
    best.save();
    product.clear();
  }
};

template <class A, bool HasMiddle>
void choose_in_rows(const Context& context, Csr first, Csr second, Csr third, Csr exclude,
                    Array columns, Array values) {
  const Matrix<A> left(context, first), middle(context, second), right(context, third);
  Array::require(inner_size(left, middle) == right.rows);
  const Pattern known = optional_pattern(context, exclude, left.rows, right.cols);
  const int64_t inner_slots = HasMiddle ? Tables<A>::slots_for(middle.cols) : 0;
  const int64_t warps = warps_for<A>(left.rows, inner_slots + Tables<A>::slots_for(right.cols));
  const auto inners = HasMiddle ? Tables<A>::allocate(context, warps, middle.cols) : Tables<A>{};
  const auto outers = Tables<A>::allocate(context, warps, right.cols);
  for_each_pass<A>(columns, values, left.rows, [&](const Places<A>& places) {
    const SelectInRow<A, HasMiddle> select{left, middle, right, known, inners, outers, places};
    for_each_task(context, left.rows, warps, select);
  });
}

template <class A>
struct Overlaps {
  Ids us, vs;
  const A* weights;
  int64_t width;
  A* out;

  __device__ void clear(int64_t pair, int lane) const {
    for (int64_t m = lane; m < width; m += kWarp) out[pair * width + m] = 0;
  }

  // The lanes look for one column each, and then lie along the weights of each that is found.
  template <class Searched>
  __device__ void add(int64_t pair, const Row<A>& walked, const Searched& searched,
                      int lane) const {
    walked.for_each_entry(lane, [&](bool real, int32_t column, A value) {
      const A* found = real ? searched.find(column) : nullptr;
      const A product = found ? *found * value : 0;
      const unsigned finders = __ballot_sync(kWholeWarp, found != nullptr);
      for (int64_t m = lane; finders && m - lane < width; m += kWarp) {
        A sum = m < width ? out[pair * width + m] : 0;
        for (unsigned rest = finders; rest; rest &= rest - 1) {
          const A* row = weights + __shfl_sync(kWholeWarp, column, __ffs(rest) - 1) * width;
          const A factor = __shfl_sync(kWholeWarp, product, __ffs(rest) - 1);
          if (m < width) sum += factor * row[m];
        }
        if (m < width) out[pair * width + m] = sum;
      }
    });
  }
};

template <class A>
struct OverlapProducts {
  using Table = Tables<A>;
  static constexpr int kBlocks = kLeastBlocks;
  Matrix<A> left, middle, right;
  Overlaps<A> overlaps;
  int64_t count;
  Table tables;

  __device__ void operator()(int64_t task, const Table& small, int64_t warp, int lane) const {
    const int64_t last = std::min(count, (task + 1) * kPairsATask);
    for (int64_t begin = task * kPairsATask, end = begin; begin < last; begin = end) {
      const int64_t u = overlaps.us[begin];
      for (; end < last && overlaps.us[end] == u; ++end) overlaps.clear(end, lane);
      const Row<A> own = Row<A>::of(left, u);
      Accumulator<A, const Row<A>> product(own, middle, small, tables.of(warp), lane);
      product.for_each_range([&] {
        for (int64_t pair = begin; pair < end; ++pair) {
          const Row<A> other = Row<A>::of(right, overlaps.vs[pair]);
          overlaps.add(pair, other.within(product.begin(), product.end()), product, lane);
        }
      });
      product.clear();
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
  const Overlaps<A> overlaps{us, vs, weights.as<A>(right.cols * width), width,
                             out.as<A>(count * width)};

  if (!middle.indptr) {
    for_each_group(context, count, kWarp, [=] __device__(int64_t pair, const Group& group) {
      if (!group.real) return;  // The group is the whole warp.
      const Row<A> own = Row<A>::of(left, overlaps.us[pair]);
      const Row<A> other = Row<A>::of(right, overlaps.vs[pair]);
      overlaps.clear(pair, group.lane);
      if (own.size < other.size) return overlaps.add(pair, own, other, group.lane);
      overlaps.add(pair, other, own, group.lane);
    });
    return;
  }
  const int64_t tasks = ceil_div(count, kPairsATask);
  const int64_t warps = warps_for<A>(tasks, Tables<A>::slots_for(middle.cols));
  const auto tables = Tables<A>::allocate(context, warps, middle.cols);
  const OverlapProducts<A> overlap{left, middle, right, overlaps, count, tables};
  for_each_task(context, tasks, warps, overlap);
}

}  // namespace

void sparse_product_topk(const Context& context, Csr left, Csr middle, Csr right, Csr exclude,
                         Array columns, Array values) {
  const bool wide = values.dtype == DType::float64;
  const auto of_two = wide ? choose_in_rows<double, false> : choose_in_rows<float, false>;
  const auto of_three = wide ? choose_in_rows<double, true> : choose_in_rows<float, true>;
  (middle.present() ? of_three : of_two)(context, left, middle, right, exclude, columns, values);
}

void pair_overlaps(const Context& context, Csr left, Csr middle, Csr right, Array pairs,
                   Array weights, Array out) {
  const auto overlap = out.dtype == DType::float64 ? overlap_pairs<double> : overlap_pairs<float>;
  overlap(context, left, middle, right, pairs, weights, out);
}

}  // namespace crgnn::cuda
