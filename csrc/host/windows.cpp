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

// With no branch to mispredict: a binary search down to a few vectors, which are then counted.
int64_t count_below(const int32_t* sorted, int64_t size, int32_t limit) {
  int64_t before = 0;
  for (; size > 128; size -= size / 2)
    before += (sorted[before + size / 2 - 1] < limit) * (size / 2);
  int32_t among = 0;
  for (int64_t i = 0; i < size; ++i) among += sorted[before + i] < limit;
  return before + among;
}

Cut cut_of(const Pattern& a, int64_t row, int64_t node, int64_t first, int64_t last, bool loops) {
  a.check_row(row);
  const int64_t start = a.indptr[row], stop = a.indptr[row + 1];
  const auto place = [&](int64_t column) {
    return start + count_below(a.indices + start, stop - start, column);
  };
  const int64_t begin = first > 0 ? place(first) : start;
  const int64_t end = last < a.cols ? std::max(begin, place(last)) : stop;
  const bool looped = loops && first <= node && node < last;
  return {begin, looped ? std::clamp(place(node), begin, end) : end, end, looped};
}

}  // namespace

int64_t window_of(Csr matrix, int64_t first_row, int64_t first_column, double loop, Array scales,
                  Csr block) {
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
        const uint32_t first = first_column;
        std::transform(a.indices + from, a.indices + to, indices + at,
                       [=](uint32_t column) { return column - first; });
        if (weights) {
          std::transform(weights + from, weights + to, values + at,
                         [=](float weight) { return scale * weight; });
        } else {
          std::fill_n(values + at, to - from, scale);
        }
        at += to - from;
      };
      copy(cut.begin, cut.middle);
      if (cut.looped) indices[at] = first_row + row - first_column, values[at++] = scale * loop;
      copy(cut.middle, cut.end);
    }
  });
  return indptr[a.rows];
}

}  // namespace crgnn::host
