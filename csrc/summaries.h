// The reductions of summarize_rows and the layout of its results, for both back ends.
#pragma once

#include <cmath>

#include "array.h"

namespace crgnn {

// Times as unsigned keys in the same order, so that one radix sort serves both of their types.
using TimeKey = uint64_t;

class Times {
 public:
  Times(const Array& times, int64_t count, DType dtype) : real_(dtype == DType::float64) {
    if (real_) {
      reals_ = times.as<double>(count);
    } else {
      integers_ = times.as<int64_t>(count);
    }
  }

  CRGNN_INLINE bool finite(int64_t at) const { return !real_ || std::isfinite(reals_[at]); }

  CRGNN_INLINE TimeKey operator[](int64_t at) const {
    if (!real_) return kZero + integers_[at];
    const TimeKey magnitude = Bits{std::abs(reals_[at])}.key;
    return reals_[at] < 0 ? kZero - magnitude : kZero + magnitude;
  }

  // Integers are subtracted before they are rounded, so nanoseconds since 1970 stay exact.
  CRGNN_INLINE double between(TimeKey earlier, TimeKey later) const {
    return real_ ? real_of(later) - real_of(earlier) : double(later - earlier);
  }

 private:
  static constexpr TimeKey kZero = TimeKey{1} << 63;

  union Bits {
    double real;
    TimeKey key;
  };

  CRGNN_INLINE static double real_of(TimeKey key) {
    Bits bits;
    bits.key = key < kZero ? kZero - key : key - kZero;
    return key < kZero ? -bits.real : bits.real;
  }

  bool real_;
  const double* reals_ = nullptr;
  const int64_t* integers_ = nullptr;
};

// Of weighted values, in each lane of V. The mean and the variance are kept, not derived from sums:
// they then suffer no cancellation, and outlive a weight that has decayed to zero.
template <class V>
struct MomentsOf {
  V weight{}, sum{}, mean{}, variance{};

  CRGNN_INLINE static MomentsOf of(double value) { return {1 - V{}, value - V{}, value - V{}}; }

  CRGNN_INLINE void fade(V factor) {
    weight *= factor;
    sum *= factor;
  }

  // The later values must have a positive weight.
  CRGNN_INLINE void merge(const MomentsOf& later) {
    const V inverse = 1 / (weight + later.weight), step = later.mean - mean;
    const V ours = weight * inverse, theirs = later.weight * inverse;
    variance = ours * variance + (theirs * later.variance + (ours * step) * (theirs * step));
    mean = ours < theirs ? later.mean - ours * step : mean + theirs * step;
    weight += later.weight;
    sum += later.sum;
  }
};

using Moments = MomentsOf<double>;

struct Extremes {
  double min = INFINITY, max = -INFINITY, last = 0;

  CRGNN_INLINE static Extremes of(double value) { return {value, value, value}; }
  CRGNN_INLINE bool any() const { return min <= max; }

  CRGNN_INLINE void merge(const Extremes& later) {
    min = later.min < min ? later.min : min;
    max = later.max > max ? later.max : max;
    last = later.last;
  }
};

// The operands of summarize_rows, with values stored as A.
template <class A>
struct Summaries {
  int64_t rows, queries, columns, scales;
  Times times, cutoffs;
  const A* values;
  const int64_t* partners;
  const double* half_lives;
  int64_t* counts;
  double *spans, *decayed;
  A *extremes, *moments;

  Summaries(int64_t nodes, Array times, Array values, Array partners, Array cutoffs,
            Array half_lives, Array counts, Array spans, Array decayed, Array extremes,
            Array moments)
      : rows(times.rows),
        queries(cutoffs.rows),
        columns(values.cols),
        scales(half_lives.rows),
        times(times, rows, times.dtype),
        cutoffs(cutoffs, queries, times.dtype),
        values(values.as<A>(rows * columns)),
        partners(partners.optional<int64_t>(rows)),
        half_lives(half_lives.as<double>(scales)),
        counts(counts.as<int64_t>(2 * queries)),
        spans(spans.as<double>(3 * queries)),
        decayed(decayed.as<double>(queries * scales)),
        extremes(extremes.as<A>(3 * queries * columns)),
        moments(moments.as<A>(3 * queries * scales * columns)) {
    if ((nodes | rows | queries) >> 31) {
      throw std::invalid_argument(
          "nodes, rows and queries must each be fewer than 2^31: take a block of nodes at a time");
    }
  }

  // `spread` has each row's time since the first, with a weight of 1.
  CRGNN_INLINE void put_rows(int64_t query, const Moments& spread, int64_t distinct, TimeKey first,
                             TimeKey last, TimeKey cutoff) const {
    const bool any = spread.weight > 0;
    counts[query] = spread.weight;
    counts[queries + query] = distinct;
    spans[query] = any ? times.between(first, cutoff) : NAN;
    spans[queries + query] = any ? times.between(last, cutoff) : NAN;
    spans[2 * queries + query] = any ? std::sqrt(spread.variance) : NAN;
  }

  CRGNN_INLINE void put_extremes(int64_t query, int64_t column, const Extremes& found) const {
    const int64_t at = query * columns + column, plane = queries * columns;
    extremes[at] = found.any() ? found.min : NAN;
    extremes[plane + at] = found.any() ? found.max : NAN;
    extremes[2 * plane + at] = found.any() ? found.last : NAN;
  }

  CRGNN_INLINE void put_moments(int64_t query, int64_t scale, int64_t column, const Moments& found,
                                double factor, bool any) const {
    const int64_t at = (query * scales + scale) * columns + column;
    const int64_t plane = queries * scales * columns;
    moments[at] = found.sum * factor;
    moments[plane + at] = any ? found.mean : NAN;
    moments[2 * plane + at] = any ? std::sqrt(found.variance) : NAN;
  }
};

}  // namespace crgnn
