#include "cpu/checks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {

void permute_rows(Array x, Array permutation, bool inverse, Array out) {
  if (!permutation.present()) throw std::invalid_argument("permutation is missing");
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const int64_t rows = x.rows, width = x.cols;
    const int64_t* order = checked_permutation(permutation, rows);
    const T* source = x.as<T>(rows * width);
    T* target = out.as<T>(rows * width);
    Chunks(rows, width).run([=](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t from = inverse ? row : order[row], to = inverse ? order[row] : row;
        std::copy_n(source + from * width, width, target + to * width);
      }
    });
  });
}

}  // namespace crgnn::CRGNN_ISA
