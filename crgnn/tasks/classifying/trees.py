"""Boosted trees on a graph's raw columns, kept as plain numbers."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.graph.matrices import as_dense

MOST_CLASSES, FEWEST_LABELS = 12, 30
_MOST_COLUMNS, _LEAST_FILLED = 100, 0.02
_MOST_ROWS, _ROWS_A_BLOCK = 100_000, 4096
_DEPTH, _ROUNDS = 5, 100


def telling_columns(x: Any) -> np.ndarray:
    """The fullest, since trees gain nothing over the vectors on thousands of rare words."""
    sample = x[:: -(-x.shape[0] // _ROWS_A_BLOCK)]
    filled = np.asarray((sample != 0).mean(axis=0)).ravel()
    fullest = np.argsort(-filled, kind="stable")[:_MOST_COLUMNS]
    if x.shape[1] > _MOST_COLUMNS and filled.max() < 0.9:
        return fullest[:0]
    return np.sort(fullest[filled[fullest] >= _LEAST_FILLED * (x.shape[1] > _MOST_COLUMNS)])


class Trees(NamedTuple):
    """All the trees' nodes in one list. A leaf is both of its own children."""

    roots: Tensor  # Outputs × rounds. Two classes of one label need one output.
    columns: Tensor
    thresholds: Tensor
    children: Tensor  # The left ones above the right.
    values: Tensor

    @classmethod
    def fit(cls, x: np.ndarray, truth: Tensor, several: bool, seed: int) -> Self:
        from sklearn.ensemble import HistGradientBoostingClassifier

        rows = np.random.default_rng(seed).permutation(len(x))[:_MOST_ROWS]
        x, outputs = x[rows], truth.numpy()[rows].T > 0
        booster = HistGradientBoostingClassifier(
            max_iter=_ROUNDS,
            max_depth=_DEPTH,
            min_samples_leaf=int(np.clip(len(x) // 20, 2, 20)),
            max_features=0.3,
            l2_regularization=1.0,
            early_stopping=False,
            random_state=seed,
        )
        trees = []
        for has in outputs[1:] if len(outputs) == 2 and not several else outputs:
            own = [tree.nodes.copy() for (tree,) in booster.fit(x, has)._predictors]  # noqa: SLF001
            own[0]["value"] += booster._baseline_prediction.item()  # noqa: SLF001
            if has.all():  # scikit-learn takes an only class for the first of two.
                own[0]["value"] *= -1
            trees += own
        nodes, sizes = np.concatenate(trees), list(map(len, trees))
        roots, is_leaf = np.cumsum([0, *sizes[:-1]]), nodes["is_leaf"] > 0
        children = np.stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)
        children[:, is_leaf] = np.flatnonzero(is_leaf)
        whole = roots.reshape(-1, _ROUNDS), nodes["feature_idx"], children
        firsts, columns, branches = (torch.from_numpy(part.astype(np.int64)) for part in whole)
        thresholds, values = (torch.tensor(nodes[n].copy()) for n in ("num_threshold", "value"))
        return cls(firsts, columns, thresholds, branches, values)

    def logits(self, x: Any, several: bool) -> Tensor:
        starts = range(0, max(x.shape[0], 1), _ROWS_A_BLOCK)
        sums = torch.cat(
            [self._sums(as_dense(x[at : at + _ROWS_A_BLOCK])) for at in starts]
        ).float()
        if several:
            return sums
        sums = torch.cat([-sums, sums], dim=1) if len(self.roots) == 1 else sums
        return torch.nn.functional.logsigmoid(sums)

    def _sums(self, block: np.ndarray) -> Tensor:
        x = torch.tensor(block, dtype=torch.float64)
        at = self.roots.ravel().expand(len(x), -1)
        for _ in range(_DEPTH):
            at = self.children[(x.gather(1, self.columns[at]) > self.thresholds[at]).long(), at]
        return self.values[at].unflatten(1, self.roots.shape).sum(dim=2)
