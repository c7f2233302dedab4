#include "cpu/caches.h"
#include "cpu/output.h"
#include "cpu/product.h"
#include "functions.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// A panel of x stays in a core's first-level cache, and a block of sums in its second.
constexpr int64_t kBlockBytes = 384 << 10;
// With fewer entries of a row in each panel, reloading its sums costs more than the panels save.
constexpr int64_t kLeastEntriesPerPanel = 4, kCursorsAhead = 4;

// Applies the bias and the activation to a tile of finished sums, and stores it.
template <class T>
struct Epilogue {
  using A = Acc<T>;
  Window<T> addend;
  const A* bias;
  const A* slope;
  const int64_t* scatter;
  Output<T> out;
  Output<T> pre;

  template <class Tile>
  CRGNN_INLINE void operator()(Tile tile, int64_t row, Vec<A>* sums) const {
    constexpr int kCount = Tile::kCount;
    if (addend.data) {
      for (int v = 0; v < kCount; ++v) sums[v] += tile.load(addend.row(row), v);
    }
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
template <class T, class Tile>
__attribute__((noinline)) void multiply_rows(Product<T> product, const Epilogue<T>& finish,
                                             Tile tile, int64_t begin, int64_t end) {
  product.x.data += tile.begin;  // Once, instead of for every entry.
  for (int64_t row = begin; row < end; ++row) {
    Vec<T> sums[Tile::kCount] = {};
    product.add(Tile{0, tile.lanes}, product.a.indptr[row], product.a.indptr[row + 1], sums);
    finish(tile, row, sums);
  }
}

// The columns from `first` on of a block of rows, and the rows of x that they pick, a tile wide.
template <class A>
struct Panel {
  const A* x;
  uint32_t first, count;
  const int32_t* indices;
  const A* values;
};

// Moves each row's cursor through the panel. Inlined, its counters would lose their registers.
template <int Count, class A>
__attribute__((noinline)) void add_panel(const Panel<A> panel, int64_t rows, int64_t* cursors,
                                         const int64_t* ends, A* block) {
  constexpr Tile<A, Count> kTile{0};
  constexpr int kColumns = Count * kLanes<A>;
  for (int64_t row = 0; row < rows; ++row, block += kColumns) {
    for (int64_t offset : {0, 16}) {
      __builtin_prefetch(panel.indices + cursors[row + kCursorsAhead] + offset);
      __builtin_prefetch(panel.values + cursors[row + kCursorsAhead] + offset);
    }
    Vec<A> sums[Count];
    for (int v = 0; v < Count; ++v) sums[v] = kTile.load(block, v);
    int64_t entry = cursors[row];
    for (const int64_t end = ends[row]; entry < end; ++entry) {
      const uint32_t at = panel.indices[entry] - panel.first;
      if (at >= panel.count) break;
      const A* source = panel.x + at * kColumns;
      for (int v = 0; v < Count; ++v) sums[v] += panel.values[entry] * kTile.load(source, v);
    }
    cursors[row] = entry;
    for (int v = 0; v < Count; ++v) kTile.store(block, sums[v], v);
  }
}

// For feature matrices, whose rows share many columns: a block of rows uses up one cached panel of
// x before it moves to the next. Terms are added in the order of multiply_rows, to the same bits.
template <class T, class Tile>
void multiply_panels(const Product<T> product, const Epilogue<T> finish, Tile tile, int64_t begin,
                     int64_t end, int64_t panel_rows) {
  using A = Acc<T>;
  constexpr int kCount = Tile::kCount, kColumns = kCount * kLanes<A>, kGroup = 32;
  const Pattern& a = product.a;
  const int64_t rows = end - begin, *ends = a.indptr + begin + 1;
  const Scratch<A> block(rows * kColumns), copy(panel_rows * kColumns);
  const Scratch<int64_t> cursors(rows + kCursorsAhead);
  std::copy_n(a.indptr + begin, rows, cursors.data());
  for (int64_t first = 0; first < a.cols; first += panel_rows) {
    const uint32_t count = std::min(panel_rows, a.cols - first);
    for (int64_t at = 0; at < count; ++at) {
      for (int v = 0; v < kCount; ++v) {
        store(&copy[at * kColumns + v * kLanes<A>], tile.load(product.row(first + at), v));
      }
    }
    const Panel<A> panel{copy.data(), uint32_t(first), count, a.indices, product.values};
    int64_t ahead = first + count;
    for (int64_t row = 0; row < rows; row += kGroup) {
      // Each group of rows fetches its share of the next panel.
      const int64_t due = first + count + std::min(row + kGroup, rows) * panel_rows / rows;
      for (; ahead < std::min(due, a.cols); ++ahead) {
        tile.template prefetch</*Soon=*/false>(product.row(ahead));
      }
      add_panel<kCount>(panel, std::min<int64_t>(kGroup, rows - row), &cursors[row], ends + row,
                        &block[row * kColumns]);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    Vec<A> sums[kCount];
    for (int v = 0; v < kCount; ++v) sums[v] = load(&block[row * kColumns + v * kLanes<A>]);
    product.template add<false>(tile, cursors[row], ends[row], sums);  // Any that are out of order.
    finish(tile, begin + row, sums);
  }
  finish_streaming();
}

// A slab is one or two cache lines of every row of x. Copied together they fit in a cache where x
// does not, and no two threads read the same values. Terms are again added in the same order.
template <int Lines, class T>
void multiply_slab(const Product<T> product, const Epilogue<T> finish, int64_t first_column) {
  using A = Acc<T>;
  constexpr int kColumns = Lines * kCacheLine / sizeof(T), kAhead = 24;
  using Slab = Tile<A, kColumns / kLanes<A>>;
  const Pattern& a = product.a;
  T* slab = thread_memory<T>(a.cols * kColumns);
  for (int64_t column = 0; column < a.cols; ++column) {
    Slab{first_column}.prefetch(product.row(std::min(column + kAhead, a.cols - 1)));
    const T* source = product.row(column) + first_column;
    for (int at = 0; at < kColumns; at += kVectorBytes / sizeof(T)) {
      std::memcpy(slab + column * kColumns + at, source + at, kVectorBytes);
    }
  }
  const Product<T> narrow{a, product.values, {slab, kColumns}, nullptr, kColumns};
  for (int64_t row = 0; row < a.rows; ++row) {
    Vec<A> sums[Slab::kCount] = {};
    narrow.template add</*Prefetch=*/(Lines > 1)>(Slab{0}, a.indptr[row], a.indptr[row + 1], sums);
    finish(Slab{first_column}, row, sums);
  }
  finish_streaming();
}

// The lines of a slab: one if that fits in the second-level cache, or two in the third. None if the
// rows are read too seldom to pay for the copy, or if threads would be left idle.
template <class T>
int slab_lines(const Product<T>& product) {
  const Caches& cache = caches();
  const Pattern& a = product.a;
  const int64_t row_bytes = product.width * sizeof(T), threads = thread_count();
  const int64_t reads = a.entries / std::max(a.rows, a.cols), bytes = a.cols * row_bytes;
  const auto fits = [&](int64_t lines, int64_t room) {
    const int64_t slabs = row_bytes / (lines * kCacheLine), turns = (slabs + threads - 1) / threads;
    return row_bytes % (lines * kCacheLine) == 0 && slabs > 1 && 5 * slabs >= 4 * turns * threads &&
           a.cols * lines * kCacheLine <= room * 3 / 4;
  };
  if (bytes <= 2 * cache.second) return 0;
  if (reads >= 16 && row_bytes >= 8 * kCacheLine && fits(1, cache.second)) return 1;
  const int64_t share = cache.third_for_each_of(threads);
  const bool pays = bytes > share ? reads >= 4 : reads >= 16 && bytes > 8 * cache.second;
  return pays && fits(2, share) ? 2 : 0;
}

template <class T>
void multiply(const Product<T>& product, const Epilogue<T>& finish) {
  using A = Acc<T>;
  constexpr int64_t kTileBytes = kTileVectors * kVectorBytes, kTileColumns = kTileBytes / sizeof(A);
  const int64_t panel_rows = caches().first * 2 / 3 / kTileBytes;
  const Pattern& a = product.a;
  if (a.rows == 0 || product.width == 0) return;
  const int64_t panels = (a.cols + panel_rows - 1) / panel_rows;
  if (panels > 1 && a.entries >= kLeastEntriesPerPanel * a.rows * panels) {
    // Every block reads all of x, so make them as large as the cache and the threads allow.
    const int64_t tiles = (product.width + kTileColumns - 1) / kTileColumns,
                  threads = thread_count();
    int64_t blocks = 1 + a.rows * kTileBytes / kBlockBytes;
    while (blocks * tiles % threads && blocks * tiles < 4 * threads) ++blocks;
    const Chunks chunks(a.rows, product.width, a.indptr, blocks);
    parallel_tasks(chunks.count() * tiles, [&](int64_t task) {
      const int64_t begin = chunks.cut(task / tiles), end = chunks.cut(task / tiles + 1);
      const int64_t first = task % tiles * kTileColumns;
      const auto run = [&](auto tile) {
        multiply_panels(product, finish, tile, begin, end, panel_rows);
      };
      if (begin < end) for_each_tile<A>(std::min(product.width, first + kTileColumns), run, first);
    });
  } else if (const int lines = slab_lines(product)) {
    const int64_t columns = lines * kCacheLine / sizeof(T);
    const auto run = lines == 1 ? multiply_slab<1, T> : multiply_slab<2, T>;
    parallel_tasks(product.width / columns,
                   [&](int64_t slab) { run(product, finish, slab * columns); });
  } else {
    Chunks(a.rows, product.width, a.indptr).run([&](int64_t, int64_t begin, int64_t end) {
      for_each_tile<A>(product.width,
                       [&](auto tile) { multiply_rows(product, finish, tile, begin, end); });
      finish_streaming();
    });
  }
}

}  // namespace

void spmm(Csr a, Array x, Array gather, Array scatter, Array addend, Array bias, Array slope,
          Array out, Array pre) {
  with_storage_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto product = Product<T>::checked(a, x, gather);
    const int64_t rows = product.a.rows, width = product.width;
    multiply(product, Epilogue<T>{addend.optional_window<T>(rows, width),
                                  bias.optional<Acc<T>>(width),
                                  slope.optional<Acc<T>>(width),
                                  checked_permutation(scatter, rows),
                                  {out.window<T>(rows, width), rows, width},
                                  {pre.optional_window<T>(rows, width), rows, width}});
  });
}

}  // namespace crgnn::CRGNN_ISA
