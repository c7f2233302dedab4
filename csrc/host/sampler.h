// What a mini-batch is made with. These run on the host whichever device trains, so that the graph
// need not fit on it. Time follows the size of the output, never that of the graph.
//
// `a` is square, with float32 values and an entry on every place of its diagonal.
#pragma once

#include "array.h"

namespace crgnn::host {

// Row i of the block has nodes[i]'s self-loop and at most `fanout` of its neighbours: those that
// sample_neighbours draws. With `mean` its values sum to 1; otherwise the neighbours' are scaled up
// so that the row is an unbiased estimate of a's. Column c stands for the node sources[c]. The
// nodes, which must be distinct, come first, then the others as they are met. Returns how many
// sources there are. The caller fills the block's indptr, and leaves room in sources.
int64_t sample_block(Csr a, Array nodes, int64_t fanout, bool mean, Array seed, Csr block,
                     Array sources);

// The draws of sample_block, for rows that are not at hand: of each row's `degrees` neighbours,
// which at most `fanout` are taken. The rows' ranks follow each other.
void draw_ranks(Array degrees, int64_t fanout, Array seed, Array ranks);

// The rows and columns of a for distinct nodes, in their order. Call it without indices and values
// to fill the block's indptr, then with them.
void induced_block(Csr a, Array nodes, Csr block);

// Entries first, first + 1, … of the random_permutation of `size` items.
void permutation_slice(Array seed, int64_t size, int64_t first, Array out);

}  // namespace crgnn::host
