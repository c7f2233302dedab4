// cuBLAS multiplies a tile of distinct anchors at a time by the negatives. If there are several
// tiles, the gradient computes those products again.
#include "cuda/checks.cuh"
#include "cuda/groups.cuh"
#include "cuda/sort.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

constexpr int64_t kRowsAWarp = 1024;

// The distinct ids in ascending order, then -1 up to `places`: the host cannot know their number.
const int64_t* distinct(const Context& context, Ids ids, int64_t count, int64_t rows,
                        int64_t places) {
  const int64_t warps = ceil_div(rows, kRowsAWarp);
  bool* listed = zeroed_scratch<bool>(context, warps * kRowsAWarp);
  int64_t *counts = context.scratch<int64_t>(warps), *found = context.scratch<int64_t>(places);
  for_each(context, count, [=] __device__(int64_t i) {
    listed[ids[i]] = true;
    if (i < places) found[i] = -1;
  });
  for_each_group(context, warps, kWarp, [=] __device__(int64_t warp, const Group& group) {
    int64_t own = 0;
    for (int i = group.lane; i < kRowsAWarp; i += kWarp) own += listed[warp * kRowsAWarp + i];
    own = group.sum(own);
    if (group.leads()) counts[warp] = own;
  });
  for_each_group(context, warps, kWarp, [=] __device__(int64_t warp, const Group& group) {
    if (!group.real) return;  // The group is the whole warp.
    int64_t place = 0;
    for (int64_t i = group.lane; i < warp; i += kWarp) place += counts[i];
    place = group.sum(place);
    for (int i = group.lane; i < kRowsAWarp; i += kWarp) {
      const int64_t row = warp * kRowsAWarp + i;
      const unsigned lanes = __ballot_sync(kWholeWarp, listed[row]);
      if (listed[row]) found[place + __popc(lanes & ((1u << group.lane) - 1))] = row;
      place += __popc(lanes);
    }
  });
  return found;
}

// Copies the listed rows of z, where -1 is a row of zeros.
template <class A, class List>
Dense<A> gather(const Context& context, const A* z, int64_t width, List ids, int64_t count,
                A* out) {
  using P = Pack<A, 1>;
  for_each_group(
      context, count, lanes_for<P>(width), [=] __device__(int64_t i, const Group& group) {
        const int64_t row = ids[i];
        if (!group.real) return;
        group.along<P>(
            width, [&](int64_t at) { out[i * width + at] = row < 0 ? 0 : z[row * width + at]; });
      });
  return {out, count, width};
}

template <class A>
struct Products {
  const A* z;
  int64_t width;
  Ids anchor_ids, negative_ids;
  int64_t count, places, step;  // The negatives, the places for anchors, and those of one tile.
  const int64_t* anchors;
  Dense<A> negatives;
  A *rows, *tile;  // One tile's anchors, and their products with the negatives.

  Products(const Context& context, const Array& vectors, const Array& from, const Array& against)
      : z(vectors.as<A>(vectors.rows * vectors.cols)),
        width(vectors.cols),
        anchor_ids(context, from, from.rows, vectors.rows, Mistake::anchor),
        negative_ids(context, against, against.rows, vectors.rows, Mistake::negative),
        count(against.rows),
        places(std::min(from.rows, vectors.rows)),
        step(std::min(places, tuning::tile_length(count + width))),
        anchors(distinct(context, anchor_ids, from.rows, vectors.rows, places)),
        negatives(
            gather(context, z, width, negative_ids, count, context.scratch<A>(count * width))),
        rows(context.scratch<A>(step * width)),
        tile(context.scratch<A>(step * count)) {}

  // Fills the rows and the tile for the anchors from `top` on, and returns their number.
  int64_t compute(const Context& context, int64_t top) const {
    const int64_t height = std::min(step, places - top);
    const Dense<A> own = gather(context, z, width, anchors + top, height, rows);
    context.multiply(own, negatives.transpose(), tile);
    return height;
  }
};

template <class A>
void forward(const Context& context, const Products<A>& all, Ids targets, int64_t pairs,
             double scale, A* loss, A* coeffs, A* logs) {
  const int64_t width = all.width;
  using P = Pack<A, 1>;
  const A factor = scale;
  for (int64_t top = 0; top < all.places; top += all.step) {
    const auto reduce = [=] __device__(int64_t i, const Group& group) {
      const A* dots = all.tile + i * all.count;
      A most = std::numeric_limits<A>::lowest(), sum = 0;
      group.along<P>(all.count, [&](int64_t k) { most = std::fmax(most, dots[k]); });
      for (int step = group.lanes / 2; step > 0; step /= 2) {
        most = std::fmax(most, __shfl_xor_sync(kWholeWarp, most, step));
      }
      group.along<P>(all.count, [&](int64_t k) { sum += std::exp(factor * (dots[k] - most)); });
      sum = group.sum(sum);
      const int64_t row = all.anchors[top + i];
      if (group.leads() && row >= 0) logs[row] = factor * most + std::log(sum);
    };
    for_each_group(context, all.compute(context, top), lanes_for<P>(all.count), reduce);
  }

  const auto score = [=] __device__(int64_t pair, const Group& group) {
    const int64_t anchor = all.anchor_ids[pair];
    const A dot = group.dot<P>(all.z + anchor * width, all.z + targets[pair] * width, width);
    const auto term = softplus(logs[anchor] - factor * dot);
    if (group.leads()) coeffs[pair] = -factor * term.derivative / pairs;
    return term.value;
  };
  mean_over_groups(context, pairs, lanes_for<P>(width), pairs, loss, score);
}

// Adds row k of `terms` to row ids[k] of `grads`. An id may be listed more than once, so they are
// sorted, and the first of each run adds the run.
template <class A>
void add_to_rows(const Context& context, Ids ids, const Dense<A>& terms, int64_t rows, A* grads) {
  const int64_t count = terms.rows, width = terms.cols;
  if (std::max(count, rows) > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("on a GPU, z and its lists must have fewer than 2^31 rows");
  }
  uint32_t* space = context.scratch<uint32_t>(4 * count);
  cub::DoubleBuffer<uint32_t> keys(space, space + count);
  cub::DoubleBuffer<uint32_t> places(space + 2 * count, space + 3 * count);
  for_each(context, count,
           [=] __device__(int64_t k) { space[k] = ids[k], space[2 * count + k] = k; });
  sort_by_key(context, keys, places, count, bits_below(rows));
  const uint32_t *targets = keys.Current(), *sources = places.Current();
  for_each(context, count * width, [=] __device__(int64_t at) {
    const int64_t first = at / width, column = at % width, row = targets[first];
    if (first > 0 && targets[first - 1] == row) return;
    A sum = 0;
    for (int64_t k = first; k < count && targets[k] == row; ++k) {
      sum += terms.data[sources[k] * width + column];
    }
    grads[row * width + column] += sum;
  });
}

// A normaliser is pushed down as much as its anchor's products with the positives are pulled up.
template <class A>
void backward(const Context& context, const Products<A>& all, int64_t rows, A factor,
              const Dense<A>& coeffs, const A* logs, A* grads) {
  using P = Pack<A, 1>;
  const int64_t width = all.width, count = all.count;
  if (rows * width == 0) return;
  check(cudaMemsetAsync(grads, 0, rows * width * sizeof(A), stream_of(context)));
  A* pulls = zeroed_scratch<A>(context, rows);
  add_to_rows(context, all.anchor_ids, coeffs, rows, pulls);
  A* of_negatives = zeroed_scratch<A>(context, count * width);

  for (int64_t top = 0; top < all.places; top += all.step) {
    const int64_t height = all.step == all.places ? all.step : all.compute(context, top);
    const int64_t* ids = all.anchors + top;
    const auto differentiate = [=] __device__(int64_t i, const Group& group) {
      if (!group.real) return;
      const int64_t row = ids[i];
      const A weight = row < 0 ? 0 : -pulls[row], log = row < 0 ? 0 : logs[row];
      A* dots = all.tile + i * count;
      // No probability is above 1, however the product with a large scale is rounded.
      group.along<P>(count, [&](int64_t k) {
        const A exponent = factor * dots[k] - log;
        dots[k] = row < 0 ? 0 : weight * std::exp(exponent > 0 ? 0 : exponent);
      });
    };
    for_each_group(context, height, lanes_for<P>(count), differentiate);
    const Dense<A> tile{all.tile, height, count};
    context.multiply(tile.transpose(), Dense<A>{all.rows, height, width}, of_negatives, true);
    context.multiply(tile, all.negatives, all.rows);  // The anchors' gradients take their place.
    const auto to_anchor = [=] __device__(int64_t i, const Group& group) {
      if (!group.real || ids[i] < 0) return;
      A* own = grads + ids[i] * width;
      group.along<P>(width, [&](int64_t at) { own[at] += all.rows[i * width + at]; });
    };
    for_each_group(context, height, lanes_for<P>(width), to_anchor);
  }
  add_to_rows(context, all.negative_ids, Dense<A>{of_negatives, count, width}, rows, grads);
}

template <class A>
void run(const Context& context, Array z, Array anchors, Array positives, Array negatives,
         double scale, Array loss, Array coeff, Array grad_z) {
  const Products<A> all(context, z, anchors, negatives);
  const int64_t pairs = anchors.rows;
  const Ids targets(context, positives, pairs, z.rows, Mistake::positive);
  A *logs = context.scratch<A>(z.rows), *coeffs = coeff.as<A>(pairs);
  forward(context, all, targets, pairs, scale, loss.as<A>(1), coeffs, logs);
  if (!grad_z.present()) return;
  backward<A>(context, all, z.rows, scale, {coeffs, pairs, 1}, logs, grad_z.as<A>(z.rows * z.cols));
}

}  // namespace

void softmax(const Context& context, Array z, Array anchors, Array positives, Array negatives,
             double scale, Array loss, Array coeff, Array grad_z) {
  const auto typed = z.dtype == DType::float64 ? run<double> : run<float>;
  typed(context, z, anchors, positives, negatives, scale, loss, coeff, grad_z);
}

}  // namespace crgnn::cuda
