#include "cuda/entry_dots.cuh"
#include "cuda/groups.cuh"
#include "neighbours.h"

namespace crgnn::cuda {
namespace {

Ids checked_nodes(const Context& context, const Array& nodes, const Pattern& a) {
  return {context, nodes, nodes.rows, std::min(a.rows, a.cols), Mistake::node};
}

__device__ Neighbours neighbours_of(const Pattern& a, int64_t node) {
  const Span span = a.entries_of(node);
  return {a.indices + span.begin, span.end - span.begin, node};
}

template <class A>
struct Candidate {
  static constexpr int32_t kNone = std::numeric_limits<int32_t>::max();
  A score;
  int32_t id;

  __device__ bool beats(const Candidate& other) const {
    return score > other.score || (score == other.score && id < other.id);
  }
};

// The best of a row's entries that `previous` beats, on every lane of the warp.
template <class A>
__device__ Candidate<A> next_best(const Pattern& a, const A* scores, int64_t node,
                                  Candidate<A> previous, int lane) {
  const A lowest = -std::numeric_limits<A>::infinity();
  const Span span = a.entries_of(node);
  Candidate<A> best{lowest, Candidate<A>::kNone};
  for (int64_t entry = span.begin + lane; entry < span.end; entry += kWarp) {
    const A score = scores[entry];
    const Candidate<A> other{score == score ? score : lowest, a.indices[entry]};
    if (other.id != node && previous.beats(other) && other.beats(best)) best = other;
  }
  for (int step = kWarp / 2; step > 0; step /= 2) {
    const Candidate<A> other{__shfl_xor_sync(kWholeWarp, best.score, step),
                             __shfl_xor_sync(kWholeWarp, best.id, step)};
    if (other.beats(best)) best = other;
  }
  return best;
}

// The products, which are nearly all the work, are balanced by entry. Then a warp for each node
// picks from its scores k times.
template <class A>
void choose_best(const Context& context, const Pattern& a, Array z, Array nodes, Array chosen,
                 Array counts) {
  const int64_t k = chosen.cols;
  const Ids ids = checked_nodes(context, nodes, a);
  int64_t* all_best = chosen.as<int64_t>(nodes.rows * k);
  int64_t* found = counts.as<int64_t>(nodes.rows);
  if (nodes.rows == 0) return;

  // Rows past the last column are not nodes, so none of them is wanted and z needs no such rows.
  bool* wanted = zeroed_scratch<bool>(context, a.rows);
  for_each(context, nodes.rows, [=] __device__(int64_t i) { wanted[ids[i]] = true; });
  A* scores = context.scratch<A>(a.entries);
  const Array left{z.data, a.rows, z.cols, z.dtype};
  entry_dots(context, a, wanted, left, z, {}, {scores, a.entries, 1, kDType<A>});

  for_each_group(context, nodes.rows, kWarp, [=] __device__(int64_t i, const Group& group) {
    if (!group.real) return;  // The group is the whole warp.
    const int64_t node = ids[i];
    Candidate<A> pick{std::numeric_limits<A>::infinity(), -1};
    int64_t count = 0;
    for (; count < k; ++count) {
      pick = next_best(a, scores, node, pick, group.lane);
      if (pick.id == Candidate<A>::kNone) break;
      if (group.leads()) all_best[i * k + count] = pick.id;
    }
    for (int64_t j = count + group.lane; j < k; j += kWarp) all_best[i * k + j] = node;
    if (group.leads()) found[i] = count;
  });
}

}  // namespace

void topk_neighbours(const Context& context, Csr matrix, Array z, Array nodes, Array chosen,
                     Array counts) {
  const auto choose = z.dtype == DType::float64 ? choose_best<double> : choose_best<float>;
  choose(context, pattern_of(context, matrix), z, nodes, chosen, counts);
}

void sample_neighbours(const Context& context, Csr matrix, Array nodes, Array seed, Array chosen,
                       Array counts) {
  const Pattern a = pattern_of(context, matrix);
  const int64_t k = chosen.cols;
  const Ids ids = checked_nodes(context, nodes, a);
  const int64_t* key = seed.as<int64_t>(1);
  int64_t* picks = chosen.as<int64_t>(nodes.rows * k);
  int64_t* found = counts.as<int64_t>(nodes.rows);
  for_each(context, nodes.rows, [=] __device__(int64_t i) {
    const Random random(*key, Purpose::neighbours);
    found[i] = neighbours_of(a, ids[i]).sample(random, i * k, k, picks + i * k);
  });
}

void sample_non_neighbours(const Context& context, Csr matrix, Array nodes, Array seed,
                           Array chosen) {
  const Pattern a = pattern_of(context, matrix);
  const int64_t k = chosen.cols;
  const Ids ids = checked_nodes(context, nodes, a);
  const int64_t* key = seed.as<int64_t>(1);
  int64_t* picks = chosen.as<int64_t>(nodes.rows * k);
  for_each(context, nodes.rows * k, [=] __device__(int64_t at) {
    const int64_t node = ids[at / k];
    const Neighbours neighbours = neighbours_of(a, node);
    const int64_t free = a.cols - 1 - neighbours.size();
    if (free <= 0) report(a.fault, Mistake::no_negative, node);
    const Random random(*key, Purpose::non_neighbours);
    picks[at] = free > 0 ? neighbours.non_neighbour(random.below(free, at)) : node;
  });
}

}  // namespace crgnn::cuda
