"""The second stage: a small network that orders a node's candidates by their pair features."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from crgnn.tasks.linking.candidates import Shortlists
from crgnn.tasks.linking.device_rows import block_size, on_host
from crgnn.tasks.linking.sparse_rows import blocks
from crgnn.training.adam import Adam

_WIDTHS = (64, 32)
_MOST_STEPS, _EPOCHS, _LISTS_A_STEP, _LR = 1000, 6, 32, 6e-3
_AVERAGED = 0.5  # The result is the mean of the weights over this last share of the steps.
_TIE_BREAK = 1e-4  # For each place in the short list.
_SAMPLED_LISTS = 512
_PAIRS_A_BLOCK = 1 << 12
_FURTHEST = 10  # In deviations: another graph's features may lie far outside what was seen.


class Examples(NamedTuple):
    """Training examples: short lists from a graph with hidden edges."""

    features: Tensor
    filled: Tensor  # lists × count: whether there is a candidate.
    credit: Tensor  # lists × count: the share of the node's hidden edges that the candidate is.


@dataclass(frozen=True, eq=False)
class Scorer:
    """With nothing to learn from, it keeps the order of the short list."""

    tensors: dict[str, Tensor]

    @staticmethod
    def shapes(features: int) -> dict[str, tuple[int, ...]]:
        first, second = _WIDTHS
        scaling = dict.fromkeys(("unit", "mean", "deviation"), (features, 1))
        return scaling | {
            "own": (first, features),
            "behind": (first, features),
            "first_bias": (first, 1),
            "second": (second, first),
            "second_bias": (second, 1),
            "last": (1, second),
        }

    @classmethod
    def fit(cls, names: tuple[str, ...], examples: Examples, rng: np.random.Generator) -> Self:
        """By a softmax over each list, with all nodes weighed alike. It uses up the examples."""
        self, device = cls(_scaling(names, examples, rng)), examples.features.device
        weights = {
            name: torch.tensor(rng.uniform(-1, 1, shape) / (2 * shape[1]) ** 0.5).float().to(device)
            for name, shape in cls.shapes(len(names)).items()
            if name not in self.tensors
        }
        weights["last"].zero_()
        self.tensors.update({name: w.clone() for name, w in weights.items()})
        features, filled, credit = examples
        if not len(features):
            return self
        for at in blocks(len(features), block_size(_LISTS_A_STEP, device)):
            features[at] = self._standardised(features[at])
        steps = min(_MOST_STEPS, -(-_EPOCHS * len(features) // _LISTS_A_STEP))
        adam = Adam([w.requires_grad_() for w in weights.values()], _LR)
        reach = credit.sum(dim=1, keepdim=True)
        reaches = on_host(reach).astype(float).ravel()
        draws = rng.choice(len(features), (steps, _LISTS_A_STEP), p=reaches / reaches.sum())
        for step, rows in enumerate(torch.from_numpy(draws).to(device)):
            logs = _logits(weights, features[rows], filled[rows]).log_softmax(dim=1)
            (-(logs * credit[rows] / reach[rows]).sum() / _LISTS_A_STEP).backward()
            adam.step()
            averaged = max(1, step + 1 - int((1 - _AVERAGED) * steps))
            for name, weight in weights.items():
                self.tensors[name].lerp_(weight.detach(), 1 / averaged)
        return self

    def to(self, device: torch.device | str) -> Self:
        return type(self)({name: own.to(device) for name, own in self.tensors.items()})

    def best(self, lists: Shortlists, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each list's k best candidates and their probabilities, padded with −1."""
        scores, places = self.probabilities(lists).topk(min(k, lists.candidates.shape[1]))
        return on_host(lists.candidates.gather(1, places)), on_host(scores)

    def probabilities(self, lists: Shortlists) -> Tensor:
        """Each candidate's probability to be the node's next partner, if one of them is."""
        filled = lists.candidates >= 0
        if (known := len(self.tensors["unit"])) != len(lists.names):
            raise ValueError(f"the scorer reads {known} pair features, not {len(lists.names)}")
        logits = [
            _logits(self.tensors, self._standardised(lists.features[at]), filled[at])
            for at in blocks(
                len(filled), block_size(_PAIRS_A_BLOCK // filled.shape[1], filled.device)
            )
        ]
        bonus = 0 if lists.bonus is None else lists.bonus
        return (torch.cat(logits) + bonus).softmax(dim=1).masked_fill_(~filled, -1)

    def _standardised(self, features: Tensor) -> Tensor:
        x = _compressed(features, self.tensors["unit"]).sub_(self.tensors["mean"])
        return x.div_(self.tensors["deviation"]).clamp_(-_FURTHEST, _FURTHEST)


def _logits(weights: dict[str, Tensor], x: Tensor, filled: Tensor) -> Tensor:
    """The first layer sees each feature, and how far that is behind the list's best."""
    shift = weights["first_bias"].T - x.amax(dim=2) @ weights["behind"].T
    own = (weights["own"] + weights["behind"]).expand(len(x), -1, -1)
    hidden = silu(torch.baddbmm(shift[:, :, None], own, x), inplace=True)
    second = weights["second"].expand(len(x), -1, -1)
    hidden = silu(torch.baddbmm(weights["second_bias"], second, hidden), inplace=True)
    logits = torch.bmm(weights["last"].expand(len(x), -1, -1), hidden)[:, 0]
    places = torch.arange(x.shape[2], dtype=x.dtype, device=x.device)
    return (logits - _TIE_BREAK * places).masked_fill(~filled, -1e30)


def _compressed(features: Tensor, unit: Tensor) -> Tensor:
    """Linear below the unit and logarithmic above it."""
    return (features / unit).abs_().add_(1).log_().copysign_(features)


def _scaling(
    names: tuple[str, ...], examples: Examples, rng: np.random.Generator
) -> dict[str, Tensor]:
    rows = torch.from_numpy(rng.permutation(len(examples.features))[:_SAMPLED_LISTS])
    rows = rows.to(examples.features.device)
    sample = examples.features[rows].transpose(0, 1)[:, examples.filled[rows]]
    sample = torch.cat([sample, sample.new_zeros(len(names), 1)], dim=1)  # There may be no others.
    typical = sample.masked_fill(sample <= 0, torch.nan).nanmedian(dim=1, keepdim=True).values
    unit = (typical.nan_to_num(1) / 4).clamp(min=1e-20)
    are_cosines = torch.tensor([[name.startswith("vectors")] for name in names])
    unit.masked_fill_(are_cosines.to(unit.device), 10)  # They stay about as they are.
    deviation, mean = torch.std_mean(_compressed(sample, unit), dim=1, correction=0, keepdim=True)
    return {"unit": unit, "mean": mean, "deviation": torch.where(deviation > 1e-6, deviation, 1)}
