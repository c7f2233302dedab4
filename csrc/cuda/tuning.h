// The sizes that only a card can settle. All are estimates, and benchmarks/tuning.py sweeps them.
// Another value may change the order of a sum, and so its last bits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

// Threads of a block. Four such blocks fill a multiprocessor of sm_75, at 64 registers a thread.
#ifndef CRGNN_BLOCK
#define CRGNN_BLOCK 256
#endif
// Threads that must fit a multiprocessor. If that is not said, ptxas spills registers to fit more.
#ifndef CRGNN_LEAST_THREADS
#define CRGNN_LEAST_THREADS 512
#endif
// Loads that a thread of a sparse product has in flight.
#ifndef CRGNN_LOADS
#define CRGNN_LOADS 4
#endif

namespace crgnn::cuda::tuning {

// The host alone reads these, so the sweep changes them without another build.
inline int64_t shortest_segment = 16;
inline int64_t hub_divisor = 16;             // A segment is at least √(rows + entries) over this.
inline int64_t most_piece_values = 1 << 24;  // 64 MB of float32 scratch
inline int64_t most_group_blocks = 4096;     // Several times what the largest cards hold at once.
inline int64_t least_rows_per_thread = 8;    // Of a sum down columns.
inline int64_t most_column_blocks = 2048;
inline int64_t most_table_slots = 1 << 14;  // Of a warp's accumulator: 160 KB in float32.
inline int64_t tile_side = 4096;            // Of a square tile of scores: 64 MB of float32.

// The other side of a tile of scores. A narrow tile is longer, which saves launches.
inline int64_t tile_length(int64_t side) {
  return std::clamp<int64_t>(tile_side * tile_side / std::max<int64_t>(side, 1), 1, 4 * tile_side);
}

// Every size above, by its name.
std::map<std::string, int64_t> current();

// Sets one that the host alone reads. No launch may be under way in another thread.
void adjust(const std::string& name, int64_t value);

}  // namespace crgnn::cuda::tuning
