#include "cpu/checks.h"
#include "functions.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// Each pair has `slots` products: with its positive, then with its negatives.
struct Pairs {
  int64_t count, slots;
  const int64_t *anchors, *positives, *negatives, *negative_anchors;

  Pairs(int64_t anchor_rows, int64_t rows, const PairLists& lists)
      : count(lists.anchors.rows),
        slots(1 + lists.negatives.cols),
        anchors(checked_ids(lists.anchors, count, anchor_rows, Mistake::anchor)),
        positives(checked_ids(lists.positives, count, rows, Mistake::positive)),
        negatives(checked_ids(lists.negatives, count * (slots - 1), rows, Mistake::negative)),
        negative_anchors(
            lists.negative_anchors.present()
                ? checked_ids(lists.negative_anchors, count, anchor_rows, Mistake::negative_anchor)
                : anchors) {}

  int64_t anchor(int64_t pair, int64_t slot) const {
    return (slot == 0 ? anchors : negative_anchors)[pair];
  }

  int64_t target(int64_t pair, int64_t slot) const {
    return slot == 0 ? positives[pair] : negatives[pair * (slots - 1) + slot - 1];
  }
};

enum Side { kAnchors = 1, kTargets = 2 };

// The gradient of one product adds a multiple of the target's row to the anchor's, and the reverse.
// Sorting those terms by the row that receives them makes the backward pass a sparse product: no
// two threads write one row.
template <class A>
void pull_gradient(const Pairs& pairs, const A* coeffs, int receivers, Array sources, Array grad) {
  const auto for_each_term = [&](const auto& visit) {
    for (int64_t pair = 0; pair < pairs.count; ++pair) {
      for (int64_t slot = 0; slot < pairs.slots; ++slot) {
        const int64_t anchor = pairs.anchor(pair, slot), target = pairs.target(pair, slot);
        const A coeff = coeffs[pair * pairs.slots + slot];
        if (receivers & kAnchors) visit(anchor, target, coeff);
        if (receivers & kTargets) visit(target, anchor, coeff);
      }
    }
  };
  // Counts sit two places on, so that filling a row moves its start to where indptr wants it.
  const Scratch<int64_t> offsets(grad.rows + 2);
  for_each_term([&](int64_t row, int64_t, A) { ++offsets[row + 2]; });
  for (int64_t row = 0; row < grad.rows; ++row) offsets[row + 2] += offsets[row + 1];
  const int64_t terms = offsets[grad.rows + 1];
  const Scratch<int32_t> columns(terms);
  const Scratch<A> values(terms);
  for_each_term([&](int64_t row, int64_t column, A coeff) {
    const int64_t at = offsets[row + 1]++;
    columns[at] = static_cast<int32_t>(column);
    values[at] = coeff;
  });
  const Csr matrix{{offsets.data(), grad.rows + 1, 1, DType::int64},
                   {columns.data(), terms, 1, DType::int32},
                   {values.data(), terms, 1, kDType<A>},
                   sources.rows};
  spmm(matrix, sources, {}, {}, {}, {}, grad, {});
}

}  // namespace

void nce_forward(Array z, Array anchor_z, PairLists lists, Array loss, Array coeff) {
  with_storage_type(z.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const Array& queries = anchor_z.present() ? anchor_z : z;
    const Pairs pairs(queries.rows, z.rows, lists);
    const int64_t width = z.cols;
    const T* target_rows = z.as<T>(z.rows * width);
    const T* anchor_rows = queries.as<T>(queries.rows * width);
    A* coeffs = coeff.as<A>(pairs.count * pairs.slots);

    const Chunks chunks(pairs.count, pairs.slots * width);
    const PartialSums<double> losses(chunks, 1);
    chunks.run([=, &losses](int64_t chunk, int64_t begin, int64_t end) {
      for (int64_t pair = begin; pair < end; ++pair) {
        const int64_t next = std::min(pair + 2, end - 1);
        for (int64_t slot = 0; slot < pairs.slots; ++slot) {
          const T* anchor = anchor_rows + pairs.anchor(pair, slot) * width;
          const T* target = target_rows + pairs.target(pair, slot) * width;
          const T* upcoming = target_rows + pairs.target(next, slot) * width;
          const A sign = slot == 0 ? -1 : 1;
          const auto term = softplus(sign * dot(target, anchor, width, upcoming));
          *losses.of(chunk) += double{term.value} / pairs.count;
          coeffs[pair * pairs.slots + slot] = sign * term.derivative / pairs.count;
        }
      }
    });
    losses.total(loss.as<A>(1));
  });
}

void nce_backward(Array z, Array anchor_z, PairLists lists, Array coeff, Array grad_z,
                  Array grad_anchor_z) {
  with_storage_type(z.dtype, [&](auto zero) {
    using A = Acc<decltype(zero)>;
    const Array& grad_queries = anchor_z.present() ? grad_anchor_z : grad_z;
    const Pairs pairs(grad_queries.rows, grad_z.rows, lists);
    const A* coeffs = coeff.as<A>(pairs.count * pairs.slots);
    if (anchor_z.present()) {
      pull_gradient(pairs, coeffs, kAnchors, z, grad_anchor_z);
      pull_gradient(pairs, coeffs, kTargets, anchor_z, grad_z);
    } else {
      pull_gradient(pairs, coeffs, kAnchors | kTargets, z, grad_z);
    }
  });
}

}  // namespace crgnn::CRGNN_ISA
