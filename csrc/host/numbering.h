// Numbers the nodes of a batch from 0, in a hash table that is sized for the batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace crgnn::host {

class Numbering {
 public:
  static constexpr int32_t kAbsent = -1;

  Numbering(int64_t most, int64_t graph_nodes) {
    int bits = 1;
    while ((int64_t{1} << bits) < std::min(2 * most, graph_nodes + 1)) ++bits;
    slots_.resize(int64_t{1} << bits);
    // A table with a slot for every node needs no hash, and has no collisions.
    if ((int64_t{1} << bits) <= graph_nodes) factor_ = 0x9e3779b97f4a7c15, shift_ = 64 - bits;
  }

  int32_t size() const { return size_; }
  int32_t find(int32_t node) const { return slots_[place(node)].number; }
  void prefetch(int32_t node) const { __builtin_prefetch(&slots_[home(node)]); }

  // The node's number: the next free one, if it is new.
  int32_t add(int32_t node) {
    Slot& slot = slots_[place(node)];
    if (slot.number == kAbsent) slot = {node, size_++};
    return slot.number;
  }

 private:
  struct Slot {
    int32_t node = 0, number = kAbsent;
  };

  uint64_t home(int32_t node) const {
    return ((static_cast<uint64_t>(node) * factor_) >> shift_) & (slots_.size() - 1);
  }

  uint64_t place(int32_t node) const {
    uint64_t at = home(node);
    while (slots_[at].number != kAbsent && slots_[at].node != node) {
      at = (at + 1) & (slots_.size() - 1);
    }
    return at;
  }

  std::vector<Slot> slots_;
  uint64_t factor_ = 1;
  int shift_ = 0;
  int32_t size_ = 0;
};

}  // namespace crgnn::host
