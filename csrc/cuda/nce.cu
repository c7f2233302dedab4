#include <cub/device/device_radix_sort.cuh>

#include "cuda/checks.cuh"
#include "cuda/groups.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

// Each pair has `slots` products: with its positive, then with its negatives.
struct Pairs {
  int64_t count, slots;
  Ids anchors, positives, negatives, negative_anchors;

  Pairs(const Context& context, int64_t anchor_rows, int64_t rows, const PairLists& lists)
      : count(lists.anchors.rows),
        slots(1 + lists.negatives.cols),
        anchors(context, lists.anchors, count, anchor_rows, Mistake::anchor),
        positives(context, lists.positives, count, rows, Mistake::positive),
        negatives(context, lists.negatives, count * (slots - 1), rows, Mistake::negative),
        negative_anchors(
            lists.negative_anchors.present()
                ? Ids(context, lists.negative_anchors, count, anchor_rows, Mistake::negative_anchor)
                : anchors) {
    // The backward pass sorts two terms for each product, by 32-bit numbers.
    if (count * slots >= 1 << 30) {
      throw std::invalid_argument("on a GPU, pairs × (1 + negatives) must be below 2^30");
    }
  }

  struct Product {
    int64_t anchor, target;
    bool positive;
  };

  __device__ Product operator[](uint32_t product) const {
    const uint32_t pair = product / uint32_t(slots);
    if (product == pair * slots) return {anchors[pair], positives[pair], true};
    return {negative_anchors[pair], negatives[product - pair - 1], false};
  }
};

template <class P>
void score_pairs(const Context& context, const Pairs& pairs, Array z, Array queries, Array loss,
                 Array coeff) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const int64_t width = z.cols, products = pairs.count * pairs.slots;
  const T* targets = z.as<T>(z.rows * width);
  const T* anchors = queries.as<T>(queries.rows * width);
  A* coeffs = coeff.as<A>(products);
  const auto score = [=] __device__(int64_t at, const Group& group) {
    const Pairs::Product product = pairs[at];
    const A sign = product.positive ? -1 : 1;
    const A dot =
        group.dot<P>(anchors + product.anchor * width, targets + product.target * width, width);
    const auto term = softplus(sign * dot);
    if (group.leads()) coeffs[at] = sign * term.derivative / pairs.count;
    return term.value;
  };
  mean_over_groups(context, products, lanes_for<P>(width), pairs.count, loss.as<A>(1), score);
}

// A stable sort of keys below `limit`. Afterwards each buffer's Current() is in order.
void sort_by_key(const Context& context, cub::DoubleBuffer<uint32_t>& keys,
                 cub::DoubleBuffer<uint32_t>& values, int count, int64_t limit) {
  if (count == 0) return;
  int bits = 1;
  while (int64_t{1} << bits < limit) ++bits;
  size_t bytes = 0;
  const auto sort = [&](void* space) {
    const cudaStream_t stream = stream_of(context);
    check(cub::DeviceRadixSort::SortPairs(space, bytes, keys, values, count, 0, bits, stream));
  };
  sort(nullptr);  // Asks how much space it needs.
  sort(context.scratch<char>(std::max<size_t>(bytes, 1)));
}

// The gradient of one product adds a multiple of the target's row to the anchor's, and the reverse.
// Those are terms 0 … products - 1 and products … 2 products - 1. Sorting a run of them by the row
// that receives them makes the backward pass a sparse product, with no atomics.
template <class A>
void pull_gradient(const Context& context, const Pairs& pairs, const A* coeffs, Span run,
                   Array sources, Array grad) {
  const int64_t products = pairs.count * pairs.slots, count = run.end - run.begin;
  uint32_t* space = context.scratch<uint32_t>(4 * count);
  cub::DoubleBuffer<uint32_t> keys(space, space + count);
  cub::DoubleBuffer<uint32_t> terms(space + 2 * count, space + 3 * count);
  for_each(context, count, [=] __device__(int64_t at) {
    const int64_t term = run.begin + at;
    space[at] = term < products ? pairs[term].anchor : pairs[term - products].target;
    space[2 * count + at] = term;
  });
  sort_by_key(context, keys, terms, count, grad.rows);

  const uint32_t* receivers = keys.Current();
  const uint32_t* sorted = terms.Current();
  const int64_t rows = grad.rows;
  int64_t* indptr = context.scratch<int64_t>(rows + 1);
  int32_t* columns = context.scratch<int32_t>(count);
  A* values = context.scratch<A>(count);
  for_each(context, std::max(count, rows + 1), [=] __device__(int64_t at) {
    if (at <= rows) indptr[at] = count_leading(count, [&](int64_t i) { return receivers[i] < at; });
    if (at >= count) return;
    const bool to_anchor = sorted[at] < products;
    const int64_t product = to_anchor ? sorted[at] : sorted[at] - products;
    columns[at] = to_anchor ? pairs[product].target : pairs[product].anchor;
    values[at] = coeffs[product];
  });
  const Csr matrix{{indptr, rows + 1, 1, DType::int64},
                   {columns, count, 1, DType::int32},
                   {values, count, 1, kDType<A>},
                   sources.rows};
  spmm(context, matrix, sources, {}, {}, {}, {}, grad, {});
}

}  // namespace

void nce_forward(const Context& context, Array z, Array anchor_z, PairLists lists, Array loss,
                 Array coeff) {
  const Array& queries = anchor_z.present() ? anchor_z : z;
  const Pairs pairs(context, queries.rows, z.rows, lists);
  with_pack({z, queries}, [&](auto pack) {
    score_pairs<decltype(pack)>(context, pairs, z, queries, loss, coeff);
  });
}

void nce_backward(const Context& context, Array z, Array anchor_z, PairLists lists, Array coeff,
                  Array grad_z, Array grad_anchor_z) {
  with_storage_type(z.dtype, [&](auto zero) {
    using A = Acc<decltype(zero)>;
    const Array& grad_queries = anchor_z.present() ? grad_anchor_z : grad_z;
    const Pairs pairs(context, grad_queries.rows, grad_z.rows, lists);
    const int64_t products = pairs.count * pairs.slots;
    const A* coeffs = coeff.as<A>(products);
    if (anchor_z.present()) {
      pull_gradient(context, pairs, coeffs, {0, products}, z, grad_anchor_z);
      pull_gradient(context, pairs, coeffs, {products, 2 * products}, anchor_z, grad_z);
    } else {
      pull_gradient(context, pairs, coeffs, {0, 2 * products}, z, grad_z);
    }
  });
}

}  // namespace crgnn::cuda
