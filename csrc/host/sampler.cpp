#include "host/sampler.h"

#include "cpu/checks.h"
#include "host/numbering.h"
#include "neighbours.h"

namespace crgnn::host {
namespace {

using namespace CRGNN_ISA;

constexpr int64_t kEntryWork = 64;  // A cache miss, in multiply-adds.
constexpr int64_t kRowsAhead = 4, kEntriesAhead = 16;

struct Block {
  int64_t rows, entries;
  const int64_t* indptr;
  int32_t* indices;
  float* values;

  Block(const Csr& block, int64_t rows)
      : rows(rows),
        entries(block.indices.rows),
        indptr(block.indptr.as<int64_t>(rows + 1)),
        indices(block.indices.as<int32_t>(entries)),
        values(block.values.as<float>(entries)) {
    if (indptr[0] != 0 || indptr[rows] != entries || !std::is_sorted(indptr, indptr + rows + 1)) {
      refuse(Mistake::indptr);
    }
  }

  void check_size(int64_t row, int64_t size) const {
    if (indptr[row + 1] - indptr[row] != size) refuse(Mistake::indptr);
  }

  // New numbers do not ascend as the old ones did.
  void sort_rows() const {
    Chunks(rows, kEntryWork, indptr).run([this](int64_t, int64_t begin, int64_t end) {
      std::vector<std::pair<int32_t, float>> row;
      for (int64_t i = begin; i < end; ++i) {
        row.clear();
        for (int64_t e = indptr[i]; e < indptr[i + 1]; ++e) row.emplace_back(indices[e], values[e]);
        std::sort(row.begin(), row.end(), [](auto a, auto b) { return a.first < b.first; });
        for (int64_t e = indptr[i]; e < indptr[i + 1]; ++e) {
          std::tie(indices[e], values[e]) = row[e - indptr[i]];
        }
      }
    });
  }
};

const int64_t* checked_nodes(const Array& nodes, const Pattern& a) {
  if (a.rows != a.cols) throw std::invalid_argument("the adjacency must be square");
  return checked_ids(nodes, nodes.rows, a.rows, Mistake::node);
}

Numbering numbered(const int64_t* ids, int64_t count, int64_t most, const Pattern& a) {
  Numbering numbering(most, a.rows);
  for (int64_t i = 0; i < count; ++i) {
    if (numbering.add(ids[i]) != i) throw std::invalid_argument("the nodes must be distinct");
  }
  return numbering;
}

// Fills the block, with the graph's own column numbers.
void draw(const Pattern& a, const float* weights, const int64_t* ids, int64_t fanout, bool mean,
          const Random& random, const Block& out) {
  Chunks(out.rows, kEntryWork, out.indptr).run([&](int64_t, int64_t begin, int64_t end) {
    std::vector<int64_t> places;
    for (int64_t i = begin; i < end; ++i) {
      __builtin_prefetch(a.indptr + ids[std::min(i + 2 * kRowsAhead, end - 1)]);
      const int64_t* upcoming = a.indptr + ids[std::min(i + kRowsAhead, end - 1)];
      __builtin_prefetch(a.indices + (upcoming[0] + upcoming[1]) / 2);

      a.check_row(ids[i]);
      const int64_t first = a.indptr[ids[i]], entries = a.indptr[ids[i] + 1] - first;
      const Neighbours neighbours(a.indices + first, entries, ids[i]);
      if (neighbours.size() == entries) throw std::invalid_argument("a node has no self-loop");
      const int64_t count = std::min(fanout, neighbours.size());
      out.check_size(i, count + 1);
      places.resize(count + 1);
      neighbours.sample_places(random, i * fanout, count, places.data());
      places[count] = neighbours.loop_place();

      int32_t* columns = out.indices + out.indptr[i];
      float* values = out.values + out.indptr[i];
      float total = 0;
      for (int64_t j = 0; j <= count; ++j) {
        columns[j] = a.indices[first + places[j]];
        total += values[j] = weights[first + places[j]];
      }
      const float scale = mean ? 1 / total : float(neighbours.size()) / std::max<int64_t>(count, 1);
      for (int64_t j = 0; j < count + mean; ++j) values[j] *= scale;
    }
  });
}

}  // namespace

int64_t sample_block(Csr matrix, Array nodes, int64_t fanout, bool mean, Array seed, Csr block,
                     Array sources) {
  if (fanout < 0 || fanout > INT32_MAX) throw std::invalid_argument("the fan-out is out of range");
  const Pattern a = pattern_of(matrix);
  const int64_t* ids = checked_nodes(nodes, a);
  const Block out(block, nodes.rows);
  const int64_t most = std::min(out.entries, a.rows);
  int64_t* found = sources.as<int64_t>(most);
  const Random random(*seed.as<int64_t>(1), Purpose::neighbours);
  draw(a, matrix.values.as<float>(a.entries), ids, fanout, mean, random, out);
  check_range(out.indices, out.entries, a.cols, Mistake::column);

  // On one thread, so that the numbers do not depend on a race.
  Numbering numbering = numbered(ids, nodes.rows, most, a);
  std::copy_n(ids, nodes.rows, found);
  for (int64_t e = 0; e < out.entries; ++e) {
    numbering.prefetch(out.indices[std::min(e + kEntriesAhead, out.entries - 1)]);
    const int32_t node = out.indices[e], next = numbering.size();
    if ((out.indices[e] = numbering.add(node)) == next) found[next] = node;
  }
  out.sort_rows();
  return numbering.size();
}

void draw_ranks(Array degrees, int64_t fanout, Array seed, Array ranks) {
  const int64_t* sizes = degrees.as<int64_t>(degrees.rows);
  int64_t *drawn = ranks.as<int64_t>(ranks.rows), filled = 0;
  const Random random(*seed.as<int64_t>(1), Purpose::neighbours);
  for (int64_t i = 0; i < degrees.rows; ++i) {
    const int64_t count = std::min(fanout, sizes[i]);
    if (count < 0 || count > ranks.rows - filled) refuse(Mistake::indptr);
    sample_ranks(random, i * fanout, sizes[i], count, drawn + filled);
    filled += count;
  }
  if (filled != ranks.rows) refuse(Mistake::indptr);
}

void induced_block(Csr matrix, Array nodes, Csr block) {
  const Pattern a = pattern_of(matrix);
  const int64_t* ids = checked_nodes(nodes, a);
  const int64_t count = nodes.rows;
  const float* weights = matrix.values.as<float>(a.entries);
  // Nearly every search fails, and one in a table this empty ends at its first slot.
  const Numbering numbering = numbered(ids, count, 8 * count, a);
  const auto for_each_entry = [&](int64_t i, const auto& visit) {
    a.check_row(ids[i]);
    const int32_t *first = a.indices + a.indptr[ids[i]], *last = a.indices + a.indptr[ids[i] + 1];
    if (last - first > 32 * count) {  // A hub: its row is searched, not read.
      for (int32_t j = 0; j < count; ++j) {
        const int32_t* at = std::lower_bound(first, last, ids[j]);
        if (at != last && *at == ids[j]) visit(j, at - a.indices);
      }
      return;
    }
    for (const int32_t* at = first; at != last; ++at) {
      if (const int32_t j = numbering.find(*at); j != Numbering::kAbsent) visit(j, at - a.indices);
    }
  };
  const Chunks chunks(count, kEntryWork * (1 + a.entries / std::max<int64_t>(a.rows, 1)));

  if (!block.indices.present()) {
    int64_t* indptr = block.indptr.as<int64_t>(count + 1);
    std::fill_n(indptr, count + 1, 0);
    chunks.run([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) for_each_entry(i, [&](auto...) { ++indptr[i + 1]; });
    });
    for (int64_t i = 0; i < count; ++i) indptr[i + 1] += indptr[i];
    return;
  }
  const Block out(block, count);
  chunks.run([&](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t at = out.indptr[i];
      for_each_entry(i, [&](int32_t column, int64_t entry) {
        if (at == out.indptr[i + 1]) refuse(Mistake::indptr);
        out.indices[at] = column, out.values[at++] = weights[entry];
      });
      out.check_size(i, at - out.indptr[i]);
    }
  });
  out.sort_rows();
}

void permutation_slice(Array seed, int64_t size, int64_t first, Array out) {
  if (first < 0 || out.rows > size - first) throw std::out_of_range("the slice is out of range");
  const int64_t key = *seed.as<int64_t>(1);
  const Permutations permutations(size);
  int64_t* entries = out.as<int64_t>(out.rows);
  for (int64_t i = 0; i < out.rows; ++i) entries[i] = permutations.entry(key, first + i);
}

}  // namespace crgnn::host
