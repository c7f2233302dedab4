// Every index is checked by the thread that follows it. A bad one is reported and replaced by 0.
#pragma once

#include "cuda/launch.cuh"
#include "mistakes.h"
#include "search.h"

namespace crgnn::cuda {

struct Fault {
  int mistake;  // A Mistake, or 0.
  int64_t index, limit;
};

__device__ inline void report(Fault* fault, Mistake mistake, int64_t index = 0, int64_t limit = 0) {
  if (atomicCAS(&fault->mistake, 0, static_cast<int>(mistake)) != 0) return;
  fault->index = index;
  fault->limit = limit;
}

// A list of row numbers below a limit.
class Ids {
 public:
  Ids(const Context& context, const Array& ids, int64_t count, int64_t limit, Mistake mistake)
      : ids_(ids.as<int64_t>(count)), limit_(limit), mistake_(mistake), fault_(context.fault) {
    if (count > 0 && limit == 0)
      throw std::out_of_range("an index points into a matrix of no rows");
  }

  __device__ int64_t operator[](int64_t at) const {
    const int64_t id = ids_[at];
    if (id >= 0 && id < limit_) return id;
    report(fault_, mistake_, id, limit_);
    return 0;
  }

 private:
  const int64_t* ids_;
  int64_t limit_;
  Mistake mistake_;
  Fault* fault_;
};

// A checked 32-bit copy, which inner loops can trust. Null if the permutation is absent.
const int32_t* checked_permutation(const Context& context, const Array& permutation, int64_t size);

struct Span {
  int64_t begin, end;
};

struct Pattern {
  int64_t rows, cols, entries;
  const int64_t* indptr;
  const int32_t* indices;
  Fault* fault;

  __device__ Span entries_of(int64_t row) const {
    const Span span{indptr[row], indptr[row + 1]};
    if (0 <= span.begin && span.begin <= span.end && span.end <= entries) return span;
    report(fault, Mistake::indptr);
    return {0, 0};
  }

  __device__ int32_t column(int64_t entry) const {
    const int32_t id = indices[entry];
    if (id >= 0 && id < cols) return id;
    report(fault, Mistake::column, id, cols);
    return 0;
  }
};

inline Pattern pattern_of(const Context& context, const Csr& a) {
  const int64_t rows = a.indptr.rows - 1, entries = a.indices.rows;
  if (rows < 0 || (rows == 0 && entries > 0)) refuse(Mistake::indptr);
  if (a.cols == 0 && entries > 0) throw std::out_of_range("a matrix of no columns has entries");
  return {
      rows,         a.cols, entries, a.indptr.as<int64_t>(rows + 1), a.indices.as<int32_t>(entries),
      context.fault};
}

// Of a matrix that may be absent, which gives null arrays, and else must have this shape.
inline Pattern optional_pattern(const Context& context, const Csr& a, int64_t rows, int64_t cols) {
  if (!a.present()) return {};
  Array::require(a.indptr.rows == rows + 1 && a.cols == cols);
  return pattern_of(context, a);
}

}  // namespace crgnn::cuda
