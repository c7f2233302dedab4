"""The second stage: a small network that orders a node's candidates by their signals."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from crgnn.tasks.linking.candidates import Shortlists
from crgnn.tasks.linking.rows import blocks
from crgnn.training.adam import Adam

_WIDTHS = (64, 32)
_MOST_STEPS, _EPOCHS, _LISTS_A_STEP, _LR = 1000, 4, 32, 6e-3
_AVERAGED = 0.5  # The result is the mean of the weights over this last share of the steps.
_TIE_BREAK = 1e-4  # For each place in the short list.
_SAMPLED_LISTS = 512
_PAIRS_A_BLOCK = 1 << 12
_FURTHEST = 10  # In deviations: another graph's signals may lie far outside what was seen.


class Lessons(NamedTuple):
    """Short lists from a graph with hidden edges."""

    signals: Tensor
    filled: Tensor  # lists × count: whether there is a candidate.
    credit: Tensor  # lists × count: the share of the node's hidden edges that the candidate is.


@dataclass(frozen=True, eq=False)
class Scorer:
    """With nothing to learn from, it keeps the order of the short list."""

    tensors: dict[str, Tensor]

    @staticmethod
    def shapes(signals: int) -> dict[str, tuple[int, ...]]:
        first, second = _WIDTHS
        scaling = dict.fromkeys(("unit", "mean", "deviation"), (signals, 1))
        return scaling | {
            "own": (first, signals),
            "behind": (first, signals),
            "first_bias": (first, 1),
            "second": (second, first),
            "second_bias": (second, 1),
            "last": (1, second),
        }

    @classmethod
    def fit(cls, names: tuple[str, ...], lessons: Lessons, rng: np.random.Generator) -> Self:
        """By a softmax over each list, in which every node counts alike. It uses up the signals."""
        self = cls(_scaling(names, lessons, rng))
        weights = {
            name: torch.tensor(rng.uniform(-1, 1, shape) / (2 * shape[1]) ** 0.5).float()
            for name, shape in cls.shapes(len(names)).items()
            if name not in self.tensors
        }
        weights["last"].zero_()
        self.tensors.update({name: w.clone() for name, w in weights.items()})
        signals, filled, credit = lessons
        if not len(signals):
            return self
        for at in blocks(len(signals), _LISTS_A_STEP):
            signals[at] = self._standardised(signals[at])
        steps = min(_MOST_STEPS, -(-_EPOCHS * len(signals) // _LISTS_A_STEP))
        adam = Adam([w.requires_grad_() for w in weights.values()], _LR)
        reach = credit.sum(dim=1, keepdim=True)
        chances = reach.double().numpy().ravel()
        draws = rng.choice(len(signals), (steps, _LISTS_A_STEP), p=chances / chances.sum())
        for step, rows in enumerate(torch.from_numpy(draws)):
            logs = _logits(weights, signals[rows], filled[rows]).log_softmax(dim=1)
            (-(logs * credit[rows] / reach[rows]).sum() / _LISTS_A_STEP).backward()
            adam.step()
            averaged = max(1, step + 1 - int((1 - _AVERAGED) * steps))
            for name, weight in weights.items():
                self.tensors[name].lerp_(weight.detach(), 1 / averaged)
        return self

    def shares(self, lists: Shortlists) -> Tensor:
        """Each candidate's chance to be the node's next partner, if one of them is."""
        filled = lists.candidates >= 0
        if (known := len(self.tensors["unit"])) != len(lists.names):
            raise ValueError(f"the scorer reads {known} signals, and there are {len(lists.names)}")
        logits = [
            _logits(self.tensors, self._standardised(lists.signals[at]), filled[at])
            for at in blocks(len(filled), max(1, _PAIRS_A_BLOCK // filled.shape[1]))
        ]
        return torch.cat(logits).softmax(dim=1).masked_fill_(~filled, -1)

    def _standardised(self, signals: Tensor) -> Tensor:
        x = _compressed(signals, self.tensors["unit"]).sub_(self.tensors["mean"])
        return x.div_(self.tensors["deviation"]).clamp_(-_FURTHEST, _FURTHEST)


def _logits(weights: dict[str, Tensor], x: Tensor, filled: Tensor) -> Tensor:
    """The first layer sees each signal, and how far that is behind the list's best."""
    shift = weights["first_bias"].T - x.amax(dim=2) @ weights["behind"].T
    own = (weights["own"] + weights["behind"]).expand(len(x), -1, -1)
    hidden = silu(torch.baddbmm(shift[:, :, None], own, x), inplace=True)
    second = weights["second"].expand(len(x), -1, -1)
    hidden = silu(torch.baddbmm(weights["second_bias"], second, hidden), inplace=True)
    logits = torch.bmm(weights["last"].expand(len(x), -1, -1), hidden)[:, 0]
    places = torch.arange(x.shape[2], dtype=x.dtype)
    return (logits - _TIE_BREAK * places).masked_fill(~filled, -1e30)


def _compressed(signals: Tensor, unit: Tensor) -> Tensor:
    """Linear below the unit and logarithmic above it."""
    return (signals / unit).abs_().add_(1).log_().copysign_(signals)


def _scaling(
    names: tuple[str, ...], lessons: Lessons, rng: np.random.Generator
) -> dict[str, Tensor]:
    rows = torch.from_numpy(rng.permutation(len(lessons.signals))[:_SAMPLED_LISTS])
    sample = lessons.signals[rows].transpose(0, 1)[:, lessons.filled[rows]]
    sample = torch.cat([sample, sample.new_zeros(len(names), 1)], dim=1)  # There may be no others.
    typical = sample.masked_fill(sample <= 0, torch.nan).nanmedian(dim=1, keepdim=True).values
    unit = (typical.nan_to_num(1) / 4).clamp(min=1e-20)
    unit[[name.startswith("vectors") for name in names]] = 10  # Cosines stay about as they are.
    deviation, mean = torch.std_mean(_compressed(sample, unit), dim=1, correction=0, keepdim=True)
    return {"unit": unit, "mean": mean, "deviation": torch.where(deviation > 1e-6, deviation, 1)}
