// A product of two rows for each entry of a matrix. Every entry is an item of its own, so a hub
// costs no more than as many entries elsewhere.
#pragma once

#include "cuda/checks.cuh"

namespace crgnn::cuda {

// As EdgeDots. With `wanted`, a flag for each row, the entries of the other rows get 0.
void entry_dots(const Context& context, const Pattern& a, const bool* wanted, Array left,
                Array right, Array gather, Array out);

}  // namespace crgnn::cuda
