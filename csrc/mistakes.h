// What a kernel can find wrong with the indices that it is given, and the error for each.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace crgnn {

enum class Mistake {
  // An index outside [0, limit) in one of these:
  column = 1,
  permutation,
  anchor,
  positive,
  negative,
  negative_anchor,
  node,
  pair,
  query,
  // The rest:
  indptr,
  repeat,
  no_negative,
  time,
};

[[noreturn]] inline void refuse(Mistake mistake, int64_t index = 0, int64_t limit = 0) {
  const std::string id = std::to_string(index);
  switch (mistake) {
    case Mistake::indptr:
      throw std::invalid_argument("indptr must rise from 0 to the number of entries");
    case Mistake::repeat:
      throw std::invalid_argument("permutation holds " + id + " twice");
    case Mistake::no_negative:
      throw std::invalid_argument("node " + id +
                                  " is adjacent to every other node, so it has no negative");
    case Mistake::time:
      throw std::invalid_argument("times and cutoffs must be finite");
    default:
      const char* lists[] = {
          "the sparse matrix", "permutation", "anchors", "positives", "negatives",
          "negative_anchors",  "nodes",       "pairs",   "queries"};
      throw std::out_of_range(lists[static_cast<int>(mistake) - 1] + (" holds the index " + id) +
                              ", outside [0, " + std::to_string(limit) + ")");
  }
}

}  // namespace crgnn
