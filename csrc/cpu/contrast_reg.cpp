#include "cpu/chunks.h"
#include "cpu/output.h"
#include "cpu/softplus.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {

void reg_forward(Array z, Array direction, double sign, Array loss, Array coeff,
                 Array grad_direction) {
  with_storage_type(z.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const int64_t rows = z.rows, width = z.cols;
    const T* vectors = z.as<T>(rows * width);
    const A* toward = direction.as<A>(width);
    A* coeffs = coeff.as<A>(rows);

    const Chunks chunks(rows, width);
    const PartialSums<double> losses(chunks, 1);
    const PartialSums<A> grads(chunks, width);
    chunks.run([=, &losses, &grads](int64_t chunk, int64_t begin, int64_t end) {
      A* grad = grads.of(chunk);
      for (int64_t first = begin; first < end; first += kLanes<A>) {
        const int count = std::min<int64_t>(kLanes<A>, end - first);
        const T* group = vectors + first * width;
        A* scales = coeffs + first;
        for (int i = 0; i < count; ++i) {
          scales[i] = A(sign) * dot(group + i * width, toward, width, group + i * width);
        }
        *losses.of(chunk) += softplus_in_place<A>(scales, count, sign / rows) / rows;
        for_each_tile<A>(width, [=](auto tile) CRGNN_INLINE_LAMBDA {
          Vec<A> sums[decltype(tile)::kCount];
          for (int v = 0; v < tile.kCount; ++v) sums[v] = tile.load(grad, v);
          for (int i = 0; i < count; ++i) {
            tile.prefetch(vectors + std::min(first + count + i, rows - 1) * width);
            for (int v = 0; v < tile.kCount; ++v)
              sums[v] += scales[i] * tile.load(group + i * width, v);
          }
          for (int v = 0; v < tile.kCount; ++v) tile.store(grad, sums[v], v);
        });
      }
    });
    losses.total(loss.as<A>(1));
    grads.total(grad_direction.as<A>(width));
  });
}

void reg_backward(Array coeff, Array direction, Array grad_z) {
  with_storage_type(grad_z.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const int64_t rows = grad_z.rows, width = grad_z.cols;
    const A* coeffs = coeff.as<A>(rows);
    const A* toward = direction.as<A>(width);
    const Output<T> out(grad_z.window<T>(rows, width), rows, width);
    Chunks(rows, width).run([=](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const A scale = coeffs[row];
        for_each_vector<A>(width, [=](auto at) CRGNN_INLINE_LAMBDA {
          const Vec<A> scaled = scale * at.load(toward);
          out.write(at, row, &scaled);
        });
      }
      finish_streaming();
    });
  });
}

}  // namespace crgnn::CRGNN_ISA
