// Whole warps that each take one task after another, and the k best of what a warp is offered.
#pragma once

#include "cuda/groups.cuh"

namespace crgnn::cuda {

// Calls body(task, warp, lane) on every lane of one of `warps` warps. A warp that is done takes the
// next free task, so a result must not depend on which warp computes it.
template <class Body>
void for_each_task(const Context& context, int64_t tasks, int64_t warps, const Body& body) {
  auto* taken = zeroed_scratch<unsigned long long>(context, 1);
  for_each_group(context, warps, kWarp, [=] __device__(int64_t warp, const Group& group) {
    if (!group.real) return;  // The group is the whole warp.
    for (int64_t task = warp; task < tasks;) {
      body(task, warp, group.lane);
      if (group.lane == 0) task = warps + atomicAdd(taken, 1ull);
      task = __shfl_sync(kWholeWarp, task, 0);
    }
  });
}

// Every lane must call this. It calls visit(lane) on all of them, for each lane where `holds`.
template <class Visit>
__device__ void for_each_lane_where(bool holds, const Visit& visit) {
  for (unsigned lanes = __ballot_sync(kWholeWarp, holds); lanes; lanes &= lanes - 1) {
    visit(__ffs(lanes) - 1);
  }
}

// One row of the results, which is kept in order where it lies. Every lane must call each method.
template <class A>
class Best {
 public:
  static constexpr A kNoScore = -std::numeric_limits<A>::infinity();

  __device__ Best(int64_t* columns, A* values, int64_t k, int lane)
      : columns_(columns), values_(values), k_(k), lane_(lane) {}

  __device__ void clear() const {
    for (int64_t i = lane_; i < k_; i += kWarp) columns_[i] = -1, values_[i] = kNoScore;
    __syncwarp();
  }

  // A candidate from each lane. A lane that has none passes kNoScore.
  __device__ void offer(int32_t column, A value) const {
    for_each_lane_where(beats(column, value, k_ - 1), [&](int lane) {
      insert(__shfl_sync(kWholeWarp, column, lane), __shfl_sync(kWholeWarp, value, lane));
    });
  }

 private:
  __device__ bool beats(int32_t column, A value, int64_t place) const {
    return value > values_[place] || (value == values_[place] && column < columns_[place]);
  }

  // Moves those that it beats down by one, a warp's worth at a time from the end.
  __device__ void insert(int32_t column, A value) const {
    for (int64_t last = k_ - 1; last >= 0; last -= kWarp) {
      const int64_t place = last - lane_;
      const bool changes = place >= 0 && beats(column, value, place);
      const bool shifts = place > 0 && beats(column, value, place - 1);
      const int64_t new_column = shifts ? columns_[place - 1] : column;
      const A new_value = shifts ? values_[place - 1] : value;
      const bool goes_on = __ballot_sync(kWholeWarp, shifts) == kWholeWarp;
      __syncwarp();
      if (changes) columns_[place] = new_column, values_[place] = new_value;
      if (!goes_on) break;
    }
    __syncwarp();
  }

  int64_t* columns_;
  A* values_;
  int64_t k_;
  int lane_;
};

}  // namespace crgnn::cuda
