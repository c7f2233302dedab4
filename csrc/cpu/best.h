// The k best of many scored columns. A heap or a quickselect would mispredict a branch at nearly
// every step, so this only counts: whole vectors of candidates against one bar.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

#include "cpu/marks.h"

namespace crgnn::CRGNN_ISA {

template <class A>
inline constexpr A kNoScore = -std::numeric_limits<A>::infinity();

// Stores the chosen lanes side by side and returns their number. It may write a whole vector.
template <class A>
CRGNN_INLINE int store_chosen(IntVec<A> chosen, Vec<A> scores, IntVec<A> ids, A* values,
                              Int<A>* columns) {
#ifdef __AVX2__
  // By 32-bit words, of which a double has two.
  const uint32_t words = true_lanes<float>((IntVec<float>)chosen);
#ifdef __AVX512F__
  _mm512_storeu_si512(values, _mm512_maskz_compress_epi32(words, (__m512i)scores));
  _mm512_storeu_si512(columns, _mm512_maskz_compress_epi32(words, (__m512i)ids));
#else
  const __m256i order = set_bits(words);
  _mm256_storeu_si256((__m256i*)values, _mm256_permutevar8x32_epi32((__m256i)scores, order));
  _mm256_storeu_si256((__m256i*)columns, _mm256_permutevar8x32_epi32((__m256i)ids, order));
#endif
  return __builtin_popcount(words) / (sizeof(A) / 4);
#else
  int count = 0;
  for (int lane = 0; lane < kLanes<A>; ++lane) {
    values[count] = scores[lane], columns[count] = ids[lane];
    count -= chosen[lane];
  }
  return count;
#endif
}

template <class A>
class Best {
 public:
  // Room for `capacity` candidates: all that will come, or at least streaming_capacity(k).
  Best(int64_t k, int64_t capacity)
      : k_(k),
        capacity_(capacity),
        values_(new A[capacity + kLanes<A>]),
        columns_(new Int<A>[capacity + kLanes<A>]) {}

  static int64_t streaming_capacity(int64_t k) { return 2 * k + 32; }

  int64_t size() const { return size_; }

  // What a candidate must exceed.
  A floor() const { return floor_; }

  void restart(A floor = kNoScore<A>) { size_ = 0, floor_ = floor; }

  // Takes the sums of `count` columns in any order, and clears them. There must be room for all.
  void take_listed(A* sums, const int32_t* columns, int64_t count) {
    A* values = values_.get();
    Int<A>* kept = columns_.get();
    int64_t size = size_;
    for (int64_t i = 0; i < count; ++i) {
      const A value = std::exchange(sums[columns[i]], 0);
      values[size] = value, kept[size] = columns[i];
      size += value > kNoScore<A>;
    }
    size_ = size;
  }

  // Takes a value above the floor. Columns must ascend, so that one which ties with the floor
  // loses.
  CRGNN_INLINE void add_next(int64_t column, A value) {
    values_[size_] = value, columns_[size_] = column;
    if (++size_ == std::min(capacity_, streaming_capacity(k_)) && size_ > most_kept()) prune();
  }

  // As add_next, for the listed vectors of sums, or else the first `count`, which it clears. There
  // must be room for every column.
  __attribute__((noinline)) void take_vectors(A* sums, const int32_t* listed, int64_t count) {
    A* values = values_.get();
    Int<A>* columns = columns_.get();
    IntVec<A> lanes;
    for (int lane = 0; lane < kLanes<A>; ++lane) lanes[lane] = lane;
    for (int64_t first = 0; first < count; first += kVectorsAStep) {
      const A floor = floor_;
      int64_t size = size_;
      for (int64_t i = first, end = std::min(first + kVectorsAStep, count); i < end; ++i) {
        const int64_t at = (listed ? listed[i] : i) * kLanes<A>;
        const Vec<A> vector = load(sums + at);
        store(sums + at, Vec<A>{});
        size += store_chosen<A>(vector > floor, vector, lanes + Int<A>(at), values + size,
                                columns + size);
      }
      size_ = size;
      if (size >= 2 * streaming_capacity(k_)) prune();
    }
  }

  // Writes k places.
  void finish(int64_t* columns, A* values) {
    if (size_ > most_kept()) prune();
    if (size_ <= kMostRanked) {
      pad();
      for (int64_t i = 0; i < size_; ++i) {
        const int64_t place = count(NoWorse{values_[i], columns_[i]}) - 1;
        if (place < k_) columns[place] = columns_[i], values[place] = values_[i];
      }
    } else {
      const std::unique_ptr<int32_t[]> order(new int32_t[size_]);
      std::iota(order.get(), order.get() + size_, 0);
      std::sort(order.get(), order.get() + size_, [&](int32_t a, int32_t b) {
        return values_[a] > values_[b] || (values_[a] == values_[b] && columns_[a] < columns_[b]);
      });
      for (int64_t i = 0; i < std::min(k_, size_); ++i) {
        columns[i] = columns_[order[i]], values[i] = values_[order[i]];
      }
    }
    for (int64_t i = size_; i < k_; ++i) columns[i] = -1, values[i] = kNoScore<A>;
  }

 private:
  // Up to here, counting each one's betters takes less time than a sort.
  static constexpr int64_t kMostRanked = 48 * kLanes<A>;
  static constexpr int64_t kVectorsAStep = 64;
  static constexpr Int<A> kLastColumn = std::numeric_limits<int32_t>::max();
  using Key = std::make_unsigned_t<Int<A>>;
  static constexpr Key kSign = Key{1} << (8 * sizeof(A) - 1);

  struct NoWorse {
    A value;
    Int<A> column;

    CRGNN_INLINE IntVec<A> operator()(Vec<A> values, IntVec<A> columns) const {
      return (values > value) | ((values == value) & (columns <= column));
    }
  };

  // Integers in the order of the values.
  static Key key_of(A value) {
    Key bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits & kSign ? ~bits : bits | kSign;
  }

  static A value_of(Key key) {
    const Key bits = key & kSign ? key ^ kSign : ~key;
    A value;
    std::memcpy(&value, &bits, sizeof bits);
    return value;
  }

  int64_t most_kept() const { return k_ + k_ / 8 + 2; }

  // Fills the last vector with candidates that pass no test.
  void pad() {
    store(&values_[size_], Vec<A>{} + std::numeric_limits<A>::quiet_NaN());
    std::fill_n(&columns_[size_], kLanes<A>, 0);
  }

  static CRGNN_INLINE IntVec<A> load_columns(const Int<A>* source) {
    IntVec<A> columns;
    std::memcpy(&columns, source, sizeof columns);
    return columns;
  }

  template <class Test>
  CRGNN_INLINE int64_t count(const Test& test) const {
    IntVec<A> passed = {};
#pragma GCC unroll 2
    for (int64_t first = 0; first < size_; first += kLanes<A>) {
      passed -= test(load(&values_[first]), load_columns(&columns_[first]));
    }
    return sum_lanes<Int<A>, kLanes<A>>(passed);
  }

  // Keeps from k to most_kept() of the best, by bisecting for a value and then among its ties.
  __attribute__((noinline)) void prune() {
    pad();
    Vec<A> least = Vec<A>{} + values_[0], most = least;
    for (int64_t first = 0; first < size_; first += kLanes<A>) {
      const Vec<A> values = load(&values_[first]);
      least = values < least ? values : least;
      most = values > most ? values : most;
    }
    Key low = key_of(least[0]), high = low;
    for (int lane = 0; lane < kLanes<A>; ++lane) {
      low = std::min(low, key_of(least[lane])), high = std::max(high, key_of(most[lane]));
    }
    int64_t kept = size_;
    while (kept > most_kept() && low < high) {
      const Key middle = high - (high - low) / 2;
      const A bar = value_of(middle);
      const int64_t passed = count([=](Vec<A> values, IntVec<A>) { return values >= bar; });
      const bool enough = passed >= k_;
      low = enough ? middle : low, high = enough ? high : middle - 1, kept = enough ? passed : kept;
    }
    NoWorse bar{value_of(low), kLastColumn};
    if (kept > most_kept()) {
      // Ties may be most of the candidates, or few of them.
      if (2 * kept < size_) keep(bar);
      for (Int<A> first = 0; kept > most_kept() && first < bar.column;) {
        const Int<A> middle = first + (bar.column - first) / (first == 0 ? 16 : 2);
        const int64_t passed = count(NoWorse{bar.value, middle});
        if (passed >= k_) {
          bar.column = middle, kept = passed;
        } else {
          first = middle + 1;
        }
      }
    }
    keep(bar);
    floor_ = bar.value;
  }

  void keep(NoWorse bar) {
    A* values = values_.get();
    Int<A>* columns = columns_.get();
    int64_t kept = 0;
    for (int64_t first = 0, size = size_; first < size; first += kLanes<A>) {
      const Vec<A> scores = load(values + first);
      const IntVec<A> ids = load_columns(columns + first);
      kept += store_chosen<A>(bar(scores, ids), scores, ids, values + kept, columns + kept);
    }
    size_ = kept;
    pad();
  }

  int64_t k_, capacity_, size_ = 0;
  A floor_ = kNoScore<A>;
  std::unique_ptr<A[]> values_;
  std::unique_ptr<Int<A>[]> columns_;
};

}  // namespace crgnn::CRGNN_ISA
