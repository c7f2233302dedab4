// The non-linear functions of the layers and the losses.
#pragma once

#include <cmath>

#include "inline.h"

namespace crgnn {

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

}  // namespace crgnn
