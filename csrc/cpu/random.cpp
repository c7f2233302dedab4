#include "counter_rng.h"

#include "cpu/chunks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

template <class Draw>
void fill(const Array& out, int64_t draw_work, const Draw& draw) {
  const int64_t count = out.rows * out.cols;
  int64_t* values = out.as<int64_t>(count);
  Chunks(count, draw_work).run([&](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) values[i] = draw(i);
  });
}

}  // namespace

void random_integers(Array seed, int64_t high, int64_t first, Array out) {
  if (high < 1) throw std::invalid_argument("high must be at least 1");
  const Random random(*seed.as<int64_t>(1), Purpose::integers);
  fill(out, 16, [=](int64_t i) { return random.below(high, first + i); });
}

void random_permutation(Array seed, Array out) {
  const int64_t key = *seed.as<int64_t>(1);
  const Permutations permutations(out.rows * out.cols);
  fill(out, 128, [=](int64_t i) { return permutations.entry(key, i); });
}

}  // namespace crgnn::CRGNN_ISA
