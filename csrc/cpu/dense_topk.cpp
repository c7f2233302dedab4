// Queries lie along the lanes, so the items are read where they are. A score leaves the registers
// only if it beats the k best that its query has seen.
#include <vector>

#include "cpu/best.h"
#include "cpu/checks.h"
#include "cpu/patches.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// A task's queries share each block of items while it is in the cache.
constexpr int64_t kMostQueriesATask = 256, kTasksAThread = 4, kBlockBytes = 1 << 16;

template <class A>
struct Query {
  Best<A> best;
  const int32_t *excluded, *excluded_end;  // Those that the scan has not passed yet.

  CRGNN_INLINE void offer(int64_t item, A score) {
    while (excluded != excluded_end && *excluded < item) ++excluded;
    if (excluded == excluded_end || *excluded != item) best.add_next(item, score);
  }
};

// Offers the items from `begin` to `end` to the queries of one panel.
template <class A>
void scan(const A* panel, const A* items, int64_t begin, int64_t end, int64_t width,
          Query<A>* queries, A* floors) {
  using P = Patch<A>;
  for (int64_t top = begin; top < end; top += P::kRows) {
    const A* rows[P::kRows];
    for (int row = 0; row < P::kRows; ++row) {
      rows[row] = items + std::min(top + row, end - 1) * width;
    }
    P patch;
    patch.add(rows, 1, panel, P::kColumns, width);
    IntVec<A> any = {};
    patch.for_each([&](int, int v, Vec<A> sums)
                       CRGNN_INLINE_LAMBDA { any |= sums > load(floors + v * kLanes<A>); });
    if (!true_lanes<A>(any)) continue;

    constexpr int kCount = P::kRows * P::kColumns;
    alignas(kCacheLine) A scores[kCount];
    uint64_t words[(kCount + 63) / 64] = {};
    patch.for_each([&](int row, int v, Vec<A> sums) CRGNN_INLINE_LAMBDA {
      const int at = row * P::kColumns + v * kLanes<A>;
      store(scores + at, sums);
      words[at / 64] |= uint64_t{true_lanes<A>(sums > load(floors + v * kLanes<A>))} << at % 64;
    });
    for (int word = 0; word * 64 < kCount; ++word) {
      for (uint64_t bits = words[word]; bits; bits &= bits - 1) {
        const unsigned at = word * 64 + __builtin_ctzll(bits), lane = at % P::kColumns;
        const int64_t item = top + at / P::kColumns;
        if (item >= end) break;
        queries[lane].offer(item, scores[at]);
        floors[lane] = queries[lane].best.floor();
      }
    }
  }
}

template <class A>
void choose_items(Array queries, Array items, Csr exclude, Array columns, Array values) {
  constexpr int64_t kColumns = Patch<A>::kColumns, kRows = Patch<A>::kRows;
  const int64_t rows = queries.rows, width = queries.cols, k = columns.cols;
  Array::require(k > 0 && items.rows <= std::numeric_limits<int32_t>::max());
  const A *asked = queries.as<A>(rows * width), *offered = items.as<A>(items.rows * width);
  const Pattern known = optional_pattern(exclude, rows, items.rows);
  int64_t* chosen = columns.as<int64_t>(rows * k);
  A* scores = values.as<A>(rows * k);

  const int64_t panels = 1 + rows / (kColumns * kTasksAThread * thread_count());
  const int64_t step = std::min(panels * kColumns, kMostQueriesATask);
  const int64_t block = kRows * (1 + kBlockBytes / (kRows * sizeof(A) * (width + 1)));
  const int64_t capacity = std::min(Best<A>::streaming_capacity(k), items.rows);
  parallel_tasks((rows + step - 1) / step, [&](int64_t task) {
    const int64_t top = task * step, count = std::min(step, rows - top);
    const Scratch<A> packed(step * width), floors(step);
    std::fill_n(floors.data(), step, -kNoScore<A>);  // Nothing passes in a lane with no query.
    std::vector<Query<A>> own;
    own.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      Patch<A>::set_column(packed.data(), i, asked + (top + i) * width, width);
      floors[i] = kNoScore<A>;
      const auto entry = [&](int64_t row) {
        return known.indptr ? known.indices + known.indptr[row] : nullptr;
      };
      own.push_back({Best<A>(k, capacity), entry(top + i), entry(top + i + 1)});
    }
    for (int64_t begin = 0; begin < items.rows; begin += block) {
      for (int64_t i = 0; i < count; i += kColumns) {
        scan(packed.data() + i * width, offered, begin, std::min(begin + block, items.rows), width,
             &own[i], &floors[i]);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      own[i].best.finish(chosen + (top + i) * k, scores + (top + i) * k);
    }
  });
}

}  // namespace

void dense_product_topk(Array queries, Array items, Csr exclude, Array columns, Array values) {
  const auto choose = values.dtype == DType::float64 ? choose_items<double> : choose_items<float>;
  choose(queries, items, exclude, columns, values);
}

}  // namespace crgnn::CRGNN_ISA
