#include <limits>

#include "cpu/chunks.h"
#include "cpu/softplus.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// Each chunk has column sums as long as the tile is wide, so keep them few.
constexpr int64_t kMostTileChunks = 32;

// x log x for x ≥ 0, and 0 at 0. With x = 2^e m and m within a factor √2 of one,
// the series for log m has |t| < 0.172.
template <class A>
CRGNN_INLINE Vec<A> x_log_x(Vec<A> x) {
  constexpr int kMantissaBits = std::numeric_limits<A>::digits - 1;
  constexpr int kTerms = sizeof(A) == 4 ? 5 : 10;
  const IntVec<A> root_half = (IntVec<A>)(Vec<A>{} + A(0.70710678118654752));
  const IntVec<A> exponent = ((IntVec<A>)x - root_half) >> kMantissaBits;
  const Vec<A> m = (Vec<A>)((IntVec<A>)x - exponent * (Int<A>{1} << kMantissaBits));
  const Vec<A> log_m = log_series<A, kTerms>((m - 1) / (m + 1));
  return x * (__builtin_convertvector(exponent, Vec<A>) * A(0.69314718055994531) + log_m);
}

template <class A>
void reduce_tile(const Array& tile, double* row_sums, double* col_sums) {
  const int64_t rows = tile.rows, cols = tile.cols;
  const A* cosines = tile.as<A>(rows * cols);
  const Chunks chunks(rows, cols, nullptr, kMostTileChunks);
  const PartialSums<A> columns(chunks, 2 * cols);
  chunks.run([=, &columns](int64_t chunk, int64_t begin, int64_t end) {
    A* col_mass = columns.of(chunk);
    A* col_logs = col_mass + cols;
    for (int64_t row = begin; row < end; ++row) {
      Vec<A> mass = {}, logs = {};
      for_each_vector<A>(cols, [&](auto at) CRGNN_INLINE_LAMBDA {
        const Vec<A> cosine = at.load(cosines + row * cols);
        const Vec<A> s = (Vec<A>)((IntVec<A>)cosine & std::numeric_limits<Int<A>>::max());
        const Vec<A> s_log_s = x_log_x<A>(s);
        mass += s;
        logs += s_log_s;
        at.store(col_mass, at.load(col_mass) + s);
        at.store(col_logs, at.load(col_logs) + s_log_s);
      });
      row_sums[2 * row] += sum_lanes<A>(mass);
      row_sums[2 * row + 1] += sum_lanes<A>(logs);
    }
  });
  if (!col_sums) return;
  const Scratch<double> totals(2 * cols);
  columns.total(totals.data());
  for (int64_t col = 0; col < cols; ++col) {
    col_sums[2 * col] += totals[col];
    col_sums[2 * col + 1] += totals[cols + col];
  }
}

}  // namespace

void entropy_tile(Array tile, Array row_sums, Array col_sums) {
  const auto reduce = tile.dtype == DType::float64 ? reduce_tile<double> : reduce_tile<float>;
  reduce(tile, row_sums.as<double>(2 * tile.rows), col_sums.optional<double>(2 * tile.cols));
}

}  // namespace crgnn::CRGNN_ISA
