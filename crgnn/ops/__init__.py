"""Fused kernels as PyTorch ops. Each has a reference implementation in `crgnn.ops.reference`."""

from crgnn.ops import reference
from crgnn.ops._cpu import instruction_set
from crgnn.ops.buffers import reuse_buffers
from crgnn.ops.contrast_reg_loss import contrast_reg_loss
from crgnn.ops.cuda import defer_checks
from crgnn.ops.entropy import similarity_entropy
from crgnn.ops.joining import join_parts
from crgnn.ops.linear_contrast_reg import linear_contrast_reg
from crgnn.ops.nce import nce_loss
from crgnn.ops.neighbours import sample_neighbours, sample_non_neighbours, topk_neighbours
from crgnn.ops.pair_scores import dense_product_topk, pair_overlaps, sparse_product_topk
from crgnn.ops.random import SeedSequence, random_integers, random_permutation, random_uniform
from crgnn.ops.shuffle import shuffle_rows
from crgnn.ops.softmax import softmax_loss
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.spmm import spmm
from crgnn.ops.spmm_contrast_reg import spmm_contrast_reg
from crgnn.ops.summaries import RowSummaries, summarize_rows
from crgnn.ops.tables import gather_sums, sparse_adam_

__all__ = [
    "RowSummaries",
    "SeedSequence",
    "SparseMatrix",
    "contrast_reg_loss",
    "defer_checks",
    "dense_product_topk",
    "gather_sums",
    "instruction_set",
    "join_parts",
    "linear_contrast_reg",
    "nce_loss",
    "pair_overlaps",
    "random_integers",
    "random_permutation",
    "random_uniform",
    "reference",
    "reuse_buffers",
    "sample_neighbours",
    "sample_non_neighbours",
    "shuffle_rows",
    "similarity_entropy",
    "softmax_loss",
    "sparse_adam_",
    "sparse_product_topk",
    "spmm",
    "spmm_contrast_reg",
    "summarize_rows",
    "topk_neighbours",
]
