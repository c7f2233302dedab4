#include "cuda/checks.cuh"
#include "cuda/groups.cuh"

namespace crgnn::cuda {
namespace {

template <class P>
void copy_rows(const Context& context, Array x, const int32_t* order, bool inverse, Array out) {
  using T = typename P::Stored;
  using Bytes = typename P::template InMemory<T>;
  const int64_t rows = x.rows, width = x.cols;
  const T* source = x.as<T>(rows * width);
  T* target = out.as<T>(rows * width);
  const auto copy = [=] __device__(int64_t row, const Group& group) {
    if (!group.real) return;
    const T* from = source + (inverse ? row : order[row]) * width;
    T* to = target + (inverse ? order[row] : row) * width;
    group.along<P>(width, [&](int64_t column) {
      *reinterpret_cast<Bytes*>(to + column) = *reinterpret_cast<const Bytes*>(from + column);
    });
  };
  for_each_group(context, rows, lanes_for<P>(width), copy);
}

}  // namespace

const int32_t* checked_permutation(const Context& context, const Array& permutation, int64_t size) {
  if (!permutation.present()) return nullptr;
  if (size > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("on a GPU, a permutation must have fewer than 2^31 entries");
  }
  const Ids ids(context, permutation, size, size, Mistake::permutation);
  Fault* fault = context.fault;
  int* seen = zeroed_scratch<int>(context, size);
  int32_t* order = context.scratch<int32_t>(size);
  for_each(context, size, [=] __device__(int64_t at) { order[at] = ids[at]; });
  // A launch of its own, or the 0 that stands in for a bad index could be reported first.
  for_each(context, size, [=] __device__(int64_t at) {
    if (atomicCAS(seen + order[at], 0, 1) != 0) report(fault, Mistake::repeat, order[at]);
  });
  return order;
}

void permute_rows(const Context& context, Array x, Array permutation, bool inverse, Array out) {
  if (!permutation.present()) throw std::invalid_argument("permutation is missing");
  const int32_t* order = checked_permutation(context, permutation, x.rows);
  with_pack({x, out},
            [&](auto pack) { copy_rows<decltype(pack)>(context, x, order, inverse, out); });
}

}  // namespace crgnn::cuda
