// The k best of the scores that a warp is offered, in order in its registers.
#pragma once

#include "cuda/launch.cuh"

namespace crgnn::cuda {

// The places of one row of the results that a pass over the scores fills. A larger k takes several
// passes, each of which ignores the scores that the earlier ones took.
inline constexpr int kPlacesALane = 8, kPlacesAPass = kPlacesALane * kWarp;

template <class A>
struct Scored {
  static constexpr A kNoScore = -std::numeric_limits<A>::infinity();
  int32_t column;
  A value;

  __device__ bool beats(const Scored& other) const {
    return value > other.value || (value == other.value && column < other.column);
  }

  __device__ Scored of_lane(int lane) const {
    return {__shfl_sync(kWholeWarp, column, lane), __shfl_sync(kWholeWarp, value, lane)};
  }
};

// The results, of which a pass fills the places from `first` on.
template <class A>
struct Places {
  int64_t* columns;
  A* values;
  int64_t k, first;

  __device__ Scored<A> at(int64_t row, int64_t place) const {
    return {int32_t(columns[row * k + place]), values[row * k + place]};
  }
};

// Calls pass(places) as often as it takes to fill the rows × k results.
template <class A, class Pass>
void for_each_pass(const Array& columns, const Array& values, int64_t rows, const Pass& pass) {
  const int64_t k = columns.cols;
  Array::require(k > 0);
  for (int64_t first = 0; first < k; first += kPlacesAPass) {
    pass(Places<A>{columns.as<int64_t>(rows * k), values.as<A>(rows * k), k, first});
  }
}

// Every lane must call each method. The order of the offers does not change the result.
template <class A>
class Best {
 public:
  // With `resume`, it goes on from what save() has stored.
  __device__ Best(const Places<A>& places, int64_t row, int lane, bool resume = false)
      : places_(places), row_(row), lane_(lane) {
    // Spare slots come first and cannot be beaten, so the score to beat is always in the last one.
    const Scored<A> unbeaten{-1, -Scored<A>::kNoScore}, unfilled{-1, Scored<A>::kNoScore};
#pragma unroll
    for (int slot = 0; slot < kPlacesALane; ++slot) {
      const int64_t place = place_of(slot);
      own_[slot] = place < places.first ? unbeaten : resume ? places.at(row, place) : unfilled;
    }
    taken_ = places.first > 0 ? places.at(row, places.first - 1) : unbeaten;
    last_ = own_[kPlacesALane - 1].of_lane(kWarp - 1);
  }

  __device__ bool wants(const Scored<A>& score) const {
    return score.beats(last_) && taken_.beats(score);
  }

  // A score from each lane. A lane that has none passes kNoScore.
  __device__ void offer(const Scored<A>& score) {
    unsigned waiting = __ballot_sync(kWholeWarp, wants(score));
    while (waiting) {
      insert(score.of_lane(__ffs(waiting) - 1));
      waiting &= (waiting - 1) & __ballot_sync(kWholeWarp, score.beats(last_));
    }
  }

  __device__ void save() const {
#pragma unroll
    for (int slot = 0; slot < kPlacesALane; ++slot) {
      const int64_t place = place_of(slot), at = row_ * places_.k + place;
      if (place < places_.first) continue;
      places_.columns[at] = own_[slot].column;
      places_.values[at] = own_[slot].value;
    }
  }

 private:
  __device__ int64_t place_of(int slot) const {
    const int64_t end = std::min(places_.k, places_.first + kPlacesAPass);
    return end - kPlacesAPass + lane_ * kPlacesALane + slot;
  }

  // Moves those that it beats down by one.
  __device__ void insert(const Scored<A>& score) {
    const Scored<A> before = own_[kPlacesALane - 1].of_lane(std::max(lane_ - 1, 0));
#pragma unroll
    for (int slot = kPlacesALane - 1; slot >= 0; --slot) {
      const Scored<A> above = slot > 0 ? own_[std::max(slot - 1, 0)] : before;
      const bool shifts = (slot > 0 || lane_ > 0) && score.beats(above);
      const bool changes = score.beats(own_[slot]);
      own_[slot].column = shifts ? above.column : changes ? score.column : own_[slot].column;
      own_[slot].value = shifts ? above.value : changes ? score.value : own_[slot].value;
    }
    last_ = own_[kPlacesALane - 1].of_lane(kWarp - 1);
  }

  const Places<A>& places_;
  int64_t row_;
  int lane_;
  Scored<A> own_[kPlacesALane], last_, taken_;
};

}  // namespace crgnn::cuda
