#include "cuda/row_sums.cuh"
#include "functions.h"

namespace crgnn::cuda {
namespace {

template <class P>
void multiply(const Context& context, Csr matrix, Array x, Array gather, Array scatter,
              Array addend, Array bias, Array slope, Array out, Array pre) {
  using T = typename P::Stored;
  using A = typename P::Sum;
  const Pattern a = pattern_of(context, matrix);
  const int64_t width = x.cols;
  const Window<T> sources = x.window<T>(a.cols, width);
  const Window<T> addends = addend.optional_window<T>(a.rows, width);
  const A* biases = bias.optional<A>(width);
  const A* slopes = slope.optional<A>(width);
  const Window<T> outs = out.window<T>(a.rows, width);
  T* pres = pre.optional<T>(a.rows * width);
  const int32_t* from = checked_permutation(context, gather, a.cols);
  const int32_t* to = checked_permutation(context, scatter, a.rows);

  const auto term = [=] __device__(int32_t source, int64_t column) {
    return P::fetch(sources.row(source) + column);
  };
  const auto finish = [=] __device__(int32_t row, int64_t column, P sum) {
    if (addends.data) sum.add(P::load(addends.row(row) + column));
    if (biases) sum.add(P::load(biases + column));
    if (pres) sum.store(pres + row * width + column);
    if (slopes) {
      const P leaks = P::load(slopes + column);
      for (int i = 0; i < P::kSize; ++i) sum[i] = prelu(sum[i], leaks[i]);
    }
    sum.store(outs.row(to ? to[row] : row) + column);
  };
  for_each_row_sum<P>(context, a, matrix.values.as<A>(a.entries), from, width, term, finish);
}

int64_t segment_length(int64_t line, int64_t width) {
  // One group adds up a hub's pieces, and there may be line / length of them.
  const int64_t for_hubs = static_cast<int64_t>(std::sqrt(line)) / tuning::hub_divisor;
  const int64_t for_memory = ceil_div(line, ceil_div(tuning::most_piece_values, width));
  return std::min<int64_t>(std::max({tuning::shortest_segment, for_hubs, for_memory}), 1 << 30);
}

}  // namespace

Segments segments_of(const Context& context, const Pattern& a, int64_t width) {
  const int64_t length = segment_length(a.entries + a.rows, width);
  const int64_t count = ceil_div(a.entries + a.rows, length);
  const Kept<int32_t> kept = context.kept<int32_t>(length, count + 1);
  int32_t* first_rows = kept.data;
  for_each(context, kept.filled ? 0 : count + 1, [=] __device__(int64_t segment) {
    const auto starts_earlier = [&](int64_t row) {
      return a.indptr[row] < segment * length - row;
    };
    first_rows[segment] = segment == count ? a.rows : count_leading(a.rows, starts_earlier);
  });
  return {count, length, first_rows};
}

void spmm(const Context& context, Csr a, Array x, Array gather, Array scatter, Array addend,
          Array bias, Array slope, Array out, Array pre) {
  with_pack({x, addend, bias, slope, out, pre}, [&](auto pack) {
    multiply<decltype(pack)>(context, a, x, gather, scatter, addend, bias, slope, out, pre);
  });
}

}  // namespace crgnn::cuda
