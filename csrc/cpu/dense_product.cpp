// Products with one short side, such as a block of features times a weight.
#include "cpu/chunks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// A patch of sums fills three quarters of the registers.
constexpr int kPatchRows = 6, kPatchVectors = kVectorBytes == 64 ? 4 : 2;
constexpr int kPatchColumns = kPatchVectors * kLanes<float>;
// Rows of b that are copied together, to stay in the first-level cache.
constexpr int64_t kDepth = 128;
// Values. A transposed a is read down its columns, which the hardware does not foresee.
constexpr int kAhead = 32;
// A task copies its panels once for all its patches.
constexpr int64_t kFewestPatches = 4, kMostPatches = 80, kTasksAThread = 4;

struct Left {
  const float* data;
  int64_t row_step, depth_step;
};

template <int Rows>
void add_patch(Left a, const float* panel, int64_t depth, bool accumulate, float* out,
               int64_t out_step, int64_t columns) {
  using Patch = Tile<float, kPatchVectors>;
  Vec<float> sums[Rows][kPatchVectors] = {};
  for (int row = 0; row < Rows; ++row) Patch{0}.prefetch(out + row * out_step);
  for (int64_t k = 0; k < depth; ++k, a.data += a.depth_step, panel += kPatchColumns) {
    __builtin_prefetch(a.data + kAhead);
    Vec<float> right[kPatchVectors];
    for (int v = 0; v < kPatchVectors; ++v) right[v] = Patch{0}.load(panel, v);
    for (int row = 0; row < Rows; ++row) {
      const float left = a.data[row * a.row_step];
      for (int v = 0; v < kPatchVectors; ++v) sums[row][v] += left * right[v];
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kPatchVectors; ++v) {
      float* target = out + row * out_step + v * kLanes<float>;
      const int left = columns - v * kLanes<float>;
      if (left >= kLanes<float>) {
        store(target, accumulate ? sums[row][v] + load(target) : sums[row][v]);
      } else if (left > 0) {
        store_first(target, accumulate ? sums[row][v] + load_first(target, left) : sums[row][v],
                    left);
      }
    }
  }
}

constexpr decltype(&add_patch<1>) kPatchOf[kPatchRows] = {add_patch<1>, add_patch<2>, add_patch<3>,
                                                          add_patch<4>, add_patch<5>, add_patch<6>};

}  // namespace

void dense_product(Array a, bool transposed, Array b, bool accumulate, Array out) {
  const int64_t rows = out.rows, depth = b.rows, width = b.cols;
  const Left left{a.as<float>(rows * depth), transposed ? 1 : depth, transposed ? rows : 1};
  const float* right = b.as<float>(depth * width);
  float* sums = out.as<float>(rows * width);
  if (depth == 0 && !accumulate) std::fill_n(sums, rows * width, 0);

  const int64_t across = (width + kPatchColumns - 1) / kPatchColumns;
  const int64_t patches = 1 + rows * across / (kPatchRows * kTasksAThread * thread_count());
  const int64_t step = kPatchRows * std::clamp(patches, kFewestPatches, kMostPatches);
  parallel_tasks((rows + step - 1) / step * across, [=](int64_t task) {
    const int64_t top = task / across * step, bottom = std::min(top + step, rows);
    const int64_t column = task % across * kPatchColumns;
    const int64_t columns = std::min<int64_t>(kPatchColumns, width - column);
    alignas(kCacheLine) float panel[kDepth * kPatchColumns];
    if (columns < kPatchColumns) std::fill_n(panel, kDepth * kPatchColumns, 0);
    for (int64_t first = 0; first < depth; first += kDepth) {
      const int64_t count = std::min(kDepth, depth - first);
      for (int64_t k = 0; k < count; ++k) {
        copy_values(right + (first + k) * width + column, columns, panel + k * kPatchColumns);
      }
      for (int64_t row = top; row < bottom; row += kPatchRows) {
        Left part = left;
        part.data += row * left.row_step + first * left.depth_step;
        kPatchOf[std::min<int64_t>(kPatchRows, bottom - row) - 1](
            part, panel, count, accumulate || first > 0, sums + row * width + column, width,
            columns);
      }
    }
  });
}

}  // namespace crgnn::CRGNN_ISA
