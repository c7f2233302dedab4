// What the backward pass of spmm needs besides spmm itself, on the transpose.
#include "cpu/output.h"
#include "cpu/product.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {

void prelu_backward(Array grad, Array pre, Array slope, Array coeff, Array direction,
                    Array grad_pre, Array sums) {
  with_storage_type(grad.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const int64_t rows = grad.rows, width = grad.cols;
    const T* grads = grad.as<T>(rows * width);
    const T* pres = pre.as<T>(rows * width);
    const A* slopes = slope.as<A>(width);
    const A* coeffs = coeff.optional<A>(rows);
    const A* toward = coeffs ? direction.as<A>(width) : nullptr;
    const Output<T> out(grad_pre.window<T>(rows, width), rows, width);

    const Chunks chunks(rows, width);
    const PartialSums<A> partial(chunks, 2 * width);
    chunks.run([=, &partial](int64_t chunk, int64_t begin, int64_t end) {
      A* grad_bias = partial.of(chunk);
      A* grad_slope = grad_bias + width;
      for (int64_t row = begin; row < end; ++row) {
        const A scale = coeffs ? coeffs[row] : 0;
        for_each_vector<A>(width, [=](auto at) CRGNN_INLINE_LAMBDA {
          Vec<A> g = at.load(grads + row * width);
          if (toward) g += scale * at.load(toward);
          const Vec<A> p = at.load(pres + row * width);
          const Vec<A> through = p > 0 ? g : g * at.load(slopes);
          out.write(at, row, &through);
          at.store(grad_bias, at.load(grad_bias) + through);
          at.store(grad_slope, at.load(grad_slope) + (p > 0 ? Vec<A>{} : g * p));
        });
      }
      finish_streaming();
    });
    partial.total(sums.as<A>(2 * width));
  });
}

void edge_dots(Csr a, Array left, Array right, Array gather, Array out) {
  with_storage_type(left.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto product = Product<T>::checked(a, right, gather);
    const int64_t width = product.width;
    const int64_t* indptr = product.a.indptr;
    const T* lefts = left.as<T>(product.a.rows * width);
    Acc<T>* dots = out.as<Acc<T>>(product.a.entries);
    Chunks(product.a.rows, width, indptr).run([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t entry = indptr[row]; entry < indptr[row + 1]; ++entry) {
          const T* upcoming = product.source_after(entry, 2);
          dots[entry] = dot(product.source(entry), lefts + row * width, width, upcoming);
        }
      }
    });
  });
}

}  // namespace crgnn::CRGNN_ISA
