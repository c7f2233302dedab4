// Reads and updates a few scattered rows of a large table. Such a row is seldom in a cache, so it
// is read from end to end, while the rows after it are fetched.
#include "cpu/checks.h"
#include "functions.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

constexpr int kGroup = 4;

// The rows of some consecutive entries, and those of the next. A short group repeats its last row.
template <class T>
struct Group {
  using A = Acc<T>;
  int64_t first, count;
  const T *rows[kGroup], *upcoming[kGroup];

  Group(const Pattern& a, const Window<T>& x, int64_t entry, int64_t end)
      : first(entry), count(std::min<int64_t>(kGroup, end - entry)) {
    for (int i = 0; i < kGroup; ++i) {
      rows[i] = x.row(a.indices[std::min(first + i, end - 1)]);
      upcoming[i] = x.row(a.indices[std::min(first + count + i, a.entries - 1)]);
    }
  }

  // Calls visit(tile) on a cache line of sums at a time, in the columns from `begin` to `end`.
  template <class Visit>
  CRGNN_INLINE void along(int64_t begin, int64_t end, const Visit& visit) const {
    const auto fetch_and_visit = [&](auto tile) CRGNN_INLINE_LAMBDA {
      for (const T* row : upcoming) tile.prefetch(row);
      visit(tile);
    };
    for_each_tile<A, kCacheLine / kVectorBytes>(end, fetch_and_visit, begin);
  }

  CRGNN_INLINE void add_to(A* sums, const A* values, int64_t begin, int64_t end) const {
    A weights[kGroup];
    for (int i = 0; i < kGroup; ++i) weights[i] = i < count ? values[first + i] : 0;
    along(begin, end, [&](auto tile) CRGNN_INLINE_LAMBDA {
      for (int v = 0; v < tile.kCount; ++v) {
        Vec<A> sum = tile.load(sums, v);
        for (int i = 0; i < kGroup; ++i) sum += weights[i] * tile.load(rows[i], v);
        tile.store(sums, sum, v);
      }
    });
  }
};

template <class T, class Body>
CRGNN_INLINE void for_each_group(const Pattern& a, const Window<T>& x, int64_t row,
                                 const Body& body) {
  for (int64_t entry = a.indptr[row]; entry < a.indptr[row + 1]; entry += kGroup) {
    body(Group<T>(a, x, entry, a.indptr[row + 1]));
  }
}

template <class A>
CRGNN_INLINE Vec<A> roots(Vec<A> x) {
  for (int lane = 0; lane < kLanes<A>; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

template <class A>
void update(Csr matrix, Array x, Array rate, Array table, Array means, Array squares) {
  const Pattern a = checked_pattern(matrix);
  const int64_t width = x.cols;
  const A *values = matrix.values.as<A>(a.entries), step = *rate.as<A>(1);
  const Window<A> terms = x.window<A>(a.cols, width);
  const Window<A> state[] = {table.window<A>(a.rows, width), means.window<A>(a.rows, width),
                             squares.window<A>(a.rows, width)};
  Chunks(a.rows, width, a.indptr).run([&](int64_t, int64_t begin, int64_t end) {
    const Scratch<A> grad(width);
    for (int64_t row = begin, next; row < end; row = next) {
      for (next = row + 1; next < end && a.length(next) == 0;) ++next;
      if (a.length(row) == 0) continue;
      for_each_group(a, terms, row, [&](const auto& group) CRGNN_INLINE_LAMBDA {
        group.add_to(grad.data(), values, 0, width);
      });
      A* const own[] = {state[0].row(row), state[1].row(row), state[2].row(row)};
      const int64_t ahead = std::min(next, end - 1);
      const A* const upcoming[] = {state[0].row(ahead), state[1].row(ahead), state[2].row(ahead)};
      for_each_vector<A>(width, [&](auto at) CRGNN_INLINE_LAMBDA {
        for (const A* later : upcoming) at.prefetch(later);
        Vec<A> value = at.load(own[0]), mean = at.load(own[1]), square = at.load(own[2]);
        adam_step(at.load(grad.data()), step, roots<A>, value, mean, square);
        at.store(own[0], value), at.store(own[1], mean), at.store(own[2], square);
        at.store(grad.data(), Vec<A>{});
      });
    }
  });
}

}  // namespace

void gather_sums(Csr matrix, Array weights, Array x, int64_t split, Array out) {
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const Pattern a = checked_pattern(matrix);
    const int64_t width = x.cols;
    Array::require(0 <= split && split <= width);
    const A *before = matrix.values.as<A>(a.entries), *after = weights.as<A>(a.entries);
    const Window<T> table = x.window<T>(a.cols, width);
    A* outs = out.as<A>(a.rows * width);
    Chunks(a.rows, width, a.indptr).run([&](int64_t, int64_t begin, int64_t end) {
      const Scratch<A> sums(width);  // Unlike a row of the output, it is aligned.
      for (int64_t row = begin; row < end; ++row) {
        std::fill_n(sums.data(), width, 0);
        for_each_group(a, table, row, [&](const auto& group) CRGNN_INLINE_LAMBDA {
          group.add_to(sums.data(), before, 0, split);
          group.add_to(sums.data(), after, split, width);
        });
        copy_values(sums.data(), width, outs + row * width);
      }
    });
  });
}

void gather_dots(Csr matrix, Array left, Array x, Array out) {
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const Pattern a = checked_pattern(matrix);
    const Window<A> lefts = left.window<A>(a.rows, x.cols);
    const Window<T> table = x.window<T>(a.cols, x.cols);
    A* dots = out.as<A>(a.entries);
    Chunks(a.rows, x.cols, a.indptr).run([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const A* own = lefts.row(row);
        for_each_group(a, table, row, [&](const auto& group) CRGNN_INLINE_LAMBDA {
          Vec<A> sums[kGroup] = {};
          group.along(0, x.cols, [&](auto tile) CRGNN_INLINE_LAMBDA {
            for (int v = 0; v < tile.kCount; ++v) {
              const Vec<A> factor = tile.load(own, v);
              for (int i = 0; i < kGroup; ++i) sums[i] += factor * tile.load(group.rows[i], v);
            }
          });
          for (int i = 0; i < kGroup; ++i) {
            if (i < group.count) dots[group.first + i] = sum_lanes<A>(sums[i]);
          }
        });
      }
    });
  });
}

void sparse_adam(Csr a, Array x, Array rate, Array table, Array means, Array squares) {
  const auto run = x.dtype == DType::float64 ? update<double> : update<float>;
  run(a, x, rate, table, means, squares);
}

}  // namespace crgnn::CRGNN_ISA
