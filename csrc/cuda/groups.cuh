// Reductions along rows: a group of lanes for each item, such as a pair of rows to multiply.
#pragma once

#include "cuda/pack.cuh"

namespace crgnn::cuda {

// The lanes of a warp that share an item. Shuffles span the whole warp, so a group that is past the
// last item repeats that item, and none of its lanes leads.
struct Group {
  int lane, lanes;
  bool real;

  __device__ bool leads() const { return real && lane == 0; }

  // Every lane of the warp must call this, and every lane gets its group's sum.
  template <class A>
  __device__ A sum(A value) const {
    for (int step = lanes / 2; step > 0; step /= 2) {
      value += __shfl_xor_sync(kWholeWarp, value, step);
    }
    return value;
  }

  // Calls visit(column) for this lane's packs of a row.
  template <class P, class Visit>
  __device__ void along(int64_t width, const Visit& visit) const {
#pragma unroll 4
    for (int64_t column = lane * P::kSize; column < width; column += lanes * P::kSize) {
      visit(column);
    }
  }

  template <class P, class Left, class Right>
  __device__ typename P::Sum dot(const Left* left, const Right* right, int64_t width) const {
    typename P::Sum total = 0;
    along<P>(width, [&](int64_t column) {
      const P ours = P::load(left + column), theirs = P::load(right + column);
      for (int i = 0; i < P::kSize; ++i) total += ours[i] * theirs[i];
    });
    return sum(total);
  }
};

// The first item of each of the block's turns decides, so that all its threads take the same turns.
template <class Body>
__device__ void take_turns(int64_t count, int lanes, const Body& body) {
  const int64_t groups = kBlock / lanes;
  for (int64_t first = blockIdx.x * groups; first < count; first += gridDim.x * groups) {
    const int64_t item = first + threadIdx.x / lanes;
    body(std::min(item, count - 1), Group{int(threadIdx.x % lanes), lanes, item < count});
  }
}

template <class Body>
__global__ void __launch_bounds__(kBlock, kLeastBlocks)
    run_groups(int64_t count, int lanes, const Body body) {
  take_turns(count, lanes, body);
}

template <class Body>
__global__ void __launch_bounds__(kBlock, kLeastBlocks)
    sum_groups(int64_t count, int lanes, const Body body, double* block_sums) {
  __shared__ double warp_sums[kBlock / kWarp];
  double total = 0;
  take_turns(count, lanes, [&](int64_t item, const Group& group) {
    const auto value = body(item, group);
    if (group.leads()) total += value;
  });
  total = Group{0, kWarp, true}.sum(total);
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = total;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < kBlock / kWarp; ++warp) total += warp_sums[warp];
  block_sums[blockIdx.x] = total;
}

// The second half of a reduction across blocks: finish(i, Σ_part partials[part × size + i]).
template <class A, class Finish>
struct AddPartials {
  const A* partials;
  int64_t parts, size;
  Finish finish;

  __device__ void operator()(int64_t i, const Group& group) const {
    double total = 0;
    for (int64_t part = group.lane; part < parts; part += kWarp) total += partials[part * size + i];
    total = group.sum(total);
    if (group.leads()) finish(i, total);
  }
};

template <class A>
struct StoreScaled {
  A* out;
  double factor = 1;
  __device__ void operator()(int64_t i, double total) const { out[i] = total * factor; }
};

inline int64_t group_blocks(int64_t count, int lanes) {
  return std::min(ceil_div(count, kBlock / lanes), tuning::most_group_blocks);
}

// Calls body(item, group) on every lane of a group of `lanes`, a power of two up to a warp.
template <class Body>
void for_each_group(const Context& context, int64_t count, int lanes, const Body& body) {
  launch(context, run_groups<Body>, group_blocks(count, lanes), count, lanes, body);
}

template <class A, class Finish>
void add_partials(const Context& context, const A* partials, int64_t parts, int64_t size,
                  const Finish& finish) {
  for_each_group(context, size, kWarp, AddPartials<A, Finish>{partials, parts, size, finish});
}

// As for_each_group, and *loss is the sum of what body returns for each item, over `mean_of`.
template <class A, class Body>
void mean_over_groups(const Context& context, int64_t count, int lanes, int64_t mean_of, A* loss,
                      const Body& body) {
  const int64_t blocks = group_blocks(count, lanes);
  double* block_sums = context.scratch<double>(blocks);
  launch(context, sum_groups<Body>, blocks, count, lanes, body, block_sums);
  add_partials(context, block_sums, blocks, 1, StoreScaled<A>{loss, mean_of ? 1.0 / mean_of : 0});
}

}  // namespace crgnn::cuda
