// What a sparse product with a matrix on disk is made with. It runs on the host whichever device
// multiplies, so that neither the matrix nor all of the other operand need fit on it.
#pragma once

#include "array.h"

namespace crgnn::host {

// Some rows and columns of S (A + loop × I), where S is diagonal.
//
// `a` is the rows of A from first_row on, with ascending columns and none on the diagonal. Its
// indptr may start above 0, and without values every entry is 1. `scales` is the diagonal of S,
// or absent for the identity.
//
// The block gets the block.cols columns from first_column on, numbered from 0. It must have room
// for all of a's entries and one more for each row. Returns how many it got. The product that
// follows checks their columns.
int64_t window_of(Csr a, int64_t first_row, int64_t first_column, double loop, Array scales,
                  Csr block);

}  // namespace crgnn::host
