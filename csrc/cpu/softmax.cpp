// The logits of a block of distinct anchors at a time, which the backward pass computes again.
#include <vector>

#include "cpu/checks.h"
#include "cpu/patches.h"
#include "cpu/softplus.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

constexpr int64_t kBlockRows = 96;
// Each chunk has a gradient of all the negatives, so keep them few and long.
constexpr int64_t kMostAnchorChunks = 64, kLeastAnchorsAChunk = 4 * kBlockRows;

int64_t rounded_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

std::vector<int64_t> distinct(const int64_t* ids, int64_t count, int64_t rows) {
  const Scratch<bool> listed(rows);
  for (int64_t i = 0; i < count; ++i) listed[ids[i]] = true;
  std::vector<int64_t> found(std::min(count, rows) + 1);
  int64_t size = 0;
  for (int64_t row = 0; row < rows; ++row) found[size] = row, size += listed[row];
  found.resize(size);
  return found;
}

// Element (i, j) of a matrix is data[i × row_step + j × column_step].
template <class A>
struct Strided {
  const A* data;
  int64_t row_step, column_step;
};

// Writes or adds left · right, of rows × cols, to out. right's panels of columns lie panel_gap
// apart, and their rows panel_step. out must have room for whole patches.
template <class A>
__attribute__((noinline)) void multiply(Strided<A> left, const A* right, int64_t panel_gap,
                                        int64_t panel_step, int64_t rows, int64_t cols,
                                        int64_t depth, bool accumulate, Window<A> out) {
  using P = Patch<A>;
  for (int64_t column = 0; column < cols; column += P::kColumns, right += panel_gap) {
    for (int64_t top = 0; top < rows; top += P::kRows) {
      const A* starts[P::kRows];
      for (int row = 0; row < P::kRows; ++row) {
        starts[row] = left.data + std::min(top + row, rows - 1) * left.row_step;
      }
      P patch;
      patch.add(starts, left.column_step, right, panel_step, depth);
      patch.for_each([&](int row, int v, Vec<A> sums) CRGNN_INLINE_LAMBDA {
        A* target = out.row(top + row) + column + v * kLanes<A>;
        store(target, accumulate ? sums + load(target) : sums);
      });
    }
  }
}

template <class A>
class Logits {
 public:
  static constexpr int64_t kColumns = Patch<A>::kColumns;

  Logits(const Array& z, const Array& anchor_ids, const Array& negative_ids, A scale)
      : width(z.cols),
        padded_width(rounded_up(width, kColumns)),
        count(negative_ids.rows),
        stride(rounded_up(count, kColumns) + kCacheLine / sizeof(A)),  // Spreads the cache's sets.
        vectors(z.as<A>(z.rows * width)),
        negatives(checked_ids(negative_ids, count, z.rows, Mistake::negative)),
        anchors(distinct(checked_ids(anchor_ids, anchor_ids.rows, z.rows, Mistake::anchor),
                         anchor_ids.rows, z.rows)),
        panels_(stride * width) {
    for (int64_t k = 0; k < count; ++k) {
      Patch<A>::set_column(panels_.data(), k, vectors + negatives[k] * width, width);
    }
    for (int64_t i = 0; i < stride * width; ++i) panels_[i] *= scale;
  }

  // Calls visit(ids, size, rows, logits) on blocks of the anchors from `begin` to `end`. Both
  // matrices have room for whole patches, and a row of logits is padded with -∞.
  template <class Visit>
  void for_each_block(int64_t begin, int64_t end, const Visit& visit) const {
    const Scratch<A> rows(kBlockRows * padded_width), logits(kBlockRows * stride);
    for (int64_t top = begin; top < end; top += kBlockRows) {
      const int64_t size = std::min(kBlockRows, end - top);
      for (int64_t i = 0; i < size; ++i) {
        copy_values(vectors + anchors[top + i] * width, width, &rows[i * padded_width]);
      }
      multiply<A>({rows.data(), padded_width, 1}, panels_.data(), width * kColumns, kColumns, size,
                  count, width, false, {logits.data(), stride});
      for (int64_t i = 0; i < size; ++i) {
        std::fill_n(&logits[i * stride + count], kLanes<A>, -std::numeric_limits<A>::infinity());
      }
      visit(&anchors[top], size, rows.data(), logits.data());
    }
  }

  const int64_t width, padded_width, count, stride;
  const A* const vectors;
  const int64_t* const negatives;
  const std::vector<int64_t> anchors;

 private:
  Scratch<A> panels_;
};

template <class A>
A log_sum_exp(const A* logits, int64_t count) {
  Vec<A> most = Vec<A>{} + std::numeric_limits<A>::lowest(), sums = {};
  for (int64_t k = 0; k < count; k += kLanes<A>) {
    const Vec<A> values = load(logits + k);
    most = values > most ? values : most;
  }
  A top = most[0];
  for (int lane = 1; lane < kLanes<A>; ++lane) top = std::max(top, most[lane]);
  for (int64_t k = 0; k < count; k += kLanes<A>) sums += exp_of_negative<A>(load(logits + k) - top);
  return top + std::log(sum_lanes<A>(sums));
}

template <class A>
void forward(Array z, Array anchors, Array positives, Array negatives, double scale, Array loss,
             Array coeff, Array normalisers) {
  const Logits<A> all(z, anchors, negatives, scale);
  const int64_t pairs = anchors.rows, width = z.cols;
  const int64_t* from = anchors.as<int64_t>(pairs);
  const int64_t* to = checked_ids(positives, pairs, z.rows, Mistake::positive);
  A *logs = normalisers.as<A>(z.rows), *coeffs = coeff.as<A>(pairs);
  std::fill_n(logs, z.rows, 0);
  const int64_t sources = all.anchors.size();
  Chunks(sources, all.count * width, nullptr, 1 + sources / (2 * kBlockRows))
      .run([&](int64_t, int64_t begin, int64_t end) {
        all.for_each_block(begin, end, [&](const int64_t* ids, int64_t size, A*, A* logits) {
          for (int64_t i = 0; i < size; ++i) {
            logs[ids[i]] = log_sum_exp(logits + i * all.stride, all.count);
          }
        });
      });

  const Chunks chunks(pairs, width + 16);
  const PartialSums<double> losses(chunks, 1);
  const int64_t ahead = rows_ahead<A>(width);
  chunks.run([&](int64_t chunk, int64_t begin, int64_t end) {
    const auto row = [&](int64_t id) {
      return all.vectors + id * width;
    };
    for (int64_t pair = begin; pair < end; ++pair) {
      const A* upcoming = row(to[std::min(pair + ahead, end - 1)]);
      coeffs[pair] =
          logs[from[pair]] - A(scale) * dot(row(to[pair]), row(from[pair]), width, upcoming);
    }
    for (int64_t pair = begin; pair < end; pair += kLanes<A>) {
      const int count = std::min<int64_t>(kLanes<A>, end - pair);
      *losses.of(chunk) += softplus_in_place<A>(coeffs + pair, count, -scale / pairs) / pairs;
    }
  });
  losses.total(loss.as<A>(1));
}

template <class A>
void backward(Array z, Array anchors, Array negatives, double scale, Array normalisers,
              Array weights, Array grad_z) {
  constexpr int64_t kColumns = Patch<A>::kColumns;
  const Logits<A> all(z, anchors, negatives, scale);
  const int64_t width = z.cols, padded = all.padded_width, count = all.count;
  const A *logs = normalisers.as<A>(z.rows), *factors = weights.as<A>(z.rows);
  A* grads = grad_z.as<A>(z.rows * width);
  if (count == 0) return;
  const auto add_row = [=](const A* row, int64_t id) {
    for (int64_t i = 0; i < width; ++i) grads[id * width + i] += row[i];
  };

  const Scratch<A> panels(count * padded);
  for (int64_t column = 0; column < width; column += kColumns) {
    for (int64_t k = 0; k < count; ++k) {
      copy_values(all.vectors + all.negatives[k] * width + column,
                  std::min(kColumns, width - column), &panels[column * count + k * kColumns]);
    }
  }

  const int64_t sources = all.anchors.size();
  const int64_t most = std::min(kMostAnchorChunks, 1 + sources / kLeastAnchorsAChunk);
  const Chunks chunks(sources, count * width, nullptr, most);
  const int64_t values = rounded_up(count, Patch<A>::kRows) * padded;
  const PartialSums<A> of_negatives(chunks, values);
  chunks.run([&](int64_t chunk, int64_t begin, int64_t end) {
    all.for_each_block(begin, end, [&](const int64_t* ids, int64_t size, A* rows, A* logits) {
      for (int64_t i = 0; i < size; ++i) {
        const A log = logs[ids[i]], factor = factors[ids[i]];
        for (A *at = logits + i * all.stride, *stop = at + count; at < stop; at += kLanes<A>) {
          store(at, factor * exp_of_negative<A>(load(at) - log));
        }
      }
      multiply<A>({logits, 1, all.stride}, rows, kColumns, padded, count, width, size, true,
                  {of_negatives.of(chunk), padded});
      // The anchors' gradients take the place of their rows.
      multiply<A>({logits, all.stride, 1}, panels.data(), count * kColumns, kColumns, size, width,
                  count, false, {rows, padded});
      for (int64_t i = 0; i < size; ++i) add_row(rows + i * padded, ids[i]);
    });
  });
  const Scratch<A> totals(values);
  of_negatives.total(totals.data());
  for (int64_t k = 0; k < count; ++k) add_row(&totals[k * padded], all.negatives[k]);
}

}  // namespace

void softmax_forward(Array z, Array anchors, Array positives, Array negatives, double scale,
                     Array loss, Array coeff, Array normalisers) {
  const auto run = z.dtype == DType::float64 ? forward<double> : forward<float>;
  run(z, anchors, positives, negatives, scale, loss, coeff, normalisers);
}

void softmax_backward(Array z, Array anchors, Array negatives, double scale, Array normalisers,
                      Array weights, Array grad_z) {
  const auto run = z.dtype == DType::float64 ? backward<double> : backward<float>;
  run(z, anchors, negatives, scale, normalisers, weights, grad_z);
}

}  // namespace crgnn::CRGNN_ISA
