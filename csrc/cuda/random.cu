#include "counter_rng.h"
#include "cuda/launch.cuh"

namespace crgnn::cuda {

void random_integers(const Context& context, Array seed, int64_t high, int64_t first, Array out) {
  if (high < 1) throw std::invalid_argument("high must be at least 1");
  const int64_t count = out.rows * out.cols;
  const int64_t* key = seed.as<int64_t>(1);
  int64_t* draws = out.as<int64_t>(count);
  for_each(context, count, [=] __device__(int64_t i) {
    draws[i] = Random(*key, Purpose::integers).below(high, first + i);
  });
}

void random_permutation(const Context& context, Array seed, Array out) {
  const int64_t count = out.rows * out.cols;
  const int64_t* key = seed.as<int64_t>(1);
  int64_t* order = out.as<int64_t>(count);
  const Permutations permutations(count);
  for_each(context, count, [=] __device__(int64_t i) { order[i] = permutations.entry(*key, i); });
}

}  // namespace crgnn::cuda
