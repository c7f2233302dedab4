// One row of a sparse product, in a hash table that belongs to a warp.
//
// The table is as large as the row's terms need, and lies in shared memory if they are few. A row
// that overflows the largest table is computed one range of columns after another, so a warp's
// memory does not grow with the matrix. Each sum is added in the order of its terms, and the
// columns are listed in the order in which they were reached, so no result depends on a key's slot.
#pragma once

#include "cuda/checks.cuh"
#include "cuda/groups.cuh"

namespace crgnn::cuda {

template <class A>
struct Matrix : Pattern {
  const A* values;

  Matrix(const Context& context, const Csr& a)
      : Pattern(a.present() ? pattern_of(context, a) : Pattern{}),
        values(a.present() ? a.values.as<A>(entries) : nullptr) {
    Array::require(0 <= cols && cols <= std::numeric_limits<int32_t>::max());
  }
};

// A run of entries in one row of a matrix.
template <class A>
struct Row {
  const Matrix<A>& matrix;
  int64_t first;
  int32_t size;

  __device__ static Row of(const Matrix<A>& matrix, int64_t row) {
    const Span span = matrix.entries_of(row);
    return {matrix, span.begin, int32_t(std::min(span.end - span.begin, matrix.cols))};
  }

  __device__ int32_t column(int64_t i) const { return matrix.column(first + i); }
  __device__ A value(int64_t i) const { return matrix.values[first + i]; }

  __device__ int32_t count_below(int32_t limit) const {
    const int32_t* columns = matrix.indices + first;
    return count_leading(size, [=](int64_t i) { return columns[i] < limit; });
  }

  // The entries in the columns from `begin` up to `end`.
  __device__ Row within(int32_t begin, int32_t end) const {
    const int32_t from = begin > 0 ? count_below(begin) : 0;
    const int32_t to = end < matrix.cols ? count_below(end) : size;
    return {matrix, first + from, std::max(to - from, 0)};
  }

  // Null if the row lacks the column.
  __device__ const A* find(int32_t wanted) const {
    const int32_t at = count_below(wanted);
    return at < size && matrix.indices[first + at] == wanted ? matrix.values + first + at : nullptr;
  }

  // Calls visit(real, column, value) on every lane, with an entry for each lane that is `real`.
  template <class Visit>
  __device__ void for_each_entry(int lane, const Visit& visit) const {
#pragma unroll 1  // It would take registers, and so warps.
    for (uint32_t i = lane; i - lane < uint32_t(size); i += kWarp) {
      const bool real = i < uint32_t(size);
      const A own = real ? value(i) : 0;  // Before the column's check, which waits for its load.
      visit(real, real ? column(i) : 0, own);
    }
  }
};

// The tables of a block take 20 KB in float32, so three blocks fit a multiprocessor of sm_75.
inline constexpr int kSharedSlots = 2048 / (kBlock / kWarp);
// A table counts as full at three quarters. It must then still have room for one key a lane.
inline constexpr int kFewestSlots = 4 * kWarp, kMostSlots = 1 << 16;
static_assert(kSharedSlots >= kFewestSlots);

// Memory for the table of each warp, side by side.
template <class A>
struct Tables {
  static constexpr int64_t kBytesASlot = sizeof(int32_t) + sizeof(A) + sizeof(uint16_t);
  int32_t* keys;  // A column + 1, or 0 in a free slot.
  A* sums;
  uint16_t* order;  // The slots that are taken.
  int32_t slots;    // A power of two, or 0 for no table.

  static int32_t slots_for(int64_t cols) {
    int32_t slots = kFewestSlots;
    while (slots < cols && 2 * slots <= std::min<int64_t>(tuning::most_table_slots, kMostSlots)) {
      slots *= 2;
    }
    return slots;
  }

  static Tables allocate(const Context& context, int64_t warps, int64_t cols) {
    const int32_t slots = slots_for(cols);
    return {zeroed_scratch<int32_t>(context, warps * slots), context.scratch<A>(warps * slots),
            context.scratch<uint16_t>(warps * slots), slots};
  }

  __device__ Tables of(int64_t warp) const {
    return {keys + warp * slots, sums + warp * slots, order + warp * slots, slots};
  }

  // This warp's empty table in shared memory. Every lane must call it.
  __device__ static Tables shared(int lane) {
    constexpr int kSlots = kSharedSlots * (kBlock / kWarp);
    __shared__ int32_t all_keys[kSlots];
    __shared__ A all_sums[kSlots];
    __shared__ uint16_t all_orders[kSlots];
    const Tables own = Tables{all_keys, all_sums, all_orders, kSharedSlots}.of(threadIdx.x / kWarp);
    for (int slot = lane; slot < kSharedSlots; slot += kWarp) own.keys[slot] = 0;
    __syncwarp();
    return own;
  }
};

// source · matrix, where the source is a Row or another Accumulator. Every lane must make it, call
// each method but find(), and end with clear().
template <class A, class Source>
class Accumulator {
 public:
  // Both tables must be empty. It takes the small one if that is enough.
  __device__ Accumulator(Source& source, const Matrix<A>& matrix, const Tables<A>& small,
                         const Tables<A>& large, int lane)
      : source_(source), matrix_(matrix), lane_(lane) {
    int64_t terms = 0;
    source.for_each_entry(lane, [&](bool real, int32_t row, A) {
      if (real) terms += Row<A>::of(matrix, row).size;
    });
    terms = Group{lane, kWarp, true}.sum(terms);
    const bool few = small.slots > 0 && (terms <= room(small.slots) || matrix.cols <= small.slots);
    table_ = few ? small : large;
    while (table_.slots > kFewestSlots && table_.slots >= 4 * terms) table_.slots /= 2;
    const bool fits = terms <= room(table_.slots);
    const int64_t width = fits ? matrix.cols : matrix.cols * (table_.slots / 2) / terms;
    width_ = std::max<int64_t>(width, table_.slots);
  }

  // Calls visit() with each range of columns in the table, from the lowest up. A row that takes one
  // range is computed only once, however often this is called.
  template <class Visit>
  __device__ void for_each_range(const Visit& visit) {
    for (int32_t from = 0; from < matrix_.cols; from = end_) {
      if (from != begin_ || from == end_) fill(from);
      visit();
    }
  }

  __device__ int32_t begin() const { return begin_; }
  __device__ int32_t end() const { return end_; }

  // As Row::for_each_entry, over the present range.
  template <class Visit>
  __device__ void for_each_in_range(const Visit& visit) const {
#pragma unroll 1
    for (int32_t i = lane_; i - lane_ < size_; i += kWarp) {
      const bool real = i < size_;
      const int slot = real ? table_.order[i] : 0;
      visit(real, real ? table_.keys[slot] - 1 : 0, real ? table_.sums[slot] : 0);
    }
  }

  template <class Visit>
  __device__ void for_each_entry(int, const Visit& visit) {
    for_each_range([&] { for_each_in_range(visit); });
  }

  // Null if the column is outside the present range, or no term has reached it.
  __device__ A* find(int32_t column) const {
    if (column < begin_ || column >= end_) return nullptr;
    for (int slot = home(column); table_.keys[slot] != 0; slot = (slot + 1) & (table_.slots - 1)) {
      if (table_.keys[slot] == column + 1) return table_.sums + slot;
      if (!hashed()) break;
    }
    return nullptr;
  }

  __device__ void clear() {
    __syncwarp();
#pragma unroll 1
    for (int32_t i = lane_; i < size_; i += kWarp) table_.keys[table_.order[i]] = 0;
    size_ = 0;
    __syncwarp();
  }

 private:
  __device__ static int32_t room(int32_t slots) { return slots - slots / 4; }

  // A range that is no wider than the table has a slot for each column, and cannot overflow.
  __device__ bool hashed() const { return end_ - begin_ > table_.slots; }
  __device__ bool overflows() const { return hashed() && size_ > room(table_.slots); }

  __device__ int home(int32_t column) const {
    const uint32_t mixed = uint32_t(column) * 0x9e3779b9u;  // 2^32 over the golden ratio
    return hashed() ? (mixed >> 16) * table_.slots >> 16 : column - begin_;
  }

  // The width of the ranges follows the density of the columns.
  __device__ void fill(int32_t from) {
    do {
      clear();
      begin_ = from;
      end_ = std::min<int64_t>(int64_t{from} + width_, matrix_.cols);
      source_.for_each_entry(lane_, [&](bool real, int32_t row, A factor) {
        if (!overflows()) add_rows(real, row, factor);
      });
      if (overflows()) width_ = std::max((end_ - begin_) / 2, table_.slots);
    } while (overflows());
    if (size_ < table_.slots / 4) width_ = std::min<int64_t>(int64_t{width_} * 2, matrix_.cols);
  }

  // Each lane brings a row of the matrix. Their terms are laid end to end and dealt out to the
  // lanes, so short rows keep them all busy.
  __device__ void add_rows(bool real, int32_t row, A factor) {
    const Row<A> own = real ? Row<A>::of(matrix_, row).within(begin_, end_) : Row<A>{matrix_, 0, 0};
    const int32_t count = std::min(own.size, table_.slots);  // Any more would overflow it anyway.
    int32_t end = count;
    for (int step = 1; step < kWarp; step *= 2) {
      const int32_t earlier = __shfl_sync(kWholeWarp, end, std::max(lane_ - step, 0));
      if (lane_ >= step) end += earlier;
    }
    const int64_t offset = own.first - (end - count);
    const int32_t total = __shfl_sync(kWholeWarp, end, kWarp - 1);
    for (int32_t term = lane_; term - lane_ < total && !overflows(); term += kWarp) {
      int owner = 0;
      for (int step = kWarp / 2; step > 0; step /= 2) {
        if (__shfl_sync(kWholeWarp, end, owner + step - 1) <= term) owner += step;
      }
      const int64_t entry = __shfl_sync(kWholeWarp, offset, owner) + term;
      const A scale = __shfl_sync(kWholeWarp, factor, owner);
      const A value = term < total ? matrix_.values[entry] : 0;
      const int32_t column = term < total ? matrix_.column(entry) : -1;
      add(column, scale * value);
    }
  }

  // A term from each lane. The first lane with a column adds the terms of all that have it.
  __device__ void add(int32_t column, A term) {
    const unsigned earlier = (1u << lane_) - 1, peers = __match_any_sync(kWholeWarp, column);
    const bool leads = begin_ <= column && column < end_ && !(peers & earlier);
    int slot = 0;
    int32_t found = -1;
    if (leads) {
      for (slot = home(column);; slot = (slot + 1) & (table_.slots - 1)) {
        found = atomicCAS(table_.keys + slot, 0, column + 1);
        if (found == 0 || found == column + 1) break;
      }
    }
    A sum = (found > 0 ? table_.sums[slot] : 0) + term;
    for (unsigned rest = leads ? peers & (peers - 1) : 0; __any_sync(kWholeWarp, rest != 0);
         rest &= rest - 1) {
      const A next = __shfl_sync(kWholeWarp, term, rest ? __ffs(rest) - 1 : lane_);
      if (rest) sum += next;
    }
    if (leads) table_.sums[slot] = sum;
    const unsigned fresh = __ballot_sync(kWholeWarp, found == 0);
    if (found == 0) table_.order[size_ + __popc(fresh & earlier)] = slot;
    size_ += __popc(fresh);
    __syncwarp();
  }

  Source& source_;
  const Matrix<A>& matrix_;
  int lane_;
  Tables<A> table_;
  int32_t width_, begin_ = 0, end_ = 0, size_ = 0;
};

}  // namespace crgnn::cuda
