// Every index is checked before it is followed. One pass over the indices costs little beside the
// rows that they fetch.
#pragma once

#include "cpu/chunks.h"
#include "mistakes.h"

namespace crgnn::CRGNN_ISA {

template <class Index>
void check_range(const Index* ids, int64_t count, int64_t limit, Mistake mistake) {
  Index lowest = 0, highest = -1;
  for (int64_t i = 0; i < count; ++i) {
    lowest = std::min(lowest, ids[i]);
    highest = std::max(highest, ids[i]);
  }
  if (lowest < 0 || highest >= limit) refuse(mistake, lowest < 0 ? lowest : highest, limit);
}

inline const int64_t* checked_ids(const Array& ids, int64_t count, int64_t limit, Mistake mistake) {
  const int64_t* data = ids.as<int64_t>(count);
  check_range(data, count, limit, mistake);
  return data;
}

// Null if absent. A repeated index would leave a row of a scattered output unwritten.
inline const int64_t* checked_permutation(const Array& permutation, int64_t size) {
  if (!permutation.present()) return nullptr;
  const int64_t* data = checked_ids(permutation, size, size, Mistake::permutation);
  const Scratch<bool> seen(size);
  for (int64_t i = 0; i < size; ++i) {
    if (seen[data[i]]) refuse(Mistake::repeat, data[i]);
    seen[data[i]] = true;
  }
  return data;
}

struct Pattern {
  int64_t rows, cols, entries;
  const int64_t* indptr;
  const int32_t* indices;

  int64_t length(int64_t row) const { return indptr[row + 1] - indptr[row]; }

  // Checks the offsets of one row, for kernels that visit a few rows of a large graph.
  void check_row(int64_t row) const {
    if (indptr[row] < 0 || indptr[row] > indptr[row + 1] || indptr[row + 1] > entries) {
      refuse(Mistake::indptr);
    }
  }
};

inline Pattern pattern_of(const Csr& a) {
  if (a.indptr.rows < 1) throw std::invalid_argument("indptr must not be empty");
  return {a.indptr.rows - 1, a.cols, a.indices.rows, a.indptr.as<int64_t>(a.indptr.rows),
          a.indices.as<int32_t>(a.indices.rows)};
}

inline Pattern checked_pattern(const Csr& a) {
  const Pattern pattern = pattern_of(a);
  if (pattern.indptr[0] != 0 || pattern.indptr[pattern.rows] != pattern.entries) {
    refuse(Mistake::indptr);
  }
  int64_t falls = 0;
  for (int64_t row = 0; row < pattern.rows; ++row)
    falls |= pattern.indptr[row] > pattern.indptr[row + 1];
  if (falls) refuse(Mistake::indptr);
  Chunks(pattern.entries, 1).run([&](int64_t, int64_t begin, int64_t end) {
    check_range(pattern.indices + begin, end - begin, pattern.cols, Mistake::column);
  });
  return pattern;
}

// Of a matrix that may be absent, which gives null arrays, and else must have this shape.
inline Pattern optional_pattern(const Csr& a, int64_t rows, int64_t cols) {
  if (!a.present()) return {};
  Array::require(a.indptr.rows == rows + 1 && a.cols == cols);
  return checked_pattern(a);
}

}  // namespace crgnn::CRGNN_ISA
