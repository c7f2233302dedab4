// The innermost loop of a dense product whose result is used at once and never stored whole.
#pragma once

#include "cpu/rows.h"

namespace crgnn::CRGNN_ISA {

// Sums for a few rows and the columns of one panel, which fill three quarters of the registers.
template <class A>
struct Patch {
  static constexpr int kRows = 6, kVectors = kVectorBytes == 64 ? 4 : 2;
  static constexpr int kColumns = kVectors * kLanes<A>;

  Vec<A> sums[kRows][kVectors] = {};

  // Adds Σ_i rows[r][i × row_step] · panel[i × panel_step + c].
  CRGNN_INLINE void add(const A* const* rows, int64_t row_step, const A* panel, int64_t panel_step,
                        int64_t depth) {
#pragma GCC unroll 2
    for (int64_t i = 0; i < depth; ++i, panel += panel_step) {
      Vec<A> right[kVectors];
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kLanes<A>);
      for (int row = 0; row < kRows; ++row) {
        const A left = rows[row][i * row_step];
        for (int v = 0; v < kVectors; ++v) sums[row][v] += left * right[v];
      }
    }
  }

  // Calls visit(row, vector, sums), unrolled so that the sums stay in registers.
  template <class Visit>
  CRGNN_INLINE void for_each(const Visit& visit) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) visit(row, v, sums[row][v]);
    }
  }

  // Makes a row of values one column of a run of panels, each of which is width × kColumns.
  static void set_column(A* panels, int64_t column, const A* row, int64_t width) {
    A* target = panels + column / kColumns * kColumns * width + column % kColumns;
    for (int64_t i = 0; i < width; ++i) target[i * kColumns] = row[i];
  }
};

}  // namespace crgnn::CRGNN_ISA
