#include <utility>

#include "cpu/checks.h"
#include "cpu/softplus.h"
#include "kernels.h"

namespace crgnn::CRGNN_ISA {
namespace {

// Roughly what these cost an item, in multiply-adds.
constexpr int64_t kSortWork = 32, kSoftplusWork = 16;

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

// A stable counting sort. items(begin, end, visit) calls visit(key, values...) for a part of the
// input, and place(at, values...) stores an item. `starts` gets keys + 1 offsets.
template <class Items, class Place>
void sort_by_key(int64_t size, int64_t keys, int64_t* starts, const Items& items,
                 const Place& place) {
  // Each part has a count for every key, so there are few.
  const Chunks parts(size, kSortWork, nullptr, std::min(thread_count(), 1 + size / (keys + 1)));
  const Scratch<int64_t> cursors(parts.count() * keys);
  parts.run([&](int64_t part, int64_t begin, int64_t end) {
    items(begin, end, [own = &cursors[part * keys]](int64_t key, auto...) { ++own[key]; });
  });
  starts[0] = 0;
  for (int64_t key = 0, at = 0; key < keys; starts[++key] = at) {
    for (int64_t part = 0; part < parts.count(); ++part)
      at += std::exchange(cursors[part * keys + key], at);
  }
  parts.run([&](int64_t part, int64_t begin, int64_t end) {
    items(begin, end, [&, own = &cursors[part * keys]](int64_t key, auto... values) {
      place(own[key]++, values...);
    });
  });
}

template <class A>
void sort_terms(const Pairs& pairs, const Array& coeff, int receivers, const Csr& terms) {
  const int64_t rows = pattern_of(terms).rows, products = pairs.count * pairs.slots;
  const int64_t count = products * (bool(receivers & kAnchors) + bool(receivers & kTargets));
  const A* coeffs = coeff.as<A>(products);
  int32_t* columns = terms.indices.as<int32_t>(count);
  A* values = terms.values.as<A>(count);
  const auto items = [=](int64_t begin, int64_t end, const auto& visit) {
    for (int64_t pair = begin; pair < end; ++pair) {
      for (int64_t slot = 0; slot < pairs.slots; ++slot) {
        const int64_t anchor = pairs.anchor(pair, slot), target = pairs.target(pair, slot);
        const A coeff = coeffs[pair * pairs.slots + slot];
        if (receivers & kAnchors) visit(anchor, target, coeff);
        if (receivers & kTargets) visit(target, anchor, coeff);
      }
    }
  };
  sort_by_key(pairs.count, rows, terms.indptr.as<int64_t>(rows + 1), items,
              [=](int64_t at, int64_t column, A coeff) {
                columns[at] = static_cast<int32_t>(column);
                values[at] = coeff;
              });
}

// Writes the products of the slots from first to last, for the pairs that pair_at gives in turn.
template <class T, class PairAt>
void multiply_pairs(const Pairs& pairs, int64_t first, int64_t last, const T* anchors,
                    const T* targets, int64_t width, const PairAt& pair_at, Acc<T>* products) {
  const int64_t ahead = rows_ahead<T>(width);
  Chunks(pairs.count, (last - first) * width).run([=](int64_t, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      const int64_t pair = pair_at(at), next = pair_at(std::min(at + ahead, end - 1));
      const int64_t later = pair_at(std::min(at + 4 * ahead, end - 1));
      __builtin_prefetch(pairs.negatives + later * (pairs.slots - 1));
      __builtin_prefetch(pairs.negative_anchors + later);
      for (int64_t slot = first; slot < last; ++slot) {
        products[pair * pairs.slots + slot] = dot(targets + pairs.target(pair, slot) * width,
                                                  anchors + pairs.anchor(pair, slot) * width, width,
                                                  targets + pairs.target(next, slot) * width);
      }
    }
  });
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

    const auto multiply = [&](int64_t first, int64_t last, const auto& pair_at) {
      multiply_pairs(pairs, first, last, anchor_rows, target_rows, width, pair_at, coeffs);
    };
    // Negative anchors come in no order. Where they repeat, sorting them halves the rows to fetch.
    const bool sorted = lists.negative_anchors.present() && pairs.count > 2 * queries.rows;
    multiply(0, sorted ? 1 : pairs.slots, [](int64_t at) { return at; });
    if (sorted) {
      const Scratch<int64_t> order(pairs.count), starts(queries.rows + 1);
      const auto items = [=](int64_t begin, int64_t end, const auto& visit) {
        for (int64_t pair = begin; pair < end; ++pair) visit(pairs.negative_anchors[pair], pair);
      };
      sort_by_key(pairs.count, queries.rows, starts.data(), items,
                  [&](int64_t at, int64_t pair) { order[at] = pair; });
      multiply(1, pairs.slots, [&](int64_t at) { return order[at]; });
    }

    const Chunks chunks(pairs.count, pairs.slots * kSoftplusWork);
    const PartialSums<double> losses(chunks, 1);
    chunks.run([=, &losses](int64_t chunk, int64_t begin, int64_t end) {
      for (int64_t pair = begin; pair < end; ++pair) coeffs[pair * pairs.slots] *= -1;
      for (int64_t at = begin * pairs.slots; at < end * pairs.slots; at += kLanes<A>) {
        const int count = std::min<int64_t>(kLanes<A>, end * pairs.slots - at);
        *losses.of(chunk) +=
            softplus_in_place<A>(coeffs + at, count, 1.0 / pairs.count) / pairs.count;
      }
      for (int64_t pair = begin; pair < end; ++pair) coeffs[pair * pairs.slots] *= -1;
    });
    losses.total(loss.as<A>(1));
  });
}

void nce_terms(PairLists lists, Array coeff, int receivers, Csr terms) {
  const int64_t rows = terms.indptr.rows - 1;
  const Pairs pairs(receivers & kAnchors ? rows : terms.cols,
                    receivers & kTargets ? rows : terms.cols, lists);
  const auto sort = coeff.dtype == DType::float64 ? sort_terms<double> : sort_terms<float>;
  sort(pairs, coeff, receivers, terms);
}

}  // namespace crgnn::CRGNN_ISA
