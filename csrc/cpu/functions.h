// The non-linear functions of the layers and the losses.
#pragma once

#include <cmath>
#include <limits>

#include "cpu/simd.h"

namespace crgnn::CRGNN_ISA {

template <class V>
CRGNN_INLINE V prelu(V pre, V slope) {
  return pre > 0 ? pre : slope * pre;
}

template <class A>
struct Softplus {
  A value;
  A derivative;
};

// log(1 + e^x) and the sigmoid, from one exponential that cannot overflow.
template <class A>
CRGNN_INLINE Softplus<A> softplus(A x) {
  const A small = std::exp(-std::abs(x));
  return {(x > 0 ? x : 0) + std::log1p(small), (x > 0 ? 1 : small) / (1 + small)};
}

// x log x for x ≥ 0, and 0 at 0. With x = 2^e m and m within a factor √2 of one,
// log m = 2 (t + t³/3 + t⁵/5 + …) for t = (m - 1) / (m + 1), and |t| < 0.172.
template <class A>
CRGNN_INLINE Vec<A> x_log_x(Vec<A> x) {
  constexpr int kMantissaBits = std::numeric_limits<A>::digits - 1;
  constexpr int kTerms = sizeof(A) == 4 ? 5 : 10;
  const IntVec<A> root_half = (IntVec<A>)(Vec<A>{} + A(0.70710678118654752));
  const IntVec<A> exponent = ((IntVec<A>)x - root_half) >> kMantissaBits;
  const Vec<A> m = (Vec<A>)((IntVec<A>)x - exponent * (Int<A>{1} << kMantissaBits));
  const Vec<A> t = (m - 1) / (m + 1);
  Vec<A> series = {};
  for (int k = kTerms - 1; k >= 0; --k) series = series * (t * t) + A(2) / (2 * k + 1);
  return x * (__builtin_convertvector(exponent, Vec<A>) * A(0.69314718055994531) + t * series);
}

}  // namespace crgnn::CRGNN_ISA
