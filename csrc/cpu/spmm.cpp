#include <unistd.h>

#include "cpu/output.h"
#include "cpu/product.h"
#include "functions.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// A panel of source rows and a block of sums stay together in a core's second-level cache.
constexpr int64_t kPanelBytes = 256 << 10;
constexpr int64_t kBlockBytes = 256 << 10;
// With fewer entries of a row in each panel, reloading its sums costs more than the panels save.
constexpr int64_t kLeastEntriesPerPanel = 4;
// With fewer entries a row, or fewer slabs, copying them costs more than it saves.
constexpr int64_t kLeastEntriesForSlabs = 16, kLeastSlabs = 8;

int64_t second_level_bytes() {
  int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return std::max<int64_t>(bytes, 256 << 10);
}

// Applies the bias and the activation to a tile of finished sums, and stores it.
template <class T>
struct Epilogue {
  using A = Acc<T>;
  const A* bias;
  const A* slope;
  const int64_t* scatter;
  Output<T> out;
  Output<T> pre;

  template <class Tile>
  CRGNN_INLINE void operator()(Tile tile, int64_t row, Vec<A>* sums) const {
    constexpr int kCount = Tile::kCount;
    if (bias) {
      for (int v = 0; v < kCount; ++v) sums[v] += tile.load(bias, v);
    }
    if (pre) pre.write(tile, row, sums);
    if (slope) {
      for (int v = 0; v < kCount; ++v) sums[v] = prelu(sums[v], tile.load(slope, v));
    }
    out.write(tile, scatter ? scatter[row] : row, sums);
  }
};

// For graphs: each row is finished in registers.
template <class T>
void multiply_rows(const Product<T> product, const Epilogue<T> finish, int64_t begin, int64_t end) {
  using A = Acc<T>;
  for (int64_t row = begin; row < end; ++row) {
    for_each_tile<A>(product.width, [&](auto tile) CRGNN_INLINE_LAMBDA {
      Vec<A> sums[decltype(tile)::kCount] = {};
      product.add(tile, product.a.indptr[row], product.a.indptr[row + 1], sums);
      finish(tile, row, sums);
    });
  }
  finish_streaming();
}

// For feature matrices, whose rows share many columns: a block of rows uses up one cached panel of
// x before it moves to the next. Terms are added in the order of multiply_rows, to the same bits.
template <class T>
void multiply_panels(const Product<T> product, const Epilogue<T> finish, int64_t begin, int64_t end,
                     int64_t panel_rows) {
  using A = Acc<T>;
  const Pattern& a = product.a;
  const Scratch<A> block((end - begin) * product.width);
  const Scratch<int64_t> cursors(end - begin);
  std::copy(a.indptr + begin, a.indptr + end, cursors.data());
  for (int64_t panel = 0; panel < a.cols; panel += panel_rows) {
    const int64_t panel_end = panel + panel_rows;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = cursors[row - begin];
      int64_t last = first;
      while (last < a.indptr[row + 1] && a.indices[last] < panel_end) ++last;
      cursors[row - begin] = last;
      // Each row fetches its share of the next panel.
      const int64_t share = (panel_rows + end - begin - 1) / (end - begin);
      const int64_t ahead = panel_end + (row - begin) * share;
      const int64_t ahead_end = std::min({ahead + share, panel_end + panel_rows, a.cols});
      A* partial = block.data() + (row - begin) * product.width;
      for_each_tile<A>(product.width, [&](auto tile) CRGNN_INLINE_LAMBDA {
        for (int64_t column = ahead; column < ahead_end; ++column)
          tile.template prefetch</*Soon=*/false>(product.row(column));
        Vec<A> sums[decltype(tile)::kCount];
        for (int v = 0; v < tile.kCount; ++v) sums[v] = tile.load(partial, v);
        product.template add<false>(tile, first, last, sums);
        if (panel_end >= a.cols) return finish(tile, row, sums);
        for (int v = 0; v < tile.kCount; ++v) tile.store(partial, sums[v], v);
      });
    }
  }
  finish_streaming();
}

// For small, dense graphs: one cache line of every row of x, copied together, fits in a core's
// second-level cache, where x does not. Terms are again added in the order of multiply_rows.
template <class T>
void multiply_slab(const Product<T> product, const Epilogue<T> finish, int64_t first_column) {
  using A = Acc<T>;
  constexpr int kColumns = kCacheLine / sizeof(T), kAhead = 16;
  using Line = Tile<A, kColumns / kLanes<A>>;
  const Pattern& a = product.a;
  const Scratch<T> slab(a.cols * kColumns);
  for (int64_t column = 0; column < a.cols; ++column) {
    Line{first_column}.prefetch(product.row(std::min(column + kAhead, a.cols - 1)));
    std::copy_n(product.row(column) + first_column, kColumns, &slab[column * kColumns]);
  }
  const Product<T> narrow{a, product.values, slab.data(), nullptr, kColumns};
  for (int64_t row = 0; row < a.rows; ++row) {
    Vec<A> sums[Line::kCount] = {};
    narrow.template add<false>(Line{0}, a.indptr[row], a.indptr[row + 1], sums);
    finish(Line{first_column}, row, sums);
  }
  finish_streaming();
}

template <class T>
bool suits_slabs(const Product<T>& product) {
  static const int64_t cache = second_level_bytes();
  const Pattern& a = product.a;
  const int64_t row_bytes = product.width * sizeof(T);
  return row_bytes % kCacheLine == 0 &&
         row_bytes / kCacheLine >= std::max(kLeastSlabs, thread_count()) &&
         a.entries >= kLeastEntriesForSlabs * std::max(a.rows, a.cols) &&
         a.cols * kCacheLine <= cache * 3 / 4 && a.cols * row_bytes > 2 * cache;
}

template <class T>
void multiply(const Product<T>& product, const Epilogue<T>& finish) {
  const Pattern& a = product.a;
  if (a.rows == 0 || product.width == 0) return;
  const int64_t row_bytes = product.width * sizeof(Acc<T>);
  const int64_t panel_rows = std::max<int64_t>(1, kPanelBytes / row_bytes);
  const int64_t panels = (a.cols + panel_rows - 1) / panel_rows;
  if (panels <= 1 || a.entries < kLeastEntriesPerPanel * a.rows * panels) {
    if (suits_slabs(product)) {
      constexpr int64_t kColumns = kCacheLine / sizeof(T);
      return parallel_tasks(product.width / kColumns,
                            [&](int64_t slab) { multiply_slab(product, finish, slab * kColumns); });
    }
    Chunks(a.rows, product.width, a.indptr).run([&](int64_t, int64_t begin, int64_t end) {
      multiply_rows(product, finish, begin, end);
    });
    return;
  }
  // Every block reads all of x, so make them as large as the cache and the threads allow.
  const int64_t block_rows = std::max<int64_t>(1, kBlockBytes / row_bytes);
  const int64_t threads = thread_count();
  const int64_t blocks = (a.rows + block_rows * threads - 1) / (block_rows * threads) * threads;
  Chunks(a.rows, product.width, a.indptr, blocks).run([&](int64_t, int64_t begin, int64_t end) {
    multiply_panels(product, finish, begin, end, panel_rows);
  });
}

}  // namespace

void spmm(Csr a, Array x, Array gather, Array scatter, Array bias, Array slope, Array out,
          Array pre) {
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto product = Product<T>::checked(a, x, gather);
    const int64_t rows = product.a.rows, width = product.width;
    multiply(product, Epilogue<T>{bias.optional<Acc<T>>(width),
                                  slope.optional<Acc<T>>(width),
                                  checked_permutation(scatter, rows),
                                  {out.as<T>(rows * width), rows, width},
                                  {pre.optional<T>(rows * width), rows, width}});
  });
}

}  // namespace crgnn::CRGNN_ISA
