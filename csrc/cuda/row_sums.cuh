// The engine of every sparse product: for each row, Σ value × term(column of the entry).
//
// Rows and entries are laid on one line, row r at indptr[r] + r, and the line is cut into segments
// of equal length. A group of lanes takes the rows that start in its segment. A row with more
// entries than a segment is long, a hub, is cut into pieces of that length. At most one piece after
// a row's first starts in any segment, so a launch beforehand sums those, one for each group, and
// the row's own group adds them in order. No group has more than twice the mean work, and nothing
// is atomic.
//
// A group reads a run of entries at once, one in each lane, and passes them round by shuffles.
// Those span the whole warp, so all its groups take the same turns, and a lane with no work repeats
// some.
#pragma once

#include <cmath>

#include "cuda/checks.cuh"
#include "cuda/pack.cuh"

namespace crgnn::cuda {

struct Segments {
  int64_t count, length;
  const int32_t* first_rows;  // count + 1: the first row that starts in each segment or later
};

// They are cut at the first call, and kept with the matrix.
Segments segments_of(const Context& context, const Pattern& a, int64_t width);

inline constexpr int kBatch = CRGNN_LOADS;

template <class P, class Term>
struct RowSums {
  using A = typename P::Sum;

  Pattern a;
  const A* values;
  const int32_t* gather;
  int64_t width;
  Term term;
  Segments segments;
  Tiling tiling;
  A* pieces;  // segments × width

  // This lane's entry of the run that starts at `first`. A run serves several short rows.
  struct Staged {
    int64_t first = -kWarp;
    int32_t source = 0;
    A weight = 0;
  };

  __device__ Staged stage(int64_t first) const {
    const int64_t entry = std::min(first + (threadIdx.x & (tiling.lanes - 1)), a.entries - 1);
    const A weight = values[entry];  // Before the column's check, which waits for its load.
    const int32_t source = a.column(entry);
    return {first, gather ? gather[source] : source, weight};
  }

  // The first piece of some entries. Every lane of the warp must call this.
  __device__ P sum_piece(const Span& span, int64_t column, Staged& staged) const {
    const int lanes = tiling.lanes;
    int left = std::min(span.end - span.begin, segments.length);
    const int64_t end = span.begin + left;
    int at = std::min<uint64_t>(span.begin - staged.first, lanes);
    P sum = {};
    for (; __any_sync(kWholeWarp, left > 0); at += kBatch, left -= kBatch) {
      if (left > 0 && at + (left < kBatch ? left : kBatch) > lanes) {
        staged = stage(end - left);
        at = 0;
      }
      decltype(term(0, 0)) terms[kBatch];
      // A short batch repeats its last entry, so that no branch comes between the loads.
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int owner = at + std::min(i, left - 1);
        terms[i] = term(__shfl_sync(kWholeWarp, staged.source, owner, lanes), column);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const A weight = __shfl_sync(kWholeWarp, staged.weight, at + i, lanes);
        if (i < left) sum.add(terms[i], weight);
      }
    }
    return sum;
  }

  // The rest of a hub's row, from its later piece that starts in a segment. Empty if there is none.
  __device__ Span later_piece(int64_t segment) const {
    const int64_t row = segment < segments.count ? segments.first_rows[segment] - 1 : -1;
    const Span span = row < 0 ? Span{0, 0} : a.entries_of(row);
    const int64_t length = segments.length;
    if (span.end - span.begin <= length) return {0, 0};
    const int64_t begin = span.begin + (segment - (span.begin + row) / length) * length;
    return span.begin < begin && begin < span.end ? Span{begin, span.end} : Span{0, 0};
  }
};

template <class P, class Term>
__global__ void __launch_bounds__(kBlock, kFillingBlocks)
    sum_hub_pieces(const RowSums<P, Term> job) {
  const Pattern& a = job.a;
  if (blockIdx.x + threadIdx.x == 0 && (a.indptr[0] != 0 || a.indptr[a.rows] != a.entries)) {
    report(a.fault, Mistake::indptr);
  }
  const int64_t segment = job.tiling.item(), column = job.tiling.pack() * P::kSize;
  const Span span = job.later_piece(segment);
  typename RowSums<P, Term>::Staged staged;
  const P sum = job.sum_piece(span, std::min(column, job.width - P::kSize), staged);
  if (span.begin < span.end && column < job.width) {
    sum.store(job.pieces + segment * job.width + column);
  }
}

template <class P, class Term, class Finish>
__global__ void __launch_bounds__(kBlock, kFillingBlocks)
    sum_rows(const RowSums<P, Term> job, const Finish finish) {
  const Segments& segments = job.segments;
  const int64_t segment = std::min(job.tiling.item(), segments.count);
  const bool inside = job.tiling.pack() * P::kSize < job.width;
  const int64_t column = inside ? job.tiling.pack() * P::kSize : 0;
  const int32_t end_row = segments.first_rows[std::min(segment + 1, segments.count)];
  typename RowSums<P, Term>::Staged staged;
  for (int32_t row = segments.first_rows[segment]; __any_sync(kWholeWarp, row < end_row);
       row += row < end_row) {
    const Span span = row < end_row ? job.a.entries_of(row) : Span{0, 0};
    P sum = job.sum_piece(span, column, staged);
    // The bound on `next` matters only if indptr is damaged.
    int64_t next = segment + 1;
    for (int64_t begin = span.begin + segments.length; begin < span.end && next < segments.count;
         begin += segments.length) {
      sum.add(P::load(job.pieces + next++ * job.width + column));
    }
    if (inside && row < end_row) finish(row, column, sum);
  }
}

// Calls finish(row, column, sum) for every pack of every row. term(source, column) has the values
// that an entry contributes, before they are scaled by the entry's value. Its source is the entry's
// column, or what `gather` has there.
template <class P, class Term, class Finish>
void for_each_row_sum(const Context& context, const Pattern& a, const typename P::Sum* values,
                      const int32_t* gather, int64_t width, const Term& term,
                      const Finish& finish) {
  if (a.rows == 0 || width == 0) return;
  const Segments segments = segments_of(context, a, width);
  const int lanes = std::max(lanes_for<P>(width), kBatch);
  const Tiling tiling{lanes, static_cast<unsigned>(ceil_div(segments.count, kBlock / lanes))};
  const int64_t blocks = tiling.blocks_per_tile * ceil_div(width, lanes * P::kSize);
  auto* pieces = context.scratch<typename P::Sum>(segments.count * width);
  const RowSums<P, Term> job{a, values, gather, width, term, segments, tiling, pieces};
  launch(context, sum_hub_pieces<P, Term>, blocks, job);
  launch(context, sum_rows<P, Term, Finish>, blocks, job, finish);
}

}  // namespace crgnn::cuda
