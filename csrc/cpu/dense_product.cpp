// Dense products in float32, of operands that may be stored in 16 bits.
#include "cpu/caches.h"
#include "cpu/chunks.h"
#include "cpu/patches.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

constexpr int kRows = Patch<float>::kRows, kColumns = Patch<float>::kColumns;
// This many rows of b are copied together. They stay in the second-level cache, and the strip of a
// that meets them in the first.
constexpr int64_t kDepth = 256;
constexpr int kStripStep = 8;  // Of a transposed strip: kRows, rounded up to a vector's load.
// A task copies b once for all its patches.
constexpr int64_t kFewestPatches = 8, kMostPatches = 256, kTasksAThread = 4;
// A small result of long sums has too few patches for the threads, so the sums are cut into pieces.
constexpr int64_t kLeastPiece = 4096, kMostPieces = 16, kMostValuesInPieces = 1 << 21;

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  Range part(int64_t first, int64_t most) const { return {first, std::min(first + most, end)}; }
};

int64_t parts_of(int64_t size, int64_t part) { return (size + part - 1) / part; }

// Calls body with the matrix as a window of its own type.
template <class Body>
void with_window(const Array& x, const Body& body) {
  if (x.dtype == DType::float16) return body(x.window<Half>(x.rows, x.cols));
  if (x.dtype == DType::bfloat16) return body(x.window<BFloat16>(x.rows, x.cols));
  body(x.window<float>(x.rows, x.cols));
}

// Copies a block of x as panels of Width columns, one after another.
template <int Width>
void copy_panels(const Array& x, Range rows, Range columns, float* panels) {
  const int64_t whole = columns.size() / Width * Width, height = rows.size();
  with_window(x, [=](auto window) {
    for (int64_t row = 0; row < height; ++row) {
      const auto* source = window.row(rows.begin + row) + columns.begin;
      float* target = panels + row * Width;
      // The hardware does not foresee a walk down a column, nor the next one beside it.
      __builtin_prefetch(source + 32, /*write=*/0, /*locality=*/2);
      for (int64_t at = 0; at < whole; at += Width) {
        copy_values(source + at, Width, target + at * height);
      }
      copy_values(source + whole, columns.size() - whole, target + whole * height);
    }
  });
}

void prefetch_row(const Array& x, int64_t row, Range columns) {
  with_window(x, [=](auto window) {
    for (int64_t at = columns.begin; at < columns.end; at += kCacheLine / sizeof *window.data) {
      __builtin_prefetch(window.row(row) + at, /*write=*/0, /*locality=*/2);
    }
  });
}

template <bool Transposed>
__attribute__((noinline)) void add_patch(const float* strip, const float* panel, int64_t depth,
                                         bool accumulate, Window<float> out, int rows,
                                         int columns) {
  const float* lefts[kRows];
  for (int row = 0; row < kRows; ++row) lefts[row] = strip + row * (Transposed ? 1 : kDepth);
  for (int row = 0; row < rows; ++row)
    Tile<float, Patch<float>::kVectors>{0}.prefetch(out.row(row));
  Patch<float> patch;
  patch.add(lefts, Transposed ? kStripStep : 1, panel, kColumns, depth);
  patch.for_each([=](int row, int v, Vec<float> sum) CRGNN_INLINE_LAMBDA {
    const int left = row < rows ? columns - v * kLanes<float> : 0;
    float* target = out.row(row) + v * kLanes<float>;
    if (left >= kLanes<float>) {
      store(target, accumulate ? sum + load(target) : sum);
    } else if (left > 0) {
      store_first(target, accumulate ? sum + load_first(target, left) : sum, left);
    }
  });
}

struct Factors {
  Array a, b;
  bool transposed;
  bool symmetric;  // Then the patches below the diagonal are left out.

  // Writes or adds these terms to these rows and columns of out.
  void multiply(Range rows, Range columns, Range terms, bool accumulate, Window<float> out) const {
    if (symmetric) rows.end = std::min(rows.end, columns.end);
    if (rows.size() <= 0) return;
    const int64_t across = parts_of(columns.size(), kColumns);
    float* panels = thread_memory<float>(kDepth * across * kColumns);
    alignas(kCacheLine) float strip[kDepth * kStripStep] = {};
    for (int64_t first = terms.begin; first < terms.end; first += kDepth, accumulate = true) {
      const Range depth = terms.part(first, kDepth);
      if (columns.size() % kColumns) {  // What an earlier call left might be slow to multiply.
        std::fill_n(panels + (across - 1) * kColumns * depth.size(), kColumns * depth.size(), 0);
      }
      copy_panels<kColumns>(b, depth, columns, panels);
      for (int64_t top = rows.begin; top < rows.end; top += kRows) {
        const Range own = rows.part(top, kRows), next = rows.part(own.end, kRows);
        if (transposed) {
          copy_panels<kStripStep>(a, depth, rows.part(top, kStripStep), strip);
        } else {
          copy_panels<kDepth>(a, own, depth, strip);
        }
        const int64_t skipped =
            symmetric ? std::max<int64_t>(top - columns.begin, 0) / kColumns : 0;
        for (int64_t panel = skipped, ahead = next.begin; panel < across; ++panel) {
          // Each patch fetches its share of the next strip.
          for (; !transposed && (ahead - next.begin) * across < (panel + 1) * next.size();
               ++ahead) {
            prefetch_row(a, ahead, depth);
          }
          const Range part = columns.part(columns.begin + panel * kColumns, kColumns);
          (transposed ? add_patch<true>
                      : add_patch<false>)(strip, panels + panel * kColumns * depth.size(),
                                          depth.size(), accumulate,
                                          {out.row(top) + part.begin, out.stride}, own.size(),
                                          part.size());
        }
      }
    }
  }
};

}  // namespace

void dense_product(Array a, bool transposed, Array b, bool accumulate, Array out) {
  const int64_t rows = out.rows, depth = b.rows, width = b.cols, size = rows * width;
  Array::require(a.rows == (transposed ? depth : rows) && a.cols == (transposed ? rows : depth));
  float* sums = out.as<float>(size);
  if (depth == 0 && !accumulate) std::fill_n(sums, size, 0);
  if (depth == 0 || size == 0) return;

  const bool same = a.data == b.data && a.cols == b.cols && a.gap == b.gap && a.dtype == b.dtype;
  const Factors factors{a, b, transposed, transposed && same && !accumulate};
  const int64_t pieces = std::max<int64_t>(
      1, std::min({depth / kLeastPiece, kMostPieces, kMostValuesInPieces / size}));
  const Scratch<float> later_pieces((pieces - 1) * size);

  const int64_t fitting = caches().second / 2 / (kDepth * kColumns * sizeof(float));
  const int64_t breadth = std::min(fitting, 512 / int64_t{kColumns}) * kColumns;
  const int64_t across = parts_of(width, breadth);
  const int64_t wanted = parts_of(kTasksAThread * thread_count(), across * pieces);
  const int64_t height =
      kRows * std::clamp(parts_of(rows, kRows * wanted), kFewestPatches, kMostPatches);
  const int64_t down = parts_of(rows, height);
  parallel_tasks(pieces * down * across, [&](int64_t task) {
    const int64_t piece = task / (down * across);
    factors.multiply(Range{0, rows}.part(task / across % down * height, height),
                     Range{0, width}.part(task % across * breadth, breadth),
                     {depth * piece / pieces, depth * (piece + 1) / pieces}, accumulate && !piece,
                     {piece ? &later_pieces[(piece - 1) * size] : sums, width});
  });

  for (int64_t piece = 1; piece < pieces; ++piece) {
    for (int64_t at = 0; at < size; ++at) sums[at] += later_pieces[(piece - 1) * size + at];
  }
  for (int64_t row = 0; factors.symmetric && row < rows; ++row) {
    for (int64_t column = 0; column < row; ++column) {
      sums[row * width + column] = sums[column * width + row];
    }
  }
}

}  // namespace crgnn::CRGNN_ISA
