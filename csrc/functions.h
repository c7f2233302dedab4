// The non-linear functions of the layers, the losses and the optimiser.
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

// One value's step of Adam, with torch's constants. V is A, or a vector of them. A value whose
// gradient is zero is left alone.
template <class A, class V, class Root>
CRGNN_INLINE void adam_step(V grad, A rate, const Root& root, V& value, V& mean, V& square) {
  const auto moves = grad != 0;
  mean = moves ? mean + A(0.1) * (grad - mean) : mean;
  square = moves ? square + A(0.001) * (grad * grad - square) : square;
  value = moves ? value - rate * mean / (root(square) + A(1e-9)) : value;
}

}  // namespace crgnn
