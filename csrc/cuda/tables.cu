// Reads and updates a few scattered rows of a large table. Its parts start at any column, so a lane
// loads one value at a time.
#include "cuda/groups.cuh"
#include "cuda/row_sums.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

template <class T>
void sum_window(const Context& context, const Pattern& a, const Acc<T>* values, Window<T> table,
                int64_t width, Window<Acc<T>> out) {
  using P = Pack<T, 1>;
  const auto term = [=] __device__(int32_t source, int64_t column) {
    return P::fetch(table.row(source) + column);
  };
  const auto finish = [=] __device__(int32_t row, int64_t column, P sum) {
    out.row(row)[column] = sum[0];
  };
  for_each_row_sum<P>(context, a, values, nullptr, width, term, finish);
}

template <class T>
void find_dots(const Context& context, Csr matrix, Array left, Array x, Array out) {
  using P = Pack<T, 1>;
  const Pattern a = pattern_of(context, matrix);
  const int64_t width = x.cols;
  const Window<Acc<T>> lefts = left.window<Acc<T>>(a.rows, width);
  const Window<T> table = x.window<T>(a.cols, width);
  Acc<T>* dots = out.as<Acc<T>>(a.entries);
  const auto multiply = [=] __device__(int64_t entry, const Group& group) {
    const int64_t row =
        count_leading(a.rows - 1, [&](int64_t i) { return a.indptr[i + 1] <= entry; });
    const auto dot = group.dot<P>(lefts.row(row), table.row(a.column(entry)), width);
    if (group.leads()) dots[entry] = dot;
  };
  for_each_group(context, a.entries, lanes_for<P>(width), multiply);
}

template <class A>
void update(const Context& context, Csr matrix, Array x, Array rate, Array table, Array means,
            Array squares) {
  using P = Pack<A, 1>;
  const Pattern a = pattern_of(context, matrix);
  const int64_t width = x.cols;
  const Window<A> terms = x.window<A>(a.cols, width), values = table.window<A>(a.rows, width);
  A *firsts = means.as<A>(a.rows * width), *seconds = squares.as<A>(a.rows * width);
  const A* step = rate.as<A>(1);
  const auto term = [=] __device__(int32_t source, int64_t column) {
    return P::fetch(terms.row(source) + column);
  };
  const auto finish = [=] __device__(int32_t row, int64_t column, P grad) {
    if (grad[0] == 0) return;  // A row that was not touched is not even read.
    const auto root = [](A square) {
      return std::sqrt(square);
    };
    const int64_t at = row * width + column;
    adam_step(grad[0], *step, root, values.row(row)[column], firsts[at], seconds[at]);
  };
  for_each_row_sum<P>(context, a, matrix.values.as<A>(a.entries), nullptr, width, term, finish);
}

}  // namespace

void gather_sums(const Context& context, Csr matrix, Array weights, Array x, int64_t split,
                 Array out) {
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const Pattern a = pattern_of(context, matrix);
    Array::require(0 <= split && split <= x.cols);
    const Window<T> table = x.window<T>(a.cols, x.cols);
    const Window<A> outs = out.window<A>(a.rows, x.cols);
    sum_window<T>(context, a, matrix.values.as<A>(a.entries), table, split, outs);
    sum_window<T>(context, a, weights.as<A>(a.entries), {table.data + split, table.stride},
                  x.cols - split, {outs.data + split, outs.stride});
  });
}

void gather_dots(const Context& context, Csr a, Array left, Array x, Array out) {
  with_storage_type(x.dtype,
                    [&](auto zero) { find_dots<decltype(zero)>(context, a, left, x, out); });
}

void sparse_adam(const Context& context, Csr a, Array x, Array rate, Array table, Array means,
                 Array squares) {
  const auto run = x.dtype == DType::float64 ? update<double> : update<float>;
  run(context, a, x, rate, table, means, squares);
}

}  // namespace crgnn::cuda
