// Rows of a sparse product, one at a time, in a dense accumulator of each thread's own.
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/best.h"
#include "cpu/checks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// Tasks are small, since the work of a row is not known before it is done.
constexpr int64_t kMostRowsATask = 16, kLeastTasksAThread = 32, kPairsATask = 1024;
constexpr int kRowsAhead = 8, kPairsAhead = 4, kEntriesAhead = 64, kTogether = 4;
// A step of a search costs about as much as reading this many entries in order.
constexpr int64_t kSearchCost = 16;

// Some columns and their values.
template <class A>
struct Row {
  const int32_t* columns;
  const A* values;
  int64_t size;
};

template <class A>
struct Matrix : Pattern {
  const A* values;

  explicit Matrix(const Csr& a)
      : Pattern(a.present() ? checked_pattern(a) : Pattern{}),
        values(a.present() ? a.values.as<A>(entries) : nullptr) {
    Array::require(0 <= cols && cols <= std::numeric_limits<int32_t>::max());
  }

  Row<A> operator[](int64_t row) const {
    return {indices + indptr[row], values + indptr[row], length(row)};
  }

  CRGNN_INLINE void prefetch_whole(int64_t row) const {
    const int64_t first = indptr[row], count = std::min<int64_t>(length(row), 2 * kEntriesAhead);
    for (int at = 0; at < count; at += kCacheLine / sizeof(int32_t)) {
      __builtin_prefetch(indices + first + at);
      __builtin_prefetch(values + first + at);
    }
  }

  CRGNN_INLINE void prefetch(int64_t row) const {
    const int64_t first = indptr[row];
    for (int at = 0; at < kEntriesAhead; at += kCacheLine / sizeof(int32_t)) {
      __builtin_prefetch(indices + first + at);
      __builtin_prefetch(values + first + at);
    }
  }
};

// Adds row · matrix to the sums, and calls note(column) for every term. A function of its own has
// the registers to itself.
template <class A, class Note>
__attribute__((noinline)) Note add_terms(const Row<A> row, const Matrix<A>& given, A* sums,
                                         Note note) {
  const Matrix<A> matrix = given;
  for (int64_t i = 0; i < row.size; ++i) {
    matrix.prefetch(row.columns[std::min(i + kRowsAhead, row.size - 1)]);
    const A factor = row.values[i];
    const Row<A> other = matrix[row.columns[i]];
    // A row's columns differ, so several sums can be read before any is written. An entry that is
    // taken twice then still counts once, which spares the last few a loop of their own.
    const auto add = [&](const auto& entry) CRGNN_INLINE_LAMBDA {
      uint64_t at[kTogether];
      A totals[kTogether];
      for (int j = 0; j < kTogether; ++j) at[j] = static_cast<uint32_t>(other.columns[entry(j)]);
      for (int j = 0; j < kTogether; ++j) totals[j] = sums[at[j]] + factor * other.values[entry(j)];
      for (int j = 0; j < kTogether; ++j) sums[at[j]] = totals[j];
      for (int j = 0; j < kTogether; ++j) note(at[j]);
    };
    if (other.size == 0) continue;
    int64_t first = 0;
    for (; first + kTogether < other.size; first += kTogether)
      add([=](int j) { return first + j; });
    add([=](int j) { return std::min(first + j, other.size - 1); });
  }
  return note;
}

template <class A>
int64_t count_terms(Row<A> row, const Matrix<A>& matrix) {
  int64_t terms = 0;
  for (int64_t i = 0; i < row.size; ++i) terms += matrix.length(row.columns[i]);
  return terms;
}

// Sets the mark of each run of Step columns that a term reaches.
template <int Step>
struct Marker {
  int8_t* marks;
  CRGNN_INLINE void operator()(uint64_t column) const { marks[column / Step] = Marks::kSet; }
};

// Lists each column when a term first reaches it.
struct Lister {
  int8_t* marks;
  int32_t* next;

  CRGNN_INLINE void operator()(uint64_t column) {
    const bool known = std::exchange(marks[column], Marks::kSet);
    *next = column;
    next += !known;
  }
};

// A sum for every column. All are zero between rows.
template <class A>
class Accumulator {
 public:
  explicit Accumulator(uint32_t cols) : sums(int64_t{cols} + kLanes<A>), marks_(cols) {}

  const int32_t* reached() const { return marks_.list(); }

  // Adds row · matrix, which has so many terms, and returns how many columns they reach.
  int64_t add(Row<A> row, const Matrix<A>& matrix, int64_t terms) const {
    int8_t* const marks = marks_.bytes();
    int32_t* const list = marks_.list();
    if (terms > marks_.size() / kMarksATerm) {
      add_terms(row, matrix, sums.data(), Marker<1>{marks});
      return marks_.take();
    }
    const int64_t count = add_terms(row, matrix, sums.data(), Lister{marks, list}).next - list;
    for (int64_t i = 0; i < count; ++i) marks[list[i]] = 0;
    return count;
  }

  const Scratch<A> sums;

 private:
  // A scan of this many marks costs about as much as listing one term.
  static constexpr int64_t kMarksATerm = 16;
  Marks marks_;
};

// The rows of left · middle, or of left where middle is absent. Those of a product may be in any
// order, and each lasts until the next is asked for.
template <class A>
class LeftRows {
 public:
  LeftRows(const Matrix<A>& left, const Matrix<A>& middle)
      : left_(left), middle_(middle), sums_(middle.cols), values_(middle.cols) {}

  bool ascending() const { return !middle_.indptr; }

  Row<A> operator[](int64_t row) {
    if (!middle_.indptr) return left_[row];
    const int64_t count = sums_.add(left_[row], middle_, count_terms(left_[row], middle_));
    const int32_t* const columns = sums_.reached();
    A *const sums = sums_.sums.data(), *const values = values_.data();
    for (int64_t i = 0; i < count; ++i) values[i] = std::exchange(sums[columns[i]], 0);
    return {columns, values, count};
  }

 private:
  const Matrix<A>&left_, &middle_;
  Accumulator<A> sums_;
  Scratch<A> values_;
};

// The number of columns of left · middle.
int64_t inner_size(const Pattern& left, const Pattern& middle) {
  Array::require(!middle.indptr || middle.rows == left.cols);
  return middle.indptr ? middle.cols : left.cols;
}

template <class A>
class RowChooser {
 public:
  RowChooser(const Matrix<A>& right, int64_t k)
      : right_(right),
        k_(k),
        sums_(right.cols),
        best_(k, right.cols),
        vectors_(right.cols / kLanes<A> + 1) {}

  void choose(Row<A> row, Row<A> excluded, int64_t* columns, A* values) {
    const int64_t terms = count_terms(row, right_);
    const bool few = terms < std::max(4 * k_, vectors_.size() / Marks::kAWord);
    if (few || !choose_among_positive(row, excluded, terms)) {
      choose_among_reached(row, excluded, terms);
    }
    best_.finish(columns, values);
  }

 private:
  // With more terms than this for each vector of sums, nearly all are reached.
  static constexpr int64_t kTermsAVector = 4;

  void set_sums(Row<A> columns, A value) const {
    for (int64_t i = 0; i < columns.size; ++i) sums_.sums[columns.columns[i]] = value;
  }

  void choose_among_reached(Row<A> row, Row<A> excluded, int64_t terms) {
    const int64_t count = sums_.add(row, right_, terms);
    set_sums(excluded, kNoScore<A>);
    best_.restart();
    best_.take_listed(sums_.sums.data(), sums_.reached(), count);
    set_sums(excluded, 0);
  }

  // Reading the sums by whole vectors costs less than listing each column that is reached. It
  // cannot tell a sum of zero from none, so it fails unless k sums are positive.
  bool choose_among_positive(Row<A> row, Row<A> excluded, int64_t terms) {
    A* const sums = sums_.sums.data();
    const bool all = terms > kTermsAVector * vectors_.size();
    if (all) {
      add_terms(row, right_, sums, [](uint64_t) {});
    } else {
      add_terms(row, right_, sums, Marker<kLanes<A>>{vectors_.bytes()});
    }
    set_sums(excluded, 0);
    best_.restart(0);
    best_.take_vectors(sums, all ? nullptr : vectors_.list(),
                       all ? vectors_.size() : vectors_.take());
    return best_.size() >= k_;
  }

  const Matrix<A>& right_;
  int64_t k_;
  Accumulator<A> sums_;
  Best<A> best_;
  Marks vectors_;  // Of the sums.
};

template <class A>
void choose_in_rows(Csr first, Csr second, Csr third, Csr exclude, Array columns, Array values) {
  const Matrix<A> left(first), middle(second), right(third);
  const int64_t rows = left.rows, k = columns.cols;
  Array::require(inner_size(left, middle) == right.rows && k > 0);
  const Pattern known = optional_pattern(exclude, rows, right.cols);
  int64_t* chosen = columns.as<int64_t>(rows * k);
  A* scores = values.as<A>(rows * k);

  const int64_t step =
      std::clamp<int64_t>(rows / (kLeastTasksAThread * thread_count()), 1, kMostRowsATask);
  parallel_workers((rows + step - 1) / step, [&] {
    return [&, left_rows = LeftRows<A>(left, middle),
            chooser = RowChooser<A>(right, k)](int64_t task) mutable {
      for (int64_t row = task * step; row < std::min(rows, (task + 1) * step); ++row) {
        Row<A> excluded{};
        if (known.indptr) excluded = {known.indices + known.indptr[row], {}, known.length(row)};
        chooser.choose(left_rows[row], excluded, chosen + row * k, scores + row * k);
      }
    };
  });
}

// Intersects one row with many. The shorter side of a pair decides its cost.
template <class A>
class Overlaps {
 public:
  Overlaps(int64_t cols, const A* weights, int64_t width)
      : weights_(weights), width_(width), places_(cols) {}

  // `partners` is the total length of the rows that it will meet. Spreading a hub over the columns
  // does not pay for a few short ones, and weighing it beforehand only pays for long ones.
  void start(Row<A> row, bool ascending, int64_t partners) {
    own_ = row;
    spread_ = !ascending || row.size <= kSearchCost * partners;
    weighed_ = row.size <= partners && width_ <= kWidest;
    for (int64_t i = 0; spread_ && i < row.size; ++i) places_[row.columns[i]] = i + 1;
    if (!weighed_) return;
    terms_.assign(kWidest * (row.size + 1), 0);
    for (int64_t i = 0; i < row.size; ++i) {
      for (int64_t m = 0; m < width_; ++m) {
        terms_[kWidest * (i + 1) + m] = row.values[i] * weights_[row.columns[i] * width_ + m];
      }
    }
  }

  void end() {
    if (!spread_) return;
    for (int64_t i = 0; i < own_.size; ++i) places_[own_.columns[i]] = 0;
  }

  void add(const Row<A> other, A* out) const {
    const Row<A> own = own_;
    const int32_t* places = places_.data();
    if (other.size > kSearchCost * own.size) {
      add_shared(own, other, out, [=](int32_t column) { return search(other, column); });
    } else if (!spread_) {
      add_shared(other, own, out, [=](int32_t column) { return search(own, column); });
    } else if (!weighed_ || !add_all(other, out)) {
      add_shared(other, own, out, [=](int32_t column) { return places[column]; });
    }
  }

 private:
  static constexpr int kWidest = 4;

  // One more than the column's place in the row, or 0.
  static int32_t search(Row<A> row, int32_t column) {
    const int64_t at = count_leading(row.size, [=](int64_t i) { return row.columns[i] <= column; });
    return at > 0 && row.columns[at - 1] == column ? at : 0;
  }

  // A column that is not shared adds zero, which costs less than a mispredicted branch. That fails
  // for an infinite value, so a NaN is left to add_shared.
  CRGNN_INLINE bool add_all(Row<A> other, A* out) const {
    typedef A Terms
        __attribute__((vector_size(kWidest * sizeof(A)), aligned(sizeof(A)), may_alias));
    const Terms* const terms = reinterpret_cast<const Terms*>(terms_.data());
    const int32_t* const places = places_.data();
    Terms sums[kTogether] = {};
    int64_t i = 0;
    for (; i + kTogether <= other.size; i += kTogether) {
      for (int j = 0; j < kTogether; ++j) {
        sums[j] += other.values[i + j] * terms[places[other.columns[i + j]]];
      }
    }
    for (; i < other.size; ++i) sums[0] += other.values[i] * terms[places[other.columns[i]]];
    for (int j = 1; j < kTogether; ++j) sums[0] += sums[j];
    const Terms total = sums[0];
    if (std::isnan(total[0] + total[1] + total[2] + total[3])) return false;
    for (int m = 0; m < kWidest; ++m) {
      if (m < width_) out[m] = total[m];
    }
    return true;
  }

  template <class Find>
  CRGNN_INLINE void add_shared(Row<A> walked, Row<A> other, A* out, const Find& find) const {
    for (int64_t i = 0; i < walked.size; ++i) {
      if (const int32_t place = find(walked.columns[i])) {
        const A product = walked.values[i] * other.values[place - 1];
        const A* const weights = weights_ + walked.columns[i] * width_;
        for (int64_t m = 0; m < width_; ++m) out[m] += product * weights[m];
      }
    }
  }

  const A* weights_;
  int64_t width_;
  Scratch<int32_t> places_;  // As search() gives them, for the row that is spread.
  std::vector<A> terms_;     // For each such place, the value times each of its weights.
  Row<A> own_{};
  bool spread_ = false, weighed_ = false;
};

template <class A>
void overlap_pairs(Csr first, Csr second, Csr third, Array pairs, Array weights, Array out) {
  const Matrix<A> left(first), middle(second), right(third);
  const int64_t count = pairs.cols, width = weights.cols;
  Array::require(inner_size(left, middle) == right.cols);
  const int64_t *us = pairs.as<int64_t>(2 * count), *vs = us + count;
  check_range(us, count, left.rows, Mistake::pair);
  check_range(vs, count, right.rows, Mistake::pair);
  const A* factors = weights.as<A>(right.cols * width);
  A* sums = out.as<A>(count * width);

  parallel_workers((count + kPairsATask - 1) / kPairsATask, [&] {
    return [&, left_rows = LeftRows<A>(left, middle),
            overlaps = Overlaps<A>(right.cols, factors, width)](int64_t task) mutable {
      const int64_t begin = task * kPairsATask, end = std::min(count, begin + kPairsATask);
      std::fill(sums + begin * width, sums + end * width, 0);
      for (int64_t pair = begin; pair < end;) {
        int64_t stop = pair, partners = 0;
        for (; stop < end && us[stop] == us[pair]; ++stop) partners += right.length(vs[stop]);
        overlaps.start(left_rows[us[pair]], left_rows.ascending(), partners);
        for (; pair < stop; ++pair) {
          right.prefetch_whole(vs[std::min(pair + kPairsAhead, end - 1)]);
          overlaps.add(right[vs[pair]], sums + pair * width);
        }
        overlaps.end();
      }
    };
  });
}

}  // namespace

void sparse_product_topk(Csr left, Csr middle, Csr right, Csr exclude, Array columns,
                         Array values) {
  const auto choose =
      values.dtype == DType::float64 ? choose_in_rows<double> : choose_in_rows<float>;
  choose(left, middle, right, exclude, columns, values);
}

void pair_overlaps(Csr left, Csr middle, Csr right, Array pairs, Array weights, Array out) {
  const auto overlap = out.dtype == DType::float64 ? overlap_pairs<double> : overlap_pairs<float>;
  overlap(left, middle, right, pairs, weights, out);
}

}  // namespace crgnn::CRGNN_ISA
