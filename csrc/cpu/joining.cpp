// A row is read once from memory, and again from the first-level cache.
#include "joining.h"

#include "cpu/chunks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

template <class A>
void dots_of_parts(const Cuts& cuts, const A* left, const A* right, A* dots) {
  for (int p = 0; p < kParts; ++p) {
    const int64_t first = cuts.at[p];
    dots[p] = dot(left + first, right + first, cuts.at[p + 1] - first, left + first);
  }
}

// Calls body(row, its values, their Joined) for every row, in parallel.
template <class A, class Body>
void for_each_joined(Array x, const Cuts& cuts, Array lengths, bool unit, const Body& body) {
  const A *values = x.as<A>(x.rows * x.cols), *wanted = lengths.as<A>(x.rows * (kParts + 1));
  Chunks(x.rows, 4 * x.cols).run([&](int64_t, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const A* own = values + row * x.cols;
      A squares[kParts];
      dots_of_parts(cuts, own, own, squares);
      body(row, own, Joined<A>(squares, wanted + row * (kParts + 1), unit));
    }
  });
}

template <class A>
void forward(Array x, const Cuts& cuts, Array lengths, bool unit, Array out) {
  const Window<A> outs = out.window<A>(x.rows, x.cols + 1);
  for_each_joined<A>(x, cuts, lengths, unit, [&](int64_t row, const A* own, const auto& joined) {
    A* target = outs.row(row);
    for (int p = 0; p < kParts; ++p) {
      const A factor = joined.factor(p);
      for (int64_t at = cuts.at[p]; at < cuts.at[p + 1]; ++at) target[at] = factor * own[at];
    }
    target[x.cols] = joined.last_column();
  });
}

template <class A>
void backward(Array x, const Cuts& cuts, Array lengths, bool unit, Array grad, Array grad_x,
              Array grad_lengths) {
  const Window<A> grads = grad.window<A>(x.rows, x.cols + 1);
  const Window<A> outs = grad_x.window<A>(x.rows, x.cols);
  const Window<A> of_lengths = grad_lengths.window<A>(x.rows, kParts + 1);
  for_each_joined<A>(x, cuts, lengths, unit, [&](int64_t row, const A* own, const auto& joined) {
    const A* incoming = grads.row(row);
    A dots[kParts], along[kParts], *target = outs.row(row);
    dots_of_parts(cuts, incoming, own, dots);
    joined.backward(dots, incoming[x.cols], along, of_lengths.row(row));
    for (int p = 0; p < kParts; ++p) {
      const A factor = joined.factor(p), other = along[p];
      for (int64_t at = cuts.at[p]; at < cuts.at[p + 1]; ++at) {
        target[at] = factor * incoming[at] + other * own[at];
      }
    }
  });
}

}  // namespace

void join_forward(Array x, int64_t second, int64_t third, Array lengths, bool unit, Array out) {
  const auto run = x.dtype == DType::float64 ? forward<double> : forward<float>;
  run(x, Cuts(second, third, x.cols), lengths, unit, out);
}

void join_backward(Array x, int64_t second, int64_t third, Array lengths, bool unit, Array grad,
                   Array grad_x, Array grad_lengths) {
  const auto run = x.dtype == DType::float64 ? backward<double> : backward<float>;
  run(x, Cuts(second, third, x.cols), lengths, unit, grad, grad_x, grad_lengths);
}

}  // namespace crgnn::CRGNN_ISA
