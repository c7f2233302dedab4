// Runs a grid with a fiber for each thread of a block.
#pragma once

#include <cstdint>
#include <functional>

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, gridDim;

namespace emulator {

inline constexpr unsigned kMostThreads = 1024;
inline int64_t waits;  // How often the host has waited for a stream.
inline int64_t blocks_run;

// Blocks, and the warps between two barriers, run whole and in an order that changes at every
// launch. Code that leans on an order therefore reads stale values. A barrier or a shuffle that
// not all of its threads reach ends the process.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

void wait_for_block();

// What a lane of this warp passes.
uint64_t exchange(unsigned mask, uint64_t value, unsigned lane);

// A bit for each lane of this warp that passes true.
uint64_t vote(unsigned mask, bool value);

// A bit for each lane of this warp that passes the same value.
uint64_t match(unsigned mask, uint64_t value);

}  // namespace emulator
