// What the backward pass of spmm needs besides spmm itself, on the transpose.
#include "cuda/column_sums.cuh"
#include "cuda/entry_dots.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

template <class P>
void through_prelu(const Context& context, Array grad, Array pre, Array slope, Array coeff,
                   Array direction, Array grad_pre, Array sums) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const int64_t rows = grad.rows, width = grad.cols;
  const T* grads = grad.as<T>(rows * width);
  const T* pres = pre.as<T>(rows * width);
  const A* slopes = slope.as<A>(width);
  const A* coeffs = coeff.optional<A>(rows);
  const A* toward = coeffs ? direction.as<A>(width) : nullptr;
  T* out = grad_pre.as<T>(rows * width);

  const auto add = [=] __device__(int64_t row, int64_t column, P* totals) {
    P g = P::load(grads + row * width + column);
    const P p = P::load(pres + row * width + column), leaks = P::load(slopes + column);
    if (coeffs) g.add(P::load(toward + column), coeffs[row]);
    for (int i = 0; i < P::kSize; ++i) {
      if (p[i] > 0) continue;
      totals[1][i] += g[i] * p[i];
      g[i] *= leaks[i];
    }
    totals[0].add(g);
    g.store(out + row * width + column);
  };
  column_sums<P, 2>(context, rows, width, add, StoreScaled<A>{sums.as<A>(2 * width)});
}

// The row of each entry, or -1 if that row is not wanted.
const int32_t* rows_of_entries(const Context& context, const Pattern& a, const bool* wanted) {
  int32_t* rows = context.scratch<int32_t>(a.entries);
  for_each(context, a.entries, [=] __device__(int64_t entry) {
    const int64_t row =
        count_leading(a.rows - 1, [&](int64_t row) { return a.indptr[row + 1] <= entry; });
    const Span span = a.entries_of(row);
    if (entry < span.begin || entry >= span.end) report(a.fault, Mistake::indptr);
    rows[entry] = !wanted || wanted[row] ? row : -1;
  });
  return rows;
}

template <class P>
void multiply_ends(const Context& context, const Pattern& a, const int32_t* rows, Array left,
                   Array right, const int32_t* from, Array out) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const int64_t width = left.cols;
  const T* lefts = left.as<T>(a.rows * width);
  const T* rights = right.as<T>(a.cols * width);
  A* dots = out.as<A>(a.entries);
  const auto multiply = [=] __device__(int64_t entry, const Group& group) {
    const int32_t row = rows[entry], column = a.column(entry);
    const T* source = rights + (from ? from[column] : column) * width;
    const A dot = group.dot<P>(lefts + std::max(row, 0) * width, source, row < 0 ? 0 : width);
    if (group.leads()) dots[entry] = dot;
  };
  for_each_group(context, a.entries, lanes_for<P>(width), multiply);
}

}  // namespace

void prelu_backward(const Context& context, Array grad, Array pre, Array slope, Array coeff,
                    Array direction, Array grad_pre, Array sums) {
  with_pack({grad, pre, slope, direction, grad_pre}, [&](auto pack) {
    through_prelu<decltype(pack)>(context, grad, pre, slope, coeff, direction, grad_pre, sums);
  });
}

void entry_dots(const Context& context, const Pattern& a, const bool* wanted, Array left,
                Array right, Array gather, Array out) {
  const int32_t* rows = rows_of_entries(context, a, wanted);
  const int32_t* from = checked_permutation(context, gather, a.cols);
  with_pack({left, right}, [&](auto pack) {
    multiply_ends<decltype(pack)>(context, a, rows, left, right, from, out);
  });
}

void edge_dots(const Context& context, Csr a, Array left, Array right, Array gather, Array out) {
  entry_dots(context, pattern_of(context, a), nullptr, left, right, gather, out);
}

}  // namespace crgnn::cuda
