// The softplus of functions.h for a vector of logits. The C library's takes longer than the product
// of two narrow rows.
#pragma once

#include <limits>

#include "cpu/rows.h"
#include "functions.h"

namespace crgnn::CRGNN_ISA {

// log((1 + t) / (1 - t)) = 2 (t + t³/3 + t⁵/5 + …).
template <class A, int Terms>
CRGNN_INLINE Vec<A> log_series(Vec<A> t) {
  Vec<A> series = {};
  for (int k = Terms - 1; k >= 0; --k) series = series * (t * t) + A(2) / (2 * k + 1);
  return t * series;
}

// e^x for x ≤ 0, as 2^n e^r with |r| ≤ log(2) / 2. It is 0 where it would be subnormal.
template <class A>
CRGNN_INLINE Vec<A> exp_of_negative(Vec<A> x) {
  using Limits = std::numeric_limits<A>;
  constexpr int kTerms = sizeof(A) == 4 ? 7 : 13;
  // log 2 in two parts, of which the first has an exact product with n.
  constexpr A kLog2High = 0.693359375, kLog2Low = -2.1219444005469058277e-4;
  constexpr A kLowest = (Limits::min_exponent - 1) * (kLog2High + kLog2Low);
  const Vec<A> bounded = x > kLowest ? x : Vec<A>{} + kLowest;
  const auto n = __builtin_convertvector(bounded / kLog2High - A(0.5), IntVec<A>);
  const auto whole = __builtin_convertvector(n, Vec<A>);
  const Vec<A> r = x - whole * kLog2High - whole * kLog2Low;
  Vec<A> series = Vec<A>{} + 1;
  for (int k = kTerms; k > 0; --k) series = series * (r * (A(1) / k)) + 1;
  const Vec<A> power = (Vec<A>)((n + Limits::max_exponent - 1) << (Limits::digits - 1));
  return x < kLowest ? Vec<A>{} : series * power;
}

template <class A>
CRGNN_INLINE Softplus<Vec<A>> softplus_of_lanes(Vec<A> x) {
  const Vec<A> small = exp_of_negative<A>(x > 0 ? -x : x);
  const Vec<A> log1p = log_series<A, sizeof(A) == 4 ? 8 : 17>(small / (2 + small));
  return {(x > 0 ? x : Vec<A>{}) + log1p, (x > 0 ? Vec<A>{} + 1 : small) / (1 + small)};
}

// For count ≤ kLanes logits: returns the sum of their softplus, and replaces each by its derivative
// times `scale`.
template <class A>
CRGNN_INLINE double softplus_in_place(A* logits, int count, A scale) {
  const bool whole = count == kLanes<A>;
  const auto terms = softplus_of_lanes<A>(whole ? load(logits) : load_first(logits, count));
  whole ? store(logits, terms.derivative * scale)
        : store_first(logits, terms.derivative * scale, count);
  IntVec<A> lane;
  for (int i = 0; i < kLanes<A>; ++i) lane[i] = i;
  return sum_lanes<A>(lane < count ? terms.value : Vec<A>{});
}

}  // namespace crgnn::CRGNN_ISA
