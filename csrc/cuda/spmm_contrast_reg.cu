// The corrupted view of a last layer. A row's columns and a hub's entries are spread over many
// blocks, so its pre-activations pass through scratch memory. As on the CPU, the backward pass gets
// only one number a row and one sign bit an element.
#include "cuda/column_sums.cuh"
#include "cuda/row_sums.cuh"
#include "functions.h"
#include "sign_bits.h"

namespace crgnn::cuda {
namespace {

template <class P>
void score_view(const Context& context, Array pre, Array slope, Array direction, Array loss,
                Array coeff, Array positive, Array sums) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const int64_t rows = pre.rows, width = pre.cols, words = words_for(width);
  const T* pres = pre.as<T>(rows * width);
  const A* slopes = slope.as<A>(width);
  const A* toward = direction.as<A>(width);
  A* coeffs = coeff.as<A>(rows);
  uint32_t* all_bits = as_words(positive, rows * words);
  A* totals = sums.as<A>(3 * width);

  const auto score = [=] __device__(int64_t row, const Group& group) {
    const int lanes_per_word = std::min(group.lanes, kWordBits / P::kSize);
    A logit = 0;
    // All lanes take every turn, because they pool their bits.
    for (int64_t first = 0; first < width; first += group.lanes * P::kSize) {
      const int64_t column = first + group.lane * P::kSize;
      uint32_t bits = 0;
      if (column < width) {
        const P p = P::load(pres + row * width + column);
        const P leaks = P::load(slopes + column), along = P::load(toward + column);
        for (int i = 0; i < P::kSize; ++i) {
          logit += prelu(p[i], leaks[i]) * along[i];
          bits |= uint32_t{p[i] > 0} << i;
        }
        bits <<= column % kWordBits;
      }
      for (int step = 1; step < lanes_per_word; step *= 2) {
        bits |= __shfl_xor_sync(kWholeWarp, bits, step);
      }
      if (group.real && column < width && column % kWordBits == 0) {
        all_bits[row * words + column / kWordBits] = bits;
      }
    }
    const auto term = softplus(group.sum(logit));
    if (group.leads()) coeffs[row] = term.derivative / rows;
    return term.value;
  };
  mean_over_groups(context, rows, lanes_for<P>(width), rows, loss.as<A>(1), score);

  const auto add = [=] __device__(int64_t row, int64_t column, P* grads) {
    const P p = P::load(pres + row * width + column), leaks = P::load(slopes + column);
    const A scale = coeffs[row];
    for (int i = 0; i < P::kSize; ++i) {
      const A through = p[i] > 0 ? scale : scale * leaks[i];
      grads[0][i] += through * p[i];
      grads[1][i] += through;
      grads[2][i] += p[i] > 0 ? 0 : scale * p[i];
    }
  };
  // The direction is a factor of every term of the bias's and the slopes' gradients.
  const auto finish = [=] __device__(int64_t at, double total) {
    totals[at] = at < width ? total : total * toward[at % width];
  };
  column_sums<P, 3>(context, rows, width, add, finish);
}

template <class P>
void gather_signs(const Context& context, Csr transposed, Array coeff, Array positive,
                  Array scatter, Array slope, Array direction, bool accumulate, Array grad_x) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const Pattern a = pattern_of(context, transposed);
  const int64_t width = grad_x.cols, words = words_for(width);
  const A* coeffs = coeff.as<A>(a.cols);
  const uint32_t* all_bits = as_words(positive, a.cols * words);
  const A* slopes = slope.as<A>(width);
  const A* toward = direction.as<A>(width);
  T* out = grad_x.as<T>(a.rows * width);
  const int32_t* to = checked_permutation(context, scatter, a.rows);

  const auto term = [=] __device__(int32_t source, int64_t column) {
    const uint32_t bits = all_bits[source * words + column / kWordBits] >> (column % kWordBits);
    const A scale = coeffs[source];
    P through = P::load(slopes + column);
    for (int i = 0; i < P::kSize; ++i) through[i] = bits >> i & 1 ? scale : scale * through[i];
    return through;
  };
  const auto finish = [=] __device__(int32_t row, int64_t column, P sum) {
    T* target = out + (to ? to[row] : row) * width + column;
    const P along = P::load(toward + column);
    for (int i = 0; i < P::kSize; ++i) sum[i] *= along[i];
    if (accumulate) sum.add(P::load(target));
    sum.store(target);
  };
  for_each_row_sum<P>(context, a, transposed.values.as<A>(a.entries), nullptr, width, term, finish);
}

}  // namespace

void spmm_reg_forward(const Context& context, Csr a, Array x, Array gather, Array bias, Array slope,
                      Array direction, Array loss, Array coeff, Array positive, Array sums) {
  const int64_t rows = pattern_of(context, a).rows;
  with_pack({x, slope, direction}, [&](auto pack) {
    using P = decltype(pack);
    const Array pre{context.scratch<typename P::Stored>(rows * x.cols), rows, x.cols, x.dtype};
    spmm(context, a, x, gather, {}, {}, bias, {}, pre, {});
    score_view<P>(context, pre, slope, direction, loss, coeff, positive, sums);
  });
}

void spmm_reg_backward(const Context& context, Csr transposed, Array coeff, Array positive,
                       Array scatter, Array slope, Array direction, bool accumulate, Array grad_x) {
  with_pack({grad_x, slope, direction}, [&](auto pack) {
    gather_signs<decltype(pack)>(context, transposed, coeff, positive, scatter, slope, direction,
                                 accumulate, grad_x);
  });
}

}  // namespace crgnn::cuda
