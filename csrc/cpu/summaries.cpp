// Each node's rows and queries are sorted by time. One sweep over both then answers every query.
#include <cfloat>

#include "cpu/buckets.h"
#include "cpu/softplus.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// A bucket should fit the second-level cache, and so should the lines that fill all the buckets.
constexpr int64_t kBucketRows = 1 << 13, kMostBuckets = 1 << 10;

template <class T>
CRGNN_INLINE void fetch(const T* data, int64_t count) {
  constexpr int64_t kMostBytes = 1 << 21;
  for (int64_t at = 0; at < std::min<int64_t>(count * sizeof(T), kMostBytes); at += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(data) + at, 0, 2);
  }
}

// One thread's running summaries. The partners and values lie in the order of the buckets.
template <class A>
class Sweep {
 public:
  Sweep(const Summaries<A>& job, const int64_t* partners, const A* values)
      : job_(job),
        partners_(partners),
        values_(values),
        groups_((job.scales + kLanes<double> - 1) / kLanes<double>),
        rates_(groups_),
        decayed_(groups_),
        extremes_(job.columns),
        moments_(groups_ * job.columns) {
    for (int64_t scale = 0; scale < job.scales; ++scale) {
      const double rate = std::min(M_LN2 / job.half_lives[scale], DBL_MAX);
      rates_[scale / kLanes<double>][scale % kLanes<double>] = -rate;
      decays_ |= rate > 0;
    }
  }

  void bucket(Entry* row, Entry* rows_end, Entry* query, Entry* queries_end) {
    if (query == queries_end) return;
    if (row != rows_end) {  // Once sorted, the rows would wait for their lines one at a time.
      if (job_.partners) fetch(partners_ + row->at, rows_end - row);
      fetch(values_ + row->at * job_.columns, (rows_end - row) * job_.columns);
    }
    sort_entries(row, rows_end - row, &Entry::node, space_);
    sort_entries(query, queries_end - query, &Entry::node, space_);
    while (query != queries_end) {
      const uint32_t node = query->node;
      while (row != rows_end && row->node < node) ++row;
      Entry *first_row = row, *first_query = query;
      while (row != rows_end && row->node == node) ++row;
      while (query != queries_end && query->node == node) ++query;
      sort_entries(first_row, row - first_row, &Entry::time, space_);
      sort_entries(first_query, query - first_query, &Entry::time, space_);
      answer(first_row, row, first_query, query);
    }
  }

 private:
  using Scales = Vec<double>;  // A lane for each half-life of a group.

  void answer(const Entry* row, const Entry* rows_end, const Entry* query, const Entry* end) {
    std::fill_n(decayed_.data(), groups_, Scales{});
    std::fill_n(extremes_.data(), job_.columns, Extremes{});
    std::fill_n(moments_.data(), groups_ * job_.columns, MomentsOf<Scales>{});
    if (job_.partners) forget_partners(rows_end - row);
    const TimeKey first = row == rows_end ? query->time : row->time;
    TimeKey last = first;
    Moments spread;
    for (int64_t distinct = 0; query != end; ++query) {
      fetch_results(query->at);
      const Entry* begin = row;
      for (; row != rows_end && row->time <= query->time; last = row++->time) {
        spread.merge(Moments::of(job_.times.between(first, row->time)));
        add(values_ + row->at * job_.columns, job_.times.between(last, row->time));
      }
      // A loop of its own, since each of its branches that is guessed wrong would stall the above.
      for (; job_.partners && begin != row; ++begin) distinct += meet(begin->at);
      job_.put_rows(query->at, spread, distinct, first, last, query->time);
      put(query->at, spread.weight > 0 ? job_.times.between(last, query->time) : 0);
    }
  }

  CRGNN_INLINE Scales decay(int64_t group, double elapsed) const {
    return decays_ ? exp_of_negative<double>(elapsed * rates_[group]) : 1 - Scales{};
  }

  CRGNN_INLINE void add(const A* values, double elapsed) {
    const int64_t columns = job_.columns;
    for (int64_t group = 0; group < groups_; ++group) {
      const Scales factor = decay(group, elapsed);
      decayed_[group] = decayed_[group] * factor + 1;
      for (int64_t column = 0; column < columns; ++column) {
        MomentsOf<Scales>& moments = moments_[group * columns + column];
        moments.fade(factor);
        if (!std::isfinite(values[column])) continue;
        moments.merge(MomentsOf<Scales>::of(values[column]));
      }
    }
    for (int64_t column = 0; column < columns; ++column) {
      if (std::isfinite(values[column])) extremes_[column].merge(Extremes::of(values[column]));
    }
  }

  // Queries in any order write all over the results.
  CRGNN_INLINE void fetch_results(int64_t query) const {
    const int64_t columns = job_.columns;
    __builtin_prefetch(job_.decayed + query * job_.scales, 1);
    for (int64_t plane = 0, at = query; plane < 3; ++plane, at += job_.queries) {
      if (plane < 2) __builtin_prefetch(job_.counts + at, 1);
      __builtin_prefetch(job_.spans + at, 1);
      __builtin_prefetch(job_.extremes + at * columns, 1);
      __builtin_prefetch(job_.moments + at * job_.scales * columns, 1);
    }
  }

  void put(int64_t query, double elapsed) const {
    const int64_t columns = job_.columns;
    Scales factor{};
    for (int64_t scale = 0; scale < job_.scales; ++scale) {
      const int64_t group = scale / kLanes<double>, lane = scale % kLanes<double>;
      if (lane == 0) factor = decay(group, elapsed);
      job_.decayed[query * job_.scales + scale] = decayed_[group][lane] * factor[lane];
      for (int64_t column = 0; column < columns; ++column) {
        const auto& [weight, sum, mean, variance] = moments_[group * columns + column];
        job_.put_moments(query, scale, column,
                         {weight[lane], sum[lane], mean[lane], variance[lane]}, factor[lane],
                         extremes_[column].any());
      }
    }
    for (int64_t column = 0; column < columns; ++column) {
      job_.put_extremes(query, column, extremes_[column]);
    }
  }

  // The partners met so far are a hash table of rows, at most a quarter full.
  void forget_partners(int64_t rows) {
    slot_bits_ = bit_width(rows) + 2;
    std::fill_n(slots_.reserve(int64_t{1} << slot_bits_), int64_t{1} << slot_bits_, kFree);
  }

  // Whether the row's partner is new.
  bool meet(uint32_t row) {
    uint64_t hash = partners_[row] * kGolden;
    hash = (hash ^ hash >> 32) * kGolden;
    const uint64_t mask = (uint64_t{1} << slot_bits_) - 1;
    uint64_t slot = hash >> (64 - slot_bits_);
    for (; slots_[slot] != kFree; slot = (slot + 1) & mask) {
      if (partners_[slots_[slot]] == partners_[row]) return false;
    }
    slots_[slot] = row;
    return true;
  }

  static constexpr uint32_t kFree = -1;
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;

  const Summaries<A> job_;
  const int64_t* partners_;
  const A* values_;
  int64_t groups_;
  bool decays_ = false;
  Scratch<Scales> rates_, decayed_;
  Scratch<Extremes> extremes_;
  Scratch<MomentsOf<Scales>> moments_;
  Space<Entry> space_;
  Space<uint32_t> slots_;
  int slot_bits_ = 0;
};

template <class A>
void summarize(const Summaries<A>& job, int64_t nodes, const Array& owners, const Array& asked) {
  const int64_t buckets = std::min(1 + (job.rows + job.queries) / kBucketRows, kMostBuckets);
  const int shift = bit_width(nodes / buckets);
  const Space<int64_t> partners(job.partners ? job.rows : 0);
  const Space<A> values(job.rows * job.columns);
  const auto keep_row = [&](int64_t row, uint32_t place) {
    if (job.partners) write_ahead(partners.data() + place) = job.partners[row];
    for (int64_t column = 0; column < job.columns; ++column) {
      write_ahead(values.data() + place * job.columns + column) =
          job.values[row * job.columns + column];
    }
    return place;
  };
  const auto keep_query = [](int64_t query, uint32_t) {
    return uint32_t(query);
  };
  const Buckets rows(owners, job.times, job.rows, nodes, Mistake::node, shift, keep_row);
  const Buckets queries(asked, job.cutoffs, job.queries, nodes, Mistake::query, shift, keep_query);
  parallel_workers(rows.count(), [&] {
    return [&, sweep = Sweep<A>(job, partners.data(), values.data())](int64_t at) mutable {
      sweep.bucket(rows.begin(at), rows.end(at), queries.begin(at), queries.end(at));
    };
  });
}

}  // namespace

void summarize_rows(int64_t nodes, Array owners, Array times, Array values, Array partners,
                    Array queries, Array cutoffs, Array half_lives, Array counts, Array spans,
                    Array decayed, Array extremes, Array moments) {
  const auto run = [&](auto zero) {
    summarize(Summaries<decltype(zero)>(nodes, times, values, partners, cutoffs, half_lives, counts,
                                        spans, decayed, extremes, moments),
              nodes, owners, queries);
  };
  values.dtype == DType::float64 ? run(0.0) : run(0.0f);
}

}  // namespace crgnn::CRGNN_ISA
