// The rows are sorted by node and time, so a query asks for a prefix of its node's rows. Blocks of
// 16, 256, … rows are reduced once, and a query merges at most 15 blocks of each size. No thread
// walks along a hub. Blocks are counted from the node's first row, so no other row moves them.
#include "cuda/checks.cuh"
#include "cuda/sort.cuh"
#include "summaries.h"

namespace crgnn::cuda {
namespace {

constexpr int kFanBits = 4, kFan = 1 << kFanBits;

// The row numbers, sorted stably by one key after another.
class Order {
 public:
  Order(const Context& context, int64_t count)
      : context_(context),
        count_(count),
        keys_(context.scratch<uint64_t>(count), context.scratch<uint64_t>(count)),
        rows_(context.scratch<uint32_t>(count), context.scratch<uint32_t>(count)) {}

  void reset() {
    uint32_t* rows = rows_.Current();
    for_each(context_, count_, [=] __device__(int64_t at) { rows[at] = at; });
  }

  template <class KeyOf>
  const uint32_t* sort(int bits, KeyOf key_of) {
    uint64_t* keys = keys_.Current();
    const uint32_t* rows = rows_.Current();
    for_each(context_, count_, [=] __device__(int64_t at) { keys[at] = key_of(rows[at]); });
    sort_by_key(context_, keys_, rows_, count_, bits);
    return rows_.Current();
  }

 private:
  const Context& context_;
  int64_t count_;
  cub::DoubleBuffer<uint64_t> keys_;
  cub::DoubleBuffer<uint32_t> rows_;
};

// The sorted rows, and the run of them that each query sees.
struct Log {
  int64_t rows, queries;
  uint32_t* sources;  // Each row's number as it was given.
  uint32_t* starts;   // The first row of each row's node.
  TimeKey* times;
  bool* new_partner;
  Span* seen;
};

template <class A>
Log sorted_log(const Context& context, const Summaries<A>& job, int64_t nodes, Ids owners,
               Ids asked) {
  const int64_t rows = job.rows;
  const Log log{rows,
                job.queries,
                context.scratch<uint32_t>(rows),
                context.scratch<uint32_t>(rows),
                context.scratch<TimeKey>(rows),
                zeroed_scratch<bool>(context, rows),
                context.scratch<Span>(job.queries)};
  Fault* fault = context.fault;
  Order order(context, rows);
  order.reset();
  order.sort(64, [=] __device__(int64_t row) {
    if (!job.times.finite(row)) report(fault, Mistake::time);
    return job.times[row];
  });
  const uint32_t* sorted =
      order.sort(bits_below(nodes), [=] __device__(int64_t row) { return owners[row]; });
  uint32_t* owner = context.scratch<uint32_t>(rows);
  for_each(context, rows, [=] __device__(int64_t at) {
    log.sources[at] = sorted[at];
    log.times[at] = job.times[sorted[at]];
    owner[at] = owners[sorted[at]];
  });
  for_each(context, rows, [=] __device__(int64_t at) {
    log.starts[at] = count_leading(at, [&](int64_t row) { return owner[row] < owner[at]; });
  });
  for_each(context, job.queries, [=] __device__(int64_t query) {
    if (!job.cutoffs.finite(query)) report(fault, Mistake::time);
    const int64_t node = asked[query];
    const TimeKey cutoff = job.cutoffs[query];
    const auto up_to_cutoff = [&](int64_t row) {
      return owner[row] < node || (owner[row] == node && log.times[row] <= cutoff);
    };
    log.seen[query] = {count_leading(rows, [&](int64_t row) { return owner[row] < node; }),
                       count_leading(rows, up_to_cutoff)};
  });
  if (!job.partners) return log;

  const int64_t* partners = job.partners;
  order.reset();
  const uint32_t* by_partner =
      order.sort(64, [=] __device__(int64_t row) { return partners[log.sources[row]]; });
  for_each(context, rows, [=] __device__(int64_t at) {
    const int64_t row = by_partner[at], before = by_partner[at ? at - 1 : 0];
    log.new_partner[row] = at == 0 || owner[before] != owner[row] ||
                           partners[log.sources[before]] != partners[log.sources[row]];
  });
  return log;
}

// A reduction has a State, of_row(row, lane), merge(state, later, lane) and put(query, lane,
// state). Each of its lanes is reduced on its own.
template <class Reduction>
struct Blocks {
  using State = typename Reduction::State;

  Reduction reduction;
  int64_t rows, lanes;
  State* states;

  // Level 0 is the rows. Whole blocks do not overlap, so each has the slot begin / size to itself.
  CRGNN_INLINE int64_t first_slot(int level) const {
    int64_t slots = 0;
    for (int below = 1; below < level; ++below) slots += rows >> below * kFanBits;
    return slots;
  }

  // Merges `count` blocks of a level into the state, from the row `begin` on.
  __device__ void gather(State& state, int level, int64_t begin, int count, int64_t lane) const {
    const int64_t slot = first_slot(level) + (begin >> level * kFanBits);
#pragma unroll 1
    for (int at = 0; at < count; ++at) {
      reduction.merge(
          state, level ? states[(slot + at) * lanes + lane] : reduction.of_row(begin + at, lane),
          lane);
    }
  }
};

template <class Reduction>
void reduce_prefixes(const Context& context, const Log& log, int64_t lanes, Reduction reduction) {
  using State = typename Reduction::State;
  int levels = 1;
  while (log.rows >> levels * kFanBits) ++levels;
  Blocks<Reduction> blocks{reduction, log.rows, lanes, nullptr};
  blocks.states = context.scratch<State>(blocks.first_slot(levels) * lanes);
  for (int level = 1; level < levels; ++level) {
    const int64_t size = int64_t{1} << level * kFanBits;
    State* states = blocks.states + blocks.first_slot(level) * lanes;
    for_each(context, log.rows / size * lanes, [=] __device__(int64_t at) {
      // A block that begins in this slot has the slot's last row.
      const int64_t row = (at / lanes + 1) * size - 1, start = log.starts[row];
      const int64_t begin = start + ((row - start) & -size);
      if (begin + size > log.rows || log.starts[begin + size - 1] != start) return;
      State state{};
      blocks.gather(state, level - 1, begin, kFan, at % lanes);
      states[at] = state;
    });
  }
  for_each(context, log.queries * lanes, [=] __device__(int64_t at) {
    const int64_t query = at / lanes, lane = at % lanes;
    Span rest = log.seen[query];
    State state{};
    for (int level = levels - 1; level >= 0; --level) {
      const int64_t count = (rest.end - rest.begin) >> level * kFanBits;
      blocks.gather(state, level, rest.begin, count, lane);
      rest.begin += count << level * kFanBits;
    }
    blocks.reduction.put(query, lane, state);
  });
}

// The counts and the times, in one lane.
template <class A>
struct OfRows {
  struct State {
    Moments spread;
    int64_t distinct;
  };

  Summaries<A> job;
  Log log;

  __device__ State of_row(int64_t row, int64_t) const {
    const double elapsed = job.times.between(log.times[log.starts[row]], log.times[row]);
    return {Moments::of(elapsed), log.new_partner[row]};
  }

  __device__ void merge(State& state, const State& later, int64_t) const {
    state.spread.merge(later.spread);
    state.distinct += later.distinct;
  }

  __device__ void put(int64_t query, int64_t, const State& state) const {
    const Span seen = log.seen[query];
    const bool any = seen.begin < seen.end;
    job.put_rows(query, state.spread, state.distinct, any ? log.times[seen.begin] : 0,
                 any ? log.times[seen.end - 1] : 0, job.cutoffs[query]);
  }
};

// A lane for each column.
template <class A>
struct OfExtremes {
  using State = Extremes;

  Summaries<A> job;
  Log log;

  __device__ State of_row(int64_t row, int64_t column) const {
    const double value = job.values[log.sources[row] * job.columns + column];
    return std::isfinite(value) ? Extremes::of(value) : Extremes{};
  }

  __device__ void merge(State& state, const State& later, int64_t) const {
    if (later.any()) state.merge(later);
  }

  __device__ void put(int64_t query, int64_t column, const State& state) const {
    job.put_extremes(query, column, state);
  }
};

// A lane for each half-life and column. One more column, of ones, gives the decayed count.
template <class A>
struct OfMoments {
  struct State {
    Moments moments;
    TimeKey time;  // Of the last value, whose weight is 1.
  };

  Summaries<A> job;
  Log log;

  __device__ int scale_of(int lane) const { return lane / int(job.columns + 1); }
  __device__ int column_of(int lane) const { return lane % int(job.columns + 1); }

  __device__ double decay_to(TimeKey time, const State& state, int lane) const {
    if (state.moments.weight == 0) return 1;
    return std::exp2(-job.times.between(state.time, time) / job.half_lives[scale_of(lane)]);
  }

  __device__ State of_row(int64_t row, int lane) const {
    const int column = column_of(lane);
    const double value =
        column < job.columns ? job.values[log.sources[row] * job.columns + column] : 1;
    return {std::isfinite(value) ? Moments::of(value) : Moments{}, log.times[row]};
  }

  __device__ void merge(State& state, const State& later, int lane) const {
    if (later.moments.weight == 0) return;
    state.moments.fade(decay_to(later.time, state, lane));
    state.moments.merge(later.moments);
    state.time = later.time;
  }

  __device__ void put(int64_t query, int lane, const State& state) const {
    const double factor = decay_to(job.cutoffs[query], state, lane), weight = state.moments.weight;
    if (column_of(lane) == job.columns) {
      job.decayed[query * job.scales + scale_of(lane)] = weight * factor;
    } else {
      job.put_moments(query, scale_of(lane), column_of(lane), state.moments, factor, weight > 0);
    }
  }
};

template <class A>
void summarize(const Context& context, const Summaries<A>& job, int64_t nodes, const Array& owners,
               const Array& asked) {
  const Log log = sorted_log(context, job, nodes, {context, owners, job.rows, nodes, Mistake::node},
                             {context, asked, job.queries, nodes, Mistake::query});
  reduce_prefixes(context, log, 1, OfRows<A>{job, log});
  reduce_prefixes(context, log, job.columns, OfExtremes<A>{job, log});
  reduce_prefixes(context, log, job.scales * (job.columns + 1), OfMoments<A>{job, log});
}

}  // namespace

void summarize_rows(const Context& context, int64_t nodes, Array owners, Array times, Array values,
                    Array partners, Array queries, Array cutoffs, Array half_lives, Array counts,
                    Array spans, Array decayed, Array extremes, Array moments) {
  const auto run = [&](auto zero) {
    summarize(context,
              Summaries<decltype(zero)>(nodes, times, values, partners, cutoffs, half_lives, counts,
                                        spans, decayed, extremes, moments),
              nodes, owners, queries);
  };
  values.dtype == DType::float64 ? run(0.0) : run(0.0f);
}

}  // namespace crgnn::cuda
