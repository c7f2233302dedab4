#include "counter_rng.h"
#include "cpu/checks.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// Roughly what one draw or search costs, in multiply-adds.
constexpr int64_t kDrawWork = 64;

// The columns of one row in ascending order, less the node's own.
class Neighbours {
 public:
  Neighbours(const Pattern& a, int64_t node) {
    a.check_row(node);
    first_ = a.indices + a.indptr[node];
    const int64_t entries = a.indptr[node + 1] - a.indptr[node];
    below_ = std::lower_bound(first_, first_ + entries, node) - first_;
    loop_ = below_ < entries && first_[below_] == node;
    size_ = entries - loop_;
  }

  int64_t size() const { return size_; }
  int64_t below_node() const { return below_; }
  int64_t operator[](int64_t i) const { return first_[i + (loop_ && i >= below_)]; }

 private:
  const int32_t* first_;
  int64_t below_, size_;
  bool loop_;
};

// The rank-th id that is neither the node nor a neighbour: a binary search, with no rejection.
int64_t non_neighbour(const Neighbours& neighbours, int64_t node, int64_t rank) {
  const auto taken = [&](int64_t i) {
    return i == neighbours.below_node() ? node : neighbours[i - (i > neighbours.below_node())];
  };
  int64_t low = 0, high = neighbours.size() + 1;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (taken(middle) - middle <= rank) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return rank + low;
}

const int64_t* checked_nodes(const Array& nodes, const Pattern& a) {
  return checked_ids(nodes, nodes.rows, std::min(a.rows, a.cols), "nodes");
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
        const Neighbours neighbours(a, node);
        check_range(a.indices + a.indptr[node], a.indptr[node + 1] - a.indptr[node], a.cols,
                    "the sparse matrix");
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
      const Neighbours neighbours(a, ids[i]);
      const int64_t count = found[i] = std::min(k, neighbours.size());
      int64_t* picks = all_picks + i * k;
      // Floyd's algorithm: every subset is equally likely, in `count` draws at any degree.
      for (int64_t j = 0; j < count; ++j) {
        const int64_t last = neighbours.size() - count + j;
        picks[j] = neighbours[last];
        if (count == neighbours.size()) continue;
        const int64_t drawn = neighbours[random.below(last + 1, i * k + j)];
        if (std::find(picks, picks + j, drawn) == picks + j) picks[j] = drawn;
      }
      std::fill(picks + count, picks + k, ids[i]);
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
      const Neighbours neighbours(a, ids[i]);
      const int64_t free = a.cols - 1 - neighbours.size();
      if (free <= 0) {
        throw std::invalid_argument("node " + std::to_string(ids[i]) +
                                    " is adjacent to every other node, so it has no negative");
      }
      for (int64_t at = i * k; at < (i + 1) * k; ++at) {
        picks[at] = non_neighbour(neighbours, ids[i], random.below(free, at));
      }
    }
  });
}

}  // namespace crgnn::CRGNN_ISA
