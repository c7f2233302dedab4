#include "neighbours.h"

#include "cpu/checks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// Roughly what one draw or search costs, in multiply-adds.
constexpr int64_t kDrawWork = 64;
constexpr int64_t kNodesAhead = 8;

Neighbours neighbours_of(const Pattern& a, int64_t node) {
  a.check_row(node);
  return {a.indices + a.indptr[node], a.indptr[node + 1] - a.indptr[node], node};
}

const int64_t* checked_nodes(const Array& nodes, const Pattern& a) {
  return checked_ids(nodes, nodes.rows, std::min(a.rows, a.cols), Mistake::node);
}

}  // namespace

void topk_neighbours(Csr matrix, Array z, Array nodes, Array chosen, Array counts) {
  with_storage_type(z.dtype, [&](auto zero) {
    using T = decltype(zero);
    using A = Acc<T>;
    const Pattern a = pattern_of(matrix);
    const int64_t k = chosen.cols, width = z.cols;
    const T* vectors = z.as<T>(a.cols * width);
    const int64_t* ids = checked_nodes(nodes, a);
    int64_t* all_best = chosen.as<int64_t>(nodes.rows * k);
    int64_t* found = counts.as<int64_t>(nodes.rows);
    const int64_t node_work = width * (1 + a.entries / std::max<int64_t>(a.rows, 1));

    Chunks(nodes.rows, node_work).run([=](int64_t, int64_t begin, int64_t end) {
      const Scratch<A> scores(k);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t node = ids[i];
        const Neighbours neighbours = neighbours_of(a, node);
        check_range(a.indices + a.indptr[node], a.indptr[node + 1] - a.indptr[node], a.cols,
                    Mistake::column);
        int64_t* best = all_best + i * k;
        std::fill_n(best, k, node);
        for (int64_t j = 0; j < neighbours.size(); ++j) {
          const T* upcoming = vectors + neighbours[std::min(j + 2, neighbours.size() - 1)] * width;
          const A score =
              dot(vectors + neighbours[j] * width, vectors + node * width, width, upcoming);
          int64_t place = std::min(j, k);
          for (; place > 0 && scores[place - 1] < score; --place) {
            if (place < k) scores[place] = scores[place - 1], best[place] = best[place - 1];
          }
          if (place < k) scores[place] = score, best[place] = neighbours[j];
        }
        found[i] = std::min(k, neighbours.size());
      }
    });
  });
}

void sample_neighbours(Csr matrix, Array nodes, Array seed, Array chosen, Array counts) {
  const Pattern a = pattern_of(matrix);
  const int64_t k = chosen.cols;
  const int64_t* ids = checked_nodes(nodes, a);
  const Random random(*seed.as<int64_t>(1), Purpose::neighbours);
  int64_t* all_picks = chosen.as<int64_t>(nodes.rows * k);
  int64_t* found = counts.as<int64_t>(nodes.rows);

  Chunks(nodes.rows, k * kDrawWork).run([=](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      found[i] = neighbours_of(a, ids[i]).sample(random, i * k, k, all_picks + i * k);
    }
  });
}

void sample_non_neighbours(Csr matrix, Array nodes, Array seed, Array chosen) {
  const Pattern a = pattern_of(matrix);
  const int64_t k = chosen.cols;
  const int64_t* ids = checked_nodes(nodes, a);
  const Random random(*seed.as<int64_t>(1), Purpose::non_neighbours);
  int64_t* picks = chosen.as<int64_t>(nodes.rows * k);

  Chunks(nodes.rows, k * kDrawWork).run([=](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      __builtin_prefetch(a.indptr + ids[std::min(i + 2 * kNodesAhead, end - 1)]);
      const int64_t* later = a.indptr + ids[std::min(i + kNodesAhead, end - 1)];
      for (int64_t entry : {later[0], later[1] - 1}) __builtin_prefetch(a.indices + entry);
      const Neighbours neighbours = neighbours_of(a, ids[i]);
      const int64_t free = a.cols - 1 - neighbours.size();
      if (free <= 0) refuse(Mistake::no_negative, ids[i]);
      for (int64_t at = i * k; at < (i + 1) * k; ++at) {
        picks[at] = neighbours.non_neighbour(random.below(free, at));
      }
    }
  });
}

}  // namespace crgnn::CRGNN_ISA
