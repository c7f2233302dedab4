"""What is predicted. Every method gives logits, which for a number are the number itself."""

from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from crgnn.tasks.boosted_trees import BoostedTrees

_TINY = 1e-6


class Target(StrEnum):
    """y has a row for each example: 0 or 1 for each class, or one standardised number."""

    CLASS = "class"
    MULTILABEL = "multilabel"
    NUMBER = "number"

    @classmethod
    def of_classes(cls, multilabel: bool) -> "Target":
        return cls.MULTILABEL if multilabel else cls.CLASS

    def loss(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The summed negative log likelihood, and its gradient."""
        if self is Target.NUMBER:
            errors = logits - y
            return errors.square().sum() / 2, errors
        if self is Target.MULTILABEL:
            loss = binary_cross_entropy_with_logits(logits, y, reduction="sum")
            return loss, logits.sigmoid().sub_(y)
        logs = logits.log_softmax(dim=1)
        return -torch.dot(logs.ravel(), y.ravel()), logs.exp_().sub_(y)

    def logits(self, means: Tensor) -> Tensor:
        if self is Target.NUMBER:
            return means
        return means.logit(_TINY) if self is Target.MULTILABEL else means.clamp(min=_TINY).log()

    def means(self, logits: Tensor) -> np.ndarray:
        """The probabilities, or the standardised numbers."""
        if self is Target.NUMBER:
            return logits.numpy()
        return (logits.sigmoid() if self is Target.MULTILABEL else logits.softmax(dim=1)).numpy()

    def contrasts(self, logits: Tensor) -> np.ndarray:
        """Each against the others' mean, if the classes exclude each other."""
        if self is Target.CLASS:
            logits = (logits - logits.mean(dim=1, keepdim=True)) / (1 - 1 / logits.shape[1])
        return logits.numpy()

    def trees(
        self, x: np.ndarray, y: np.ndarray, seed: int, check: Any = None, **settings: Any
    ) -> BoostedTrees:
        """Each class has its own, except that two exclusive classes share theirs."""
        own = slice(int(self is Target.CLASS and y.shape[1] == 2), None)
        check = check and (check[0], check[1][:, own])
        objective = "regression" if self is Target.NUMBER else "binary"
        return BoostedTrees.fit(x, y[:, own], objective, seed, check, **settings)

    def tree_logits(self, trees: BoostedTrees, x: Any, device: torch.device) -> Tensor:
        sums = trees.predict(x, device)
        if self is not Target.CLASS:
            return sums
        return logsigmoid(torch.cat([-sums, sums], dim=1) if len(trees.roots) == 1 else sums)

    def tree_effects(self, trees: BoostedTrees, x: Any, outputs: np.ndarray) -> np.ndarray:
        """Rows × columns: what each column adds to the logit of the row's own output."""
        if self is Target.CLASS and len(trees.roots) == 1:
            return trees.effects(x, 0 * outputs) * (2 * outputs[:, None] - 1)
        return trees.effects(x, outputs)


class Scale(NamedTuple):
    """Of numeric labels."""

    centre: float
    deviation: float

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(float(values.mean()), float(values.std()) or 1.0)

    def standardised(self, values: np.ndarray) -> sp.csr_array:
        """As y, with 0 for a missing one."""
        scaled = np.nan_to_num((values - self.centre) / self.deviation)
        return sp.csr_array(scaled.astype(np.float32)[:, None])

    def restored(self, logits: Tensor) -> np.ndarray:
        return logits[:, 0].double().numpy() * self.deviation + self.centre


def dense_labels(labels: sp.csr_array) -> Tensor:
    return torch.from_numpy(labels.astype(np.float32).toarray())
