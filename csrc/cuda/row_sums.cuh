// The engine of every sparse product: for each row, Σ value × term(column of the entry).
//
// Rows and entries are laid on one line, row r at indptr[r] + r, and the line is cut into segments
// of equal length. A group of lanes takes the rows that start in its segment. A row with more
// entries than a segment is long, a hub, is cut into pieces of that length. At most one piece after
// a row's first starts in any segment, so a launch beforehand sums those, one for each group, and
// the row's own group adds them in order. No group has more than twice the mean work, and nothing
// is atomic.
#pragma once

#include <cmath>

#include "cuda/checks.cuh"
#include "cuda/pack.cuh"

namespace crgnn::cuda {

struct Segments {
  int64_t count, length;
  const int32_t* first_rows;  // count + 1: the first row that starts in each segment or later
};

Segments cut_into_segments(const Context& context, const Pattern& a, int64_t width);

template <class P, class Term>
struct RowSums {
  using A = typename P::Sum;
  static constexpr int kBatch = CRGNN_LOADS;

  Pattern a;
  const A* values;
  int64_t width;
  Term term;
  Segments segments;
  Tiling tiling;
  A* pieces;  // segments × width

  // The piece of a row that starts at an entry.
  __device__ P sum_piece(int64_t begin, int64_t row_end, int64_t column) const {
    const int count = row_end - begin < segments.length ? row_end - begin : segments.length;
    const int32_t* sources = a.indices + begin;
    const uint32_t last_source = a.cols - 1;
    uint32_t highest = 0;
    P sum = {};
    for (int done = 0; done < count; done += kBatch) {
      A weights[kBatch];
      P terms[kBatch];
      // A short batch repeats its last entry, so that no branch comes between the loads.
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int entry = std::min(done + i, count - 1);
        const uint32_t source = sources[entry];
        highest = std::max(highest, source);
        weights[i] = values[begin + entry];
        terms[i] = term(std::min(source, last_source), column);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (done + i < count) sum.add(terms[i], weights[i]);
      }
    }
    if (highest > last_source) report(a.fault, Mistake::column, int32_t(highest), a.cols);
    return sum;
  }
};

template <class P, class Term>
__global__ void __launch_bounds__(kBlock, kLeastBlocks) sum_hub_pieces(const RowSums<P, Term> job) {
  const int64_t segment = job.tiling.item(), column = job.tiling.pack() * P::kSize;
  if (segment >= job.segments.count || column >= job.width) return;
  const int64_t row = job.segments.first_rows[segment] - 1, length = job.segments.length;
  if (row < 0) return;
  const Span span = job.a.entries_of(row);
  if (span.end - span.begin <= length) return;
  const int64_t begin = span.begin + (segment - (span.begin + row) / length) * length;
  if (begin <= span.begin || begin >= span.end) return;
  job.sum_piece(begin, span.end, column).store(job.pieces + segment * job.width + column);
}

template <class P, class Term, class Finish>
__global__ void __launch_bounds__(kBlock, kLeastBlocks)
    sum_rows(const RowSums<P, Term> job, const Finish finish) {
  const int64_t segment = job.tiling.item(), column = job.tiling.pack() * P::kSize;
  if (segment >= job.segments.count || column >= job.width) return;
  const int32_t end_row = job.segments.first_rows[segment + 1];
  for (int32_t row = job.segments.first_rows[segment]; row < end_row; ++row) {
    const Span span = job.a.entries_of(row);
    P sum = job.sum_piece(span.begin, span.end, column);
    // The bound on `next` matters only if indptr is damaged.
    int64_t next = segment + 1;
    for (int64_t begin = span.begin + job.segments.length;
         begin < span.end && next < job.segments.count; begin += job.segments.length) {
      sum.add(P::load(job.pieces + next++ * job.width + column));
    }
    finish(row, column, sum);
  }
}

// Calls finish(row, column, sum) for every pack of every row. term(source, column) is the pack that
// an entry in column `source` of the matrix contributes, before it is scaled by the entry's value.
template <class P, class Term, class Finish>
void for_each_row_sum(const Context& context, const Pattern& a, const typename P::Sum* values,
                      int64_t width, const Term& term, const Finish& finish) {
  if (a.rows == 0 || width == 0) return;
  const Segments segments = cut_into_segments(context, a, width);
  const int lanes = lanes_for<P>(width);
  const Tiling tiling{lanes, static_cast<unsigned>(ceil_div(segments.count, kBlock / lanes))};
  const int64_t blocks = tiling.blocks_per_tile * ceil_div(width, lanes * P::kSize);
  auto* pieces = context.scratch<typename P::Sum>(segments.count * width);
  const RowSums<P, Term> job{a, values, width, term, segments, tiling, pieces};
  launch(context, sum_hub_pieces<P, Term>, blocks, job);
  launch(context, sum_rows<P, Term, Finish>, blocks, job, finish);
}

}  // namespace crgnn::cuda
