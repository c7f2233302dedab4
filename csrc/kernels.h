// The contract of every kernel. A back end is a namespace that defines them all.
//
// Outputs come last, are allocated by the caller and are overwritten unless a comment says
// otherwise. Matrices of node vectors share one storage type T; every other real array is Acc<T>.
// Index lists are int64. A seed is one int64 in memory, so that a captured step can advance it.
// No result depends on the number of threads.
#pragma once

#include "array.h"

namespace crgnn {

// pre = a · x[gather] + addend + bias and out[scatter] = PReLU(pre, slope). gather and scatter are
// permutations. All but a, x and out may be absent. x, addend and out may have gaps between rows.
using Spmm = void(Csr a, Array x, Array gather, Array scatter, Array addend, Array bias,
                  Array slope, Array out, Array pre);

// out[e] = left[row of e] · right[gather[column of e]]: the gradient of a's values.
using EdgeDots = void(Csr a, Array left, Array right, Array gather, Array out);

// grad_pre = (grad + coeff ⊗ direction) ⊙ PReLU'(pre); coeff and direction may be absent.
// sums is 2 × width: the gradients of the bias and of the slopes.
using PreluBackward = void(Array grad, Array pre, Array slope, Array coeff, Array direction,
                           Array grad_pre, Array sums);

// loss = mean softplus(sign · z_i · direction), 0 with no rows. coeff_i = ∂loss/∂(z_i · direction).
using RegForward = void(Array z, Array direction, double sign, Array loss, Array coeff,
                        Array grad_direction);

// grad_z = coeff ⊗ direction.
using RegBackward = void(Array coeff, Array direction, Array grad_z);

// RegForward with sign +1 on z = PReLU(a · x[gather] + bias), which is never stored. positive is
// rows × ⌈width / 32⌉ int32: bit c of a row says that its pre-activation c is above zero. sums is
// 3 × width: the gradients of the direction, the bias and the slopes.
using SpmmRegForward = void(Csr a, Array x, Array gather, Array bias, Array slope, Array direction,
                            Array loss, Array coeff, Array positive, Array sums);

// The gradient of x in SpmmRegForward, from a's transpose; added to grad_x if accumulate is set.
using SpmmRegBackward = void(Csr transposed, Array coeff, Array positive, Array scatter,
                             Array slope, Array direction, bool accumulate, Array grad_x);

// With q = anchor_z, or z where that is absent, and negative_anchors = anchors likewise:
// loss = mean (softplus(-q[anchors] · z[positives])
//              + Σ_k softplus(q[negative_anchors] · z[negatives_k])), 0 with no pairs.
// coeff is pairs × (1 + K): ∂loss/∂ each product.
using NceForward = void(Array z, Array anchor_z, PairLists lists, Array loss, Array coeff);

// The gradient of one product adds a multiple of the target's row to the anchor's, and the reverse.
// Sorted by the row that receives them, those terms are a sparse matrix, whose product with the
// other side's rows is the gradient. `terms` gets that matrix, with columns in any order.
enum Receivers { kAnchors = 1, kTargets = 2 };
using NceTerms = void(PairLists lists, Array coeff, int receivers, Csr terms);

// With s(i, j) = scale · z_i · z_j, z in Acc, and n_i = log Σ_k exp s(i, negatives_k):
// loss = mean softplus(n[anchors] - s(anchors, positives)), 0 with no pairs. coeff is
// ∂loss/∂(z[anchors] · z[positives]). grad_z, which may be absent, is the gradient through n alone.
using Softmax = void(Array z, Array anchors, Array positives, Array negatives, double scale,
                     Array loss, Array coeff, Array grad_z);

// out = a · x, in Acc. For x's columns from `split` on, `weights` stand in for a's values. x may
// have gaps between rows, and a's columns may be in any order.
using GatherSums = void(Csr a, Array weights, Array x, int64_t split, Array out);

// out[e] = left[row of e] · x[column of e]: the gradient of those weights. left is in Acc, and both
// may have gaps between rows.
using GatherDots = void(Csr a, Array left, Array x, Array out);

// x, in Acc, is cut into three parts before the columns `second` and `third`, and lengths has four
// columns. A row of out has each part at its length, and then the fourth length itself. If `unit`
// is set, that row is scaled to length 1. csrc/joining.h has the arithmetic.
using JoinForward = void(Array x, int64_t second, int64_t third, Array lengths, bool unit,
                         Array out);
using JoinBackward = void(Array x, int64_t second, int64_t third, Array lengths, bool unit,
                          Array grad, Array grad_x, Array grad_lengths);

// One step of Adam in place, on the values of `table` whose gradient in a · x is not zero. rate is
// one number, with the corrections for bias. All are in Acc. x and table may have gaps between
// rows, and a's columns may be in any order.
using SparseAdam = void(Csr a, Array x, Array rate, Array table, Array means, Array squares);

// Row i of chosen lists neighbours of nodes[i] in its first counts[i] places, then the node itself.
// A node is never its own neighbour. Top-k: largest z_i · z_j first, ties to the lower id.
using TopkNeighbours = void(Csr a, Array z, Array nodes, Array chosen, Array counts);
using SampleNeighbours = void(Csr a, Array nodes, Array seed, Array chosen, Array counts);

// Row i of chosen holds independent uniform draws from the columns that are neither nodes[i] nor
// its neighbours.
using SampleNonNeighbours = void(Csr a, Array nodes, Array seed, Array chosen);

// Row i of columns and values lists the largest entries of row i of a product, best first, ties to
// the lower column, then -1 and -∞. Entries that are NaN or -∞, or in exclude's pattern, are left
// out. exclude and middle may be absent. The sparse product, left · middle · right, has an entry
// wherever a term reaches; the dense one is queries · itemsᵀ, both in Acc.
using SparseProductTopk = void(Csr left, Csr middle, Csr right, Csr exclude, Array columns,
                               Array values);
using DenseProductTopk = void(Array queries, Array items, Csr exclude, Array columns, Array values);

// pairs is 2 × P. out[p] = Σ_c (left · middle)[u_p, c] · right[v_p, c] · weights[c], over the
// columns c that both rows have. middle may be absent.
using PairOverlaps = void(Csr left, Csr middle, Csr right, Array pairs, Array weights, Array out);

// With s = |tile|, adds (Σ s, Σ s log s) of each row to row_sums and, unless it is absent, of each
// column to col_sums. Both are float64 with two columns.
using EntropyTile = void(Array tile, Array row_sums, Array col_sums);

// Row r of a log belongs to the node owners[r]. Query q reduces the rows of the node queries[q]
// with times up to cutoffs[q], in order of time and then of r; no other row changes its bits. times
// and cutoffs are both int64 or both float64, values are in Acc, and partners may be absent. With H
// half-lives (float64) and C columns, the outputs are those of crgnn.ops.RowSummaries, in its
// order: counts 2 × Q int64, spans 3 × Q and decayed Q × H float64, extremes 3 × Q × C, moments 3 ×
// Q × H × C.
using SummarizeRows = void(int64_t nodes, Array owners, Array times, Array values, Array partners,
                           Array queries, Array cutoffs, Array half_lives, Array counts,
                           Array spans, Array decayed, Array extremes, Array moments);

// The seed's draws first, first + 1, …
using RandomIntegers = void(Array seed, int64_t high, int64_t first, Array out);
using RandomPermutation = void(Array seed, Array out);

// out = x[permutation], or out[permutation] = x if inverse is set.
using PermuteRows = void(Array x, Array permutation, bool inverse, Array out);

// out = a · b, or aᵀ · b, in float32; added to out if accumulate is set. a and b may each be stored
// in 16 bits, and have gaps between rows. A GPU has cuBLAS for it.
using DenseProduct = void(Array a, bool transposed, Array b, bool accumulate, Array out);

#define CRGNN_KERNELS(X)                        \
  X(Spmm, spmm)                                 \
  X(EdgeDots, edge_dots)                        \
  X(PreluBackward, prelu_backward)              \
  X(RegForward, reg_forward)                    \
  X(RegBackward, reg_backward)                  \
  X(SpmmRegForward, spmm_reg_forward)           \
  X(SpmmRegBackward, spmm_reg_backward)         \
  X(NceForward, nce_forward)                    \
  X(NceTerms, nce_terms)                        \
  X(Softmax, softmax)                           \
  X(GatherSums, gather_sums)                    \
  X(GatherDots, gather_dots)                    \
  X(JoinForward, join_forward)                  \
  X(JoinBackward, join_backward)                \
  X(SparseAdam, sparse_adam)                    \
  X(TopkNeighbours, topk_neighbours)            \
  X(SampleNeighbours, sample_neighbours)        \
  X(SampleNonNeighbours, sample_non_neighbours) \
  X(SparseProductTopk, sparse_product_topk)     \
  X(DenseProductTopk, dense_product_topk)       \
  X(PairOverlaps, pair_overlaps)                \
  X(EntropyTile, entropy_tile)                  \
  X(SummarizeRows, summarize_rows)              \
  X(RandomIntegers, random_integers)            \
  X(RandomPermutation, random_permutation)      \
  X(PermuteRows, permute_rows)

#define CRGNN_CPU_KERNELS(X) CRGNN_KERNELS(X) X(DenseProduct, dense_product)

#define CRGNN_DECLARE(Signature, name) Signature name;
namespace portable {
CRGNN_CPU_KERNELS(CRGNN_DECLARE)
}
namespace avx2 {
CRGNN_CPU_KERNELS(CRGNN_DECLARE)
}
namespace avx512 {
CRGNN_CPU_KERNELS(CRGNN_DECLARE)
}
#undef CRGNN_DECLARE

}  // namespace crgnn
