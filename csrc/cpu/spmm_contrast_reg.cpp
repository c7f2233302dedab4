// The corrupted view of a last layer. The loss wants one number from each of its rows, so a row is
// used while it is in the cache and only that number and its sign bits are kept.
#include "cpu/product.h"
#include "functions.h"
#include "kernels.h"
#include "sign_bits.h"

namespace crgnn::CRGNN_ISA {

static_assert(kWordBits % kLanes<float> == 0, "a vector's sign bits must lie in one word");

void spmm_reg_forward(Csr a, Array x, Array gather, Array bias, Array slope, Array direction,
                      Array loss, Array coeff, Array positive, Array sums) {
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const auto product = Product<T>::checked(a, x, gather);
    const int64_t rows = product.a.rows, width = product.width, words = words_for(width);
    const int64_t* indptr = product.a.indptr;
    const A* biases = bias.as<A>(width);
    const A* slopes = slope.as<A>(width);
    const A* toward = direction.as<A>(width);
    A* coeffs = coeff.as<A>(rows);
    uint32_t* all_bits = as_words(positive, rows * words);
    A* totals = sums.as<A>(3 * width);

    const Chunks chunks(rows, width, indptr);
    const PartialSums<double> losses(chunks, 1);
    const PartialSums<A> grads(chunks, 3 * width);
    chunks.run([=, &losses, &grads](int64_t chunk, int64_t begin, int64_t end) {
      const Scratch<A> row_buffer(width);
      A* pre = row_buffer.data();
      A* grad_direction = grads.of(chunk);
      A* grad_bias = grad_direction + width;
      A* grad_slope = grad_bias + width;
      std::fill(all_bits + begin * words, all_bits + end * words, 0);
      for (int64_t row = begin; row < end; ++row) {
        uint32_t* bits = all_bits + row * words;
        Vec<A> logit = {};
        for_each_tile<A>(width, [&](auto tile) CRGNN_INLINE_LAMBDA {
          Vec<A> tile_sums[decltype(tile)::kCount] = {};
          product.add(tile, indptr[row], indptr[row + 1], tile_sums);
          for (int v = 0; v < tile.kCount; ++v) {
            const Vec<A> p = tile_sums[v] + tile.load(biases, v);
            const uint64_t column = tile.column(v);
            tile.store(pre, p, v);
            bits[column / kWordBits] |= positive_lanes<A>(p) << (column % kWordBits);
            logit += prelu(p, tile.load(slopes, v)) * tile.load(toward, v);
          }
        });
        const auto term = softplus(sum_lanes<A>(logit));
        *losses.of(chunk) += double{term.value} / rows;
        const A scale = coeffs[row] = term.derivative / rows;
        for_each_vector<A>(width, [=](auto at) CRGNN_INLINE_LAMBDA {
          const Vec<A> p = at.load(pre);
          const Vec<A> through = p > 0 ? scale - Vec<A>{} : scale * at.load(slopes);
          at.store(grad_direction, at.load(grad_direction) + through * p);
          at.store(grad_bias, at.load(grad_bias) + through);
          at.store(grad_slope, at.load(grad_slope) + (p > 0 ? Vec<A>{} : scale * p));
        });
      }
    });
    losses.total(loss.as<A>(1));
    grads.total(totals);
    // The direction is a factor of every term of the bias's and the slopes' gradients.
    for (int64_t c = 0; c < width; ++c) {
      totals[width + c] *= toward[c];
      totals[2 * width + c] *= toward[c];
    }
  });
}

void spmm_reg_backward(Csr transposed, Array coeff, Array positive, Array scatter, Array slope,
                       Array direction, bool accumulate, Array grad_x) {
  with_storage_type(grad_x.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const Pattern a = checked_pattern(transposed);
    const int64_t width = grad_x.cols, words = words_for(width);
    const A* values = transposed.values.as<A>(a.entries);
    const A* coeffs = coeff.as<A>(a.cols);
    const uint32_t* all_bits = as_words(positive, a.cols * words);
    const int64_t* targets = checked_permutation(scatter, a.rows);
    const A* slopes = slope.as<A>(width);
    const A* toward = direction.as<A>(width);
    T* out = grad_x.as<T>(a.rows * width);
    const auto target_of = [=](int64_t row) {
      return out + (targets ? targets[row] : row) * width;
    };

    Chunks(a.rows, width, a.indptr).run([=](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        T* target = target_of(row);
        const T* upcoming = target_of(std::min(row + 2, end - 1));
        for_each_tile<A>(width, [&](auto tile) CRGNN_INLINE_LAMBDA {
          tile.prefetch(upcoming);
          // The weights of all neighbours, and of those whose pre-activation was positive.
          A all = 0;
          Vec<A> above[decltype(tile)::kCount] = {};
          for (int64_t entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
            const int64_t source = a.indices[entry];
            const A weight = values[entry] * coeffs[source];
            const uint32_t* bits = all_bits + source * words;
            all += weight;
            for (int v = 0; v < tile.kCount; ++v) {
              const uint64_t column = tile.column(v);
              const uint32_t lanes = bits[column / kWordBits] >> (column % kWordBits);
              above[v] = add_to_lanes<A>(above[v], weight, lanes);
            }
          }
          for (int v = 0; v < tile.kCount; ++v) {
            const Vec<A> through = above[v] + tile.load(slopes, v) * (all - above[v]);
            const Vec<A> before = accumulate ? tile.load(target, v) : Vec<A>{};
            tile.store(target, before + through * tile.load(toward, v), v);
          }
        });
      }
    });
  });
}

}  // namespace crgnn::CRGNN_ISA
