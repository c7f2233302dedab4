// The logits of a tile of distinct anchors at a time, which the backward pass computes again.
#include "cuda/checks.cuh"
#include "cuda/groups.cuh"
#include "cuda/tiles.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

constexpr int64_t kRowsAWarp = 1024;
constexpr int64_t kAnchorsAPart = 256;  // Of the sum that is the negatives' gradient.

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

// The listed rows of z, where -1 is a row of zeros.
template <class A>
struct Gathered {
  Rows<A> z;
  const int64_t* ids;

  __device__ A operator()(int64_t i, int64_t column) const {
    return ids[i] < 0 ? 0 : z(ids[i], column);
  }
};

template <class Source>
struct Transposed {
  Source source;
  __device__ auto operator()(int64_t i, int64_t j) const { return source(j, i); }
};

template <class A>
struct Logits {
  Rows<A> z;
  Ids anchor_ids;
  int64_t count, places, step;  // The negatives, the places for anchors, and those of one tile.
  const int64_t* anchors;
  int64_t* negatives;
  Rows<A> scaled, tile;

  Logits(const Context& context, const Array& vectors, const Array& from, const Array& against)
      : z{vectors.as<A>(vectors.rows * vectors.cols), vectors.cols},
        anchor_ids(context, from, from.rows, vectors.rows, Mistake::anchor),
        count(against.rows),
        places(std::min(from.rows, vectors.rows)),
        step(std::clamp<int64_t>(kScoresSide * kScoresSide / (count + 1), 1, int64_t{kScoresSide})),
        anchors(distinct(context, anchor_ids, from.rows, vectors.rows, places)),
        negatives(context.scratch<int64_t>(count)),
        scaled{context.scratch<A>(count * z.width), z.width},
        tile{context.scratch<A>(std::min(step, places) * count), count} {}

  // Fills the tile for the anchors from `top` on, and returns their number.
  int64_t compute(const Context& context, int64_t top) const {
    const int64_t height = std::min(step, places - top);
    multiply<A>(context, {height, count, z.width}, Gathered<A>{z, anchors + top}, scaled, tile);
    return height;
  }
};

template <class A>
Logits<A> prepare(const Context& context, Array z, Array anchors, Array negatives, A scale) {
  const Ids ids(context, negatives, negatives.rows, z.rows, Mistake::negative);
  const Logits<A> all(context, z, anchors, negatives);
  const int64_t width = z.cols;
  for_each(context, all.count * std::max<int64_t>(width, 1), [=] __device__(int64_t at) {
    if (at < all.count) all.negatives[at] = ids[at];
    if (width > 0) all.scaled.data[at] = scale * all.z(ids[at / width], at % width);
  });
  return all;
}

template <class A>
void forward(const Context& context, Array z, Array anchors, Array positives, Array negatives,
             double scale, Array loss, Array coeff, Array normalisers) {
  const Logits<A> all = prepare<A>(context, z, anchors, negatives, scale);
  const int64_t pairs = anchors.rows, width = z.cols;
  const Ids targets(context, positives, pairs, z.rows, Mistake::positive);
  A *logs = normalisers.as<A>(z.rows), *coeffs = coeff.as<A>(pairs);
  if (z.rows > 0) check(cudaMemsetAsync(logs, 0, z.rows * sizeof(A), stream_of(context)));

  using P = Pack<A, 1>;
  for (int64_t top = 0; top < all.places; top += all.step) {
    const auto reduce = [=] __device__(int64_t i, const Group& group) {
      A most = std::numeric_limits<A>::lowest(), sum = 0;
      group.along<P>(all.count, [&](int64_t k) { most = std::fmax(most, all.tile(i, k)); });
      for (int step = group.lanes / 2; step > 0; step /= 2) {
        most = std::fmax(most, __shfl_xor_sync(kWholeWarp, most, step));
      }
      group.along<P>(all.count, [&](int64_t k) { sum += std::exp(all.tile(i, k) - most); });
      sum = group.sum(sum);
      const int64_t row = all.anchors[top + i];
      if (group.leads() && row >= 0) logs[row] = most + std::log(sum);
    };
    for_each_group(context, all.compute(context, top), lanes_for<P>(all.count), reduce);
  }

  const A factor = scale;
  const auto score = [=] __device__(int64_t pair, const Group& group) {
    const int64_t anchor = all.anchor_ids[pair];
    const A dot =
        group.dot<P>(all.z.data + anchor * width, all.z.data + targets[pair] * width, width);
    const auto term = softplus(logs[anchor] - factor * dot);
    if (group.leads()) coeffs[pair] = -factor * term.derivative / pairs;
    return term.value;
  };
  mean_over_groups(context, pairs, lanes_for<P>(width), pairs, loss.as<A>(1), score);
}

template <class A>
void backward(const Context& context, Array z, Array anchors, Array negatives, double scale,
              Array normalisers, Array weights, Array grad_z) {
  const Logits<A> all = prepare<A>(context, z, anchors, negatives, scale);
  const int64_t width = z.cols, count = all.count;
  const A *logs = normalisers.as<A>(z.rows), *factors = weights.as<A>(z.rows);
  A* grads = grad_z.as<A>(z.rows * width);
  const int64_t parts = ceil_div(std::min(all.step, all.places), kAnchorsAPart);
  A* partials = zeroed_scratch<A>(context, parts * count * width);

  for (int64_t top = 0; top < all.places; top += all.step) {
    const int64_t height = all.compute(context, top);
    const int64_t* ids = all.anchors + top;
    for_each(context, height * count, [=] __device__(int64_t at) {
      const int64_t row = ids[at / count];
      all.tile.data[at] = row < 0 ? 0 : factors[row] * std::exp(all.tile.data[at] - logs[row]);
    });
    const auto to_anchor = [=] __device__(int64_t i, int64_t column, int64_t, A sum) {
      if (ids[i] >= 0) grads[ids[i] * width + column] += sum;
    };
    multiply<A>(context, {height, width, count}, all.tile,
                Transposed<Gathered<A>>{{all.z, all.negatives}}, to_anchor);
    const auto to_negative = [=] __device__(int64_t k, int64_t column, int64_t part, A sum) {
      partials[(part * count + k) * width + column] += sum;
    };
    multiply<A>(context, {count, width, height, parts}, Transposed<Rows<A>>{all.tile},
                Transposed<Gathered<A>>{{all.z, ids}}, to_negative);
  }

  if (parts == 0) return;
  for_each(context, count * width, [=] __device__(int64_t at) {
    for (int64_t part = 1; part < parts; ++part)
      partials[at] += partials[part * count * width + at];
  });
  // A negative may be listed twice, so one thread adds all of a column.
  for_each(context, width, [=] __device__(int64_t column) {
    for (int64_t k = 0; k < count; ++k) {
      grads[all.negatives[k] * width + column] += partials[k * width + column];
    }
  });
}

}  // namespace

void softmax_forward(const Context& context, Array z, Array anchors, Array positives,
                     Array negatives, double scale, Array loss, Array coeff, Array normalisers) {
  const auto run = z.dtype == DType::float64 ? forward<double> : forward<float>;
  run(context, z, anchors, positives, negatives, scale, loss, coeff, normalisers);
}

void softmax_backward(const Context& context, Array z, Array anchors, Array negatives, double scale,
                      Array normalisers, Array weights, Array grad_z) {
  const auto run = z.dtype == DType::float64 ? backward<double> : backward<float>;
  run(context, z, anchors, negatives, scale, normalisers, weights, grad_z);
}

}  // namespace crgnn::cuda
