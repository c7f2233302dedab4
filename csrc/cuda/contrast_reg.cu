#include "cuda/column_sums.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

template <class P>
void score_rows(const Context& context, Array z, Array direction, typename P::Sum sign, Array loss,
                Array coeff, Array grad_direction) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const int64_t rows = z.rows, width = z.cols;
  const T* vectors = z.as<T>(rows * width);
  const A* toward = direction.as<A>(width);
  A* coeffs = coeff.as<A>(rows);

  const auto score = [=] __device__(int64_t row, const Group& group) {
    const auto term = softplus(sign * group.dot<P>(vectors + row * width, toward, width));
    if (group.leads()) coeffs[row] = sign * term.derivative / rows;
    return term.value;
  };
  mean_over_groups(context, rows, lanes_for<P>(width), rows, loss.as<A>(1), score);

  const auto add = [=] __device__(int64_t row, int64_t column, P* total) {
    total->add(P::load(vectors + row * width + column), coeffs[row]);
  };
  column_sums<P, 1>(context, rows, width, add, StoreScaled<A>{grad_direction.as<A>(width)});
}

template <class P>
void outer_product(const Context& context, Array coeff, Array direction, Array grad_z) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const int64_t rows = grad_z.rows, width = grad_z.cols;
  const A* coeffs = coeff.as<A>(rows);
  const A* toward = direction.as<A>(width);
  T* out = grad_z.as<T>(rows * width);
  const auto fill = [=] __device__(int64_t row, const Group& group) {
    if (!group.real) return;
    const A scale = coeffs[row];
    group.along<P>(width, [&](int64_t column) {
      P product = {};
      product.add(P::load(toward + column), scale);
      product.store(out + row * width + column);
    });
  };
  for_each_group(context, rows, lanes_for<P>(width), fill);
}

}  // namespace

void reg_forward(const Context& context, Array z, Array direction, double sign, Array loss,
                 Array coeff, Array grad_direction) {
  with_pack({z, direction}, [&](auto pack) {
    score_rows<decltype(pack)>(context, z, direction, sign, loss, coeff, grad_direction);
  });
}

void reg_backward(const Context& context, Array coeff, Array direction, Array grad_z) {
  with_pack({grad_z, direction},
            [&](auto pack) { outer_product<decltype(pack)>(context, coeff, direction, grad_z); });
}

}  // namespace crgnn::cuda
