"""Gradient-boosted trees, fitted by LightGBM and kept as plain numbers."""

import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.graph.matrices import as_dense

_MOST_ROWS, _ROWS_A_THREAD = 100_000, 4096
_ROWS_A_BLOCK = {"cpu": 512, "cuda": 4096}  # To stay in the cache, or to fill a card.
_DEPTH, _ROUNDS, _PATIENCE = 5, 100, 30
_SETTINGS = {"max_depth": _DEPTH, "feature_fraction_bynode": 0.3, "lambda_l2": 1}
_SETTINGS |= {"min_data_in_bin": 1, "use_missing": False, "verbose": -1}
_SETTINGS |= {"deterministic": True, "force_col_wise": True}  # One seed gives the same trees.


class BoostedTrees(NamedTuple):
    """All the trees' nodes in one list. A leaf is both of its own children."""

    roots: Tensor  # Outputs × rounds.
    columns: Tensor
    thresholds: Tensor
    children: Tensor  # The left ones above the right.
    values: Tensor  # Of an inner node, the mean of the training rows that reached it.

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        targets: np.ndarray,
        objective: str,
        seed: int,
        check: tuple[np.ndarray, np.ndarray] | None = None,
        rounds: int = _ROUNDS,
        **others: Any,
    ) -> Self:
        """An output for each column of `targets`, by one of LightGBM's objectives and settings.

        Given an x and targets to `check`, boosting stops at the round that suits those best.
        """
        import lightgbm

        rows = np.random.default_rng(seed).permutation(len(x))[:_MOST_ROWS]
        settings = _SETTINGS | {"objective": objective, "seed": seed}
        settings["min_data_in_leaf"] = int(np.clip(len(rows) // 20, 2, 20))
        settings |= others
        # On macOS its own OpenMP threads crash beside torch's.
        threads = 1 if sys.platform == "darwin" else torch.get_num_threads()
        settings["num_threads"] = min(threads, 1 + len(rows) // _ROWS_A_THREAD)
        data = lightgbm.Dataset(_filled(x[rows]), params=settings, free_raw_data=False)
        nodes = list[Any]()

        def add(node: dict[str, Any]) -> int:
            below = [add(node[side]) for side in ("left_child", "right_child") if side in node]
            split = node.get("split_feature", 0), node.get("threshold", 0)
            value = node.get("leaf_value", node.get("internal_value", 0))
            nodes.append((*split, value, *(below or [len(nodes)] * 2)))
            return len(nodes) - 1

        roots, empty = [], add({})
        for at, target in enumerate(map(np.array, targets[rows].T)):
            stopping: dict[str, Any] = {}
            if check:
                held = lightgbm.Dataset(_filled(check[0]), np.array(check[1][:, at]), data)
                stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
                stopping = {"valid_sets": [held], "callbacks": [stop]}
            booster = lightgbm.train(settings, data.set_label(target), rounds, **stopping)
            roots.append(
                [add(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
            )
        roots = [own + [empty] * (max(map(len, roots)) - len(own)) for own in roots]
        table = torch.tensor(nodes, dtype=torch.float64).T
        return cls(torch.tensor(roots), table[0].long(), table[1], table[3:].long(), table[2])

    def predict(self, x: Any, device: torch.device) -> Tensor:
        """Rows × outputs: the sums of the leaves, which are logits for a binary objective."""
        sums = torch.empty(x.shape[0], len(self.roots), dtype=torch.float32)
        trees, step = BoostedTrees(*(part.to(device) for part in self)), _ROWS_A_BLOCK[device.type]
        for start in range(0, len(sums), step):
            rows = slice(start, start + step)
            *_, leaves = trees.path(x[rows], trees.roots.ravel().expand(len(sums[rows]), -1))
            sums[rows] = trees.values.take(leaves).unflatten(1, self.roots.shape).sum(dim=2).cpu()
        return sums

    def effects(self, x: Any, outputs: np.ndarray) -> np.ndarray:
        """Rows × columns: how far the splits on each column move one output of each row.

        It stays on the host, since a card would add them up in any order.
        """
        found = torch.zeros(x.shape, dtype=torch.float64)
        for above, below in pairwise(self.path(x, self.roots[outputs])):
            steps = self.values.take(below) - self.values.take(above)
            found.scatter_add_(1, self.columns.take(above), steps)
        return found.numpy()

    def path(self, x: Any, at: Tensor) -> Iterator[Tensor]:
        """Rows × trees: the nodes at each depth, from the roots `at`."""
        block = torch.from_numpy(_filled(as_dense(x))).to(at.device).double()
        yield at
        for _ in range(_DEPTH):
            goes_right = block.gather(1, self.columns.take(at)) > self.thresholds.take(at)
            yield (at := self.children.take(at.add(goes_right, alpha=len(self.values))))


def _filled(x: np.ndarray) -> np.ndarray:
    """A missing value is below every other, so that one split sets it apart."""
    return np.nan_to_num(x, nan=-1e30)
