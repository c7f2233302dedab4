// A group of lanes for each row.
#include "cuda/groups.cuh"
#include "joining.h"

namespace crgnn::cuda {
namespace {

template <class A>
__device__ void dots_of_parts(const Group& group, const Cuts& cuts, const A* left, const A* right,
                              A* dots) {
#pragma unroll
  for (int p = 0; p < kParts; ++p) {
    const int64_t first = cuts.at[p];
    dots[p] = group.dot<Pack<A, 1>>(left + first, right + first, cuts.at[p + 1] - first);
  }
}

// Calls visit(part, column) for this lane's columns.
template <class Visit>
__device__ void along_parts(const Group& group, const Cuts& cuts, const Visit& visit) {
#pragma unroll
  for (int p = 0; p < kParts; ++p) {
    for (int64_t at = cuts.at[p] + group.lane; at < cuts.at[p + 1]; at += group.lanes) visit(p, at);
  }
}

template <class A>
void forward(const Context& context, Array x, Cuts cuts, Array lengths, bool unit, Array out) {
  const int64_t width = x.cols;
  const A *values = x.as<A>(x.rows * width), *wanted = lengths.as<A>(x.rows * (kParts + 1));
  const Window<A> outs = out.window<A>(x.rows, width + 1);
  const auto join = [=] __device__(int64_t row, const Group& group) {
    const A* own = values + row * width;
    A squares[kParts], *target = outs.row(row);
    dots_of_parts(group, cuts, own, own, squares);
    if (!group.real) return;
    const Joined<A> joined(squares, wanted + row * (kParts + 1), unit);
    along_parts(group, cuts, [&](int p, int64_t at) { target[at] = joined.factor(p) * own[at]; });
    if (group.leads()) target[width] = joined.last_column();
  };
  for_each_group(context, x.rows, lanes_for<Pack<A, 1>>(width), join);
}

template <class A>
void backward(const Context& context, Array x, Cuts cuts, Array lengths, bool unit, Array grad,
              Array grad_x, Array grad_lengths) {
  const int64_t width = x.cols;
  const A *values = x.as<A>(x.rows * width), *wanted = lengths.as<A>(x.rows * (kParts + 1));
  const Window<A> grads = grad.window<A>(x.rows, width + 1), outs = grad_x.window<A>(x.rows, width);
  const Window<A> of_lengths = grad_lengths.window<A>(x.rows, kParts + 1);
  const auto differentiate = [=] __device__(int64_t row, const Group& group) {
    const A *own = values + row * width, *incoming = grads.row(row);
    A squares[kParts], dots[kParts], along[kParts], found[kParts + 1], *target = outs.row(row);
    dots_of_parts(group, cuts, own, own, squares);
    dots_of_parts(group, cuts, incoming, own, dots);
    if (!group.real) return;
    const Joined<A> joined(squares, wanted + row * (kParts + 1), unit);
    joined.backward(dots, incoming[width], along, found);
    if (group.leads()) {
      for (int p = 0; p <= kParts; ++p) of_lengths.row(row)[p] = found[p];
    }
    along_parts(group, cuts, [&](int p, int64_t at) {
      target[at] = joined.factor(p) * incoming[at] + along[p] * own[at];
    });
  };
  for_each_group(context, x.rows, lanes_for<Pack<A, 1>>(width), differentiate);
}

}  // namespace

void join_forward(const Context& context, Array x, int64_t second, int64_t third, Array lengths,
                  bool unit, Array out) {
  const auto run = x.dtype == DType::float64 ? forward<double> : forward<float>;
  run(context, x, Cuts(second, third, x.cols), lengths, unit, out);
}

void join_backward(const Context& context, Array x, int64_t second, int64_t third, Array lengths,
                   bool unit, Array grad, Array grad_x, Array grad_lengths) {
  const auto run = x.dtype == DType::float64 ? backward<double> : backward<float>;
  run(context, x, Cuts(second, third, x.cols), lengths, unit, grad, grad_x, grad_lengths);
}

}  // namespace crgnn::cuda
