#include "host/windows.h"

#include <vector>

#include "cpu/checks.h"

namespace crgnn::host {
namespace {

using namespace CRGNN_ISA;

constexpr int64_t kRowWork = 1024;  // A few searches and cache misses, in multiply-adds.

// The entries of one row in the window: those before the diagonal, and then the others.
struct Cut {
  int64_t begin, middle, end;
  bool looped;
};

Cut cut_of(const Pattern& a, int64_t row, int64_t node, int64_t first, int64_t last, bool loops) {
  a.check_row(row);
  const int32_t *begin = a.indices + a.indptr[row], *end = a.indices + a.indptr[row + 1];
  if (first > 0) begin = std::lower_bound(begin, end, first);
  if (last < a.cols) end = std::lower_bound(begin, end, last);
  const bool looped = loops && first <= node && node < last;
  const int32_t* middle = looped ? std::lower_bound(begin, end, node) : end;
  return {begin - a.indices, middle - a.indices, end - a.indices, looped};
}

}  // namespace

int64_t window_of(Csr matrix, int64_t first_row, int64_t first_column, double loop,
                  Array scales, Csr block) {
  const Pattern a = pattern_of(matrix);
  const int64_t last_column = first_column + block.cols;
  if (first_row < 0 || a.rows > a.cols - first_row || first_column < 0 || block.cols < 0 ||
      last_column > a.cols) {
    throw std::out_of_range("the window is out of range");
  }
  const float* weights = matrix.values.optional<float>(a.entries);
  const float* diagonal = scales.optional<float>(a.cols);
  int64_t* indptr = block.indptr.as<int64_t>(a.rows + 1);
  int32_t* indices = block.indices.as<int32_t>(block.indices.rows);
  float* values = block.values.as<float>(block.indices.rows);

  std::vector<Cut> cuts(a.rows);
  Chunks(a.rows, kRowWork).run([&](int64_t, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      cuts[row] = cut_of(a, row, first_row + row, first_column, last_column, loop != 0);
    }
  });
  indptr[0] = 0;
  for (int64_t row = 0; row < a.rows; ++row) {
    indptr[row + 1] = indptr[row] + cuts[row].end - cuts[row].begin + cuts[row].looped;
  }
  if (indptr[a.rows] > block.indices.rows) refuse(Mistake::indptr);

  Chunks(a.rows, 16, indptr).run([&](int64_t, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Cut cut = cuts[row];
      const float scale = diagonal ? diagonal[first_row + row] : 1;
      int64_t at = indptr[row];
      const auto copy = [&](int64_t from, int64_t to) {
        for (int64_t e = from; e < to; ++e, ++at) {
          indices[at] = uint32_t(a.indices[e]) - uint32_t(first_column);
          values[at] = weights ? scale * weights[e] : scale;
        }
      };
      copy(cut.begin, cut.middle);
      if (cut.looped) indices[at] = first_row + row - first_column, values[at++] = scale * loop;
      copy(cut.middle, cut.end);
    }
    // A loop of its own, so that many of its cache misses are under way at once.
    for (int64_t e = indptr[begin]; e < indptr[end]; ++e) {
      if (uint32_t(indices[e]) >= block.cols) {
        refuse(Mistake::column, indices[e] + first_column, a.cols);
      }
      if (diagonal) values[e] *= diagonal[first_column + indices[e]];
    }
  });
  return indptr[a.rows];
}

}  // namespace crgnn::host
