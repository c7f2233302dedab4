#include "cuda/checks.cuh"
#include "cuda/groups.cuh"
#include "cuda/sort.cuh"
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

// Terms 0 … products - 1 go to the anchors, and the next `products` to the targets.
template <class A>
void sort_terms(const Context& context, const Pairs& pairs, Array coeff, int sides, Csr matrix) {
  const int64_t products = pairs.count * pairs.slots, rows = pattern_of(context, matrix).rows;
  const Span run{sides & kAnchors ? 0 : products, sides & kTargets ? 2 * products : products};
  const int64_t count = run.end - run.begin;
  const A* coeffs = coeff.as<A>(products);
  uint32_t* space = context.scratch<uint32_t>(4 * count);
  cub::DoubleBuffer<uint32_t> keys(space, space + count);
  cub::DoubleBuffer<uint32_t> terms(space + 2 * count, space + 3 * count);
  for_each(context, count, [=] __device__(int64_t at) {
    const int64_t term = run.begin + at;
    space[at] = term < products ? pairs[term].anchor : pairs[term - products].target;
    space[2 * count + at] = term;
  });
  sort_by_key(context, keys, terms, count, bits_below(rows));

  const uint32_t* receivers = keys.Current();
  const uint32_t* sorted = terms.Current();
  int64_t* indptr = matrix.indptr.as<int64_t>(rows + 1);
  int32_t* columns = matrix.indices.as<int32_t>(count);
  A* values = matrix.values.as<A>(count);
  for_each(context, std::max(count, rows + 1), [=] __device__(int64_t at) {
    if (at <= rows) indptr[at] = count_leading(count, [&](int64_t i) { return receivers[i] < at; });
    if (at >= count) return;
    const bool to_anchor = sorted[at] < products;
    const int64_t product = to_anchor ? sorted[at] : sorted[at] - products;
    columns[at] = to_anchor ? pairs[product].target : pairs[product].anchor;
    values[at] = coeffs[product];
  });
}

}  // namespace

template void sort_by_key(const Context&, cub::DoubleBuffer<uint32_t>&,
                          cub::DoubleBuffer<uint32_t>&, int, int);

void nce_forward(const Context& context, Array z, Array anchor_z, PairLists lists, Array loss,
                 Array coeff) {
  const Array& queries = anchor_z.present() ? anchor_z : z;
  const Pairs pairs(context, queries.rows, z.rows, lists);
  with_pack({z, queries}, [&](auto pack) {
    score_pairs<decltype(pack)>(context, pairs, z, queries, loss, coeff);
  });
}

void nce_terms(const Context& context, PairLists lists, Array coeff, int receivers, Csr terms) {
  const int64_t rows = terms.indptr.rows - 1;
  const Pairs pairs(context, receivers & kAnchors ? rows : terms.cols,
                    receivers & kTargets ? rows : terms.cols, lists);
  const auto sort = coeff.dtype == DType::float64 ? sort_terms<double> : sort_terms<float>;
  sort(context, pairs, coeff, receivers, terms);
}

}  // namespace crgnn::cuda
