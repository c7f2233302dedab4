// The logits of a block of distinct anchors at a time. They give the loss and its gradient while
// they are in the cache.
#include <utility>
#include <vector>

#include "cpu/checks.h"
#include "cpu/patches.h"
#include "cpu/softplus.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

constexpr int64_t kBlockRows = 96;
// Each chunk has a gradient of all the negatives, so keep them few and long.
constexpr int64_t kMostAnchorChunks = 64, kLeastAnchorsAChunk = 6 * kBlockRows;

int64_t rounded_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

// The pairs of the anchor ids[i] are pairs[starts[i]] up to pairs[starts[i + 1]].
struct ByAnchor {
  std::vector<int64_t> ids, starts, pairs;

  ByAnchor(const int64_t* anchors, int64_t count, int64_t rows) : starts{0}, pairs(count) {
    const Scratch<int64_t> next(rows);
    for (int64_t pair = 0; pair < count; ++pair) ++next[anchors[pair]];
    for (int64_t row = 0; row < rows; ++row) {
      if (next[row] == 0) continue;
      ids.push_back(row);
      starts.push_back(starts.back() + std::exchange(next[row], starts.back()));
    }
    for (int64_t pair = 0; pair < count; ++pair) pairs[next[anchors[pair]]++] = pair;
  }
};

// Element (i, j) of a matrix is data[i × row_step + j × column_step].
template <class A>
struct Strided {
  const A* data;
  int64_t row_step, column_step;
};

// Writes or adds left · right, of rows × cols, to out. right's panels of columns lie panel_gap
// apart, and their rows panel_step. out's lie out_gap apart, and must have room for whole patches.
template <class A>
__attribute__((noinline)) void multiply(Strided<A> left, const A* right, int64_t panel_gap,
                                        int64_t panel_step, int64_t rows, int64_t cols,
                                        int64_t depth, bool accumulate, Window<A> out,
                                        int64_t out_gap = Patch<A>::kColumns) {
  using P = Patch<A>;
  for (int64_t column = 0; column < cols;
       column += P::kColumns, right += panel_gap, out.data += out_gap) {
    for (int64_t top = 0; top < rows; top += P::kRows) {
      const A* starts[P::kRows];
      for (int row = 0; row < P::kRows; ++row) {
        starts[row] = left.data + std::min(top + row, rows - 1) * left.row_step;
      }
      P patch;
      patch.add(starts, left.column_step, right, panel_step, depth);
      patch.for_each([&](int row, int v, Vec<A> sums) CRGNN_INLINE_LAMBDA {
        A* target = out.row(top + row) + v * kLanes<A>;
        store(target, accumulate ? sums + load(target) : sums);
      });
    }
  }
}

// The negatives as the right factors of two products: transposed and scaled, and as they are.
template <class A>
struct Negatives {
  static constexpr int64_t kColumns = Patch<A>::kColumns;
  const Scratch<A> transposed, plain;

  Negatives(const A* z, int64_t width, const int64_t* ids, int64_t count, A scale)
      : transposed(rounded_up(count, kColumns) * width),
        plain(count * rounded_up(width, kColumns)) {
    parallel_tasks(rounded_up(count, kColumns) / kColumns, [&](int64_t panel) {
      const int64_t first = panel * kColumns;
      for (int64_t k = first; k < std::min(count, first + kColumns); ++k) {
        const A* row = z + ids[k] * width;
        Patch<A>::set_column(transposed.data(), k, row, width);
        for (int64_t column = 0; column < width; column += kColumns) {
          copy_values(row + column, std::min(kColumns, width - column),
                      &plain[column * count + k * kColumns]);
        }
      }
      for (int64_t i = 0; i < kColumns * width; ++i) transposed[first * width + i] *= scale;
    });
  }
};

template <class A>
struct Exponentials {
  A top, sum;
};

// Replaces the logits by e^(logit - top). There must be room for a vector after them.
template <class A>
Exponentials<A> exponentiate(A* logits, int64_t count) {
  std::fill_n(logits + count, kLanes<A>, -std::numeric_limits<A>::infinity());
  Vec<A> most = Vec<A>{} + std::numeric_limits<A>::lowest(), sums = {};
  for (int64_t k = 0; k < count; k += kLanes<A>) {
    const Vec<A> values = load(logits + k);
    most = values > most ? values : most;
  }
  A top = most[0];
  for (int lane = 1; lane < kLanes<A>; ++lane) top = std::max(top, most[lane]);
  for (int64_t k = 0; k < count; k += kLanes<A>) {
    const Vec<A> values = exp_of_negative<A>(load(logits + k) - top);
    store(logits + k, values);
    sums += values;
  }
  return {top, sum_lanes<A>(sums)};
}

template <class A>
void run(Array z, Array anchors, Array positives, Array negatives, double scale, Array loss,
         Array coeff, Array grad_z) {
  constexpr int64_t kColumns = Patch<A>::kColumns;
  const int64_t pairs = anchors.rows, count = negatives.rows, width = z.cols;
  const int64_t padded = rounded_up(width, kColumns);
  // The extra line spreads the cache's sets.
  const int64_t stride = rounded_up(count, kColumns) + kCacheLine / sizeof(A);
  const int64_t row_stride = padded + kCacheLine / sizeof(A);
  const A* vectors = z.as<A>(z.rows * width);
  const int64_t* against = checked_ids(negatives, count, z.rows, Mistake::negative);
  const ByAnchor own(checked_ids(anchors, pairs, z.rows, Mistake::anchor), pairs, z.rows);
  const int64_t* to = checked_ids(positives, pairs, z.rows, Mistake::positive);
  A *coeffs = coeff.as<A>(pairs), *grads = grad_z.optional<A>(z.rows * width);
  const Negatives<A> panels(vectors, width, against, count, scale);

  // Turns the logits of the i-th anchor into the gradient of its products, and returns its loss.
  const auto score = [&](int64_t i, const A* row, A* logits) {
    const auto [top, sum] = exponentiate(logits, count);
    const A normaliser = top + std::log(sum);
    double total = 0, weight = 0;
    for (int64_t at = own.starts[i]; at < own.starts[i + 1]; ++at) {
      const A* upcoming = vectors + to[own.pairs[std::min(at + 2, pairs - 1)]] * width;
      const A product = dot(vectors + to[own.pairs[at]] * width, row, width, upcoming);
      const auto term = softplus<A>(normaliser - A(scale) * product);
      weight -= coeffs[own.pairs[at]] = -scale / pairs * term.derivative;
      total += term.value;
    }
    const A factor = weight / sum;
    for (int64_t k = 0; k < count; k += kLanes<A>) store(logits + k, factor * load(logits + k));
    return total / pairs;
  };

  const int64_t sources = own.ids.size();
  const int64_t most = std::min(kMostAnchorChunks, 1 + sources / kLeastAnchorsAChunk);
  // An even number of chunks keeps two threads busy to the end.
  const Chunks chunks(sources, count * width, nullptr, most + most % 2);
  const PartialSums<double> losses(chunks, 1);
  const PartialSums<A> of_negatives(chunks,
                                    grads ? rounded_up(count, Patch<A>::kRows) * padded : 0);
  if (grads && sources == 0) std::fill_n(grads, z.rows * width, 0);
  chunks.run([&](int64_t chunk, int64_t begin, int64_t end) {
    const Scratch<A> rows(kBlockRows * row_stride), logits(kBlockRows * stride);
    for (int64_t top = begin; top < end; top += kBlockRows) {
      const int64_t size = std::min(kBlockRows, end - top);
      for (int64_t i = 0; i < size; ++i) {
        copy_values(vectors + own.ids[top + i] * width, width, &rows[i * row_stride]);
      }
      multiply<A>({rows.data(), row_stride, 1}, panels.transposed.data(), width * kColumns,
                  kColumns, size, count, width, false, {logits.data(), stride});
      for (int64_t i = 0; i < size; ++i) {
        *losses.of(chunk) += score(top + i, &rows[i * row_stride], &logits[i * stride]);
      }
      if (!grads) continue;
      multiply<A>({logits.data(), 1, stride}, rows.data(), kColumns, row_stride, count, width, size,
                  true, {of_negatives.of(chunk), kColumns},
                  rounded_up(count, Patch<A>::kRows) * kColumns);
      // The anchors' gradients take the place of their rows.
      multiply<A>({logits.data(), stride, 1}, panels.plain.data(), count * kColumns, kColumns, size,
                  width, count, false, {rows.data(), row_stride});
      for (int64_t i = top; i < top + size; ++i) {
        // Each anchor also clears the rows before it that are none, and the last those after it.
        A* target = grads + own.ids[i] * width;
        std::fill(grads + (i ? own.ids[i - 1] + 1 : 0) * width, target, 0);
        copy_values(&rows[(i - top) * row_stride], width, target);
        if (i + 1 == sources) std::fill(target + width, grads + z.rows * width, 0);
      }
    }
  });
  losses.total(loss.as<A>(1));
  if (!grads) return;
  // By panels of columns, since a negative may be listed twice.
  parallel_tasks(padded / kColumns, [&](int64_t panel) {
    const int64_t first = panel * kColumns, offset = first * rounded_up(count, Patch<A>::kRows);
    for (int64_t k = 0; k < count; ++k) {
      A* target = grads + against[k] * width + first;
      for_each_vector<A>(std::min(kColumns, width - first), [&](auto at) CRGNN_INLINE_LAMBDA {
        Vec<A> sum = at.load(target);
        for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
          sum += at.load(of_negatives.of(chunk) + offset + k * kColumns);
        }
        at.store(target, sum);
      });
    }
  });
}

}  // namespace

void softmax(Array z, Array anchors, Array positives, Array negatives, double scale, Array loss,
             Array coeff, Array grad_z) {
  const auto typed = z.dtype == DType::float64 ? run<double> : run<float>;
  typed(z, anchors, positives, negatives, scale, loss, coeff, grad_z);
}

}  // namespace crgnn::CRGNN_ISA
