#include "cpu/chunks.h"
#include "cpu/output.h"
#include "functions.h"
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
      for (int64_t row = begin; row < end; ++row) {
        const T* vector = vectors + row * width;
        const T* upcoming = vectors + std::min(row + 2, rows - 1) * width;
        const auto term = softplus(A(sign) * dot(vector, toward, width, upcoming));
        *losses.of(chunk) += double{term.value} / rows;
        const A scale = coeffs[row] = A(sign) * term.derivative / rows;
        for_each_vector<A>(width, [=](auto at) CRGNN_INLINE_LAMBDA {
          at.store(grad, at.load(grad) + scale * at.load(vector));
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
    const Output<T> out(grad_z.as<T>(rows * width), rows, width);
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
