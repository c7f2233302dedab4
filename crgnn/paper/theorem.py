"""Theorem 5.2, by trial.

It says that a gradient step of Contrast-Reg on the vectors lowers the variance of their norms, if
z · v ≥ 1.5 for all of them and the rate β has β |v|² ≤ 1.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from crgnn import ops
from crgnn.paper.curves import VARIANTS, Run
from crgnn.paper.graphs import paper_graph
from crgnn.paper.store import Store
from crgnn.runtime.generators import seeded
from crgnn.wording import markdown

TRIALS = 200
_LEAST_PRODUCT, _POINTS = 1.5, 100

# The length of the part of z across v, from its length along v.
ACROSS: dict[str, Callable[[Tensor], Tensor]] = {
    "Equal lengths across v, as in Lemma 5.1": lambda along: 3 * torch.rand(()).expand_as(along),
    "Random lengths across v": lambda along: 3 * torch.rand_like(along),
    "Longest across v where shortest along it": lambda along: 3 * (along.max() - along),
}


def variance_falls(z: Tensor, v: Tensor) -> bool:
    """In float64, with the kernel's gradient and a random rate that the theorem allows."""
    z, v = z.double().requires_grad_(), v.double()
    (gradient,) = torch.autograd.grad(ops.contrast_reg_loss(z, z.detach(), v), z)
    rate = (1 - torch.rand(())) / (v @ v)
    stepped = z - rate * len(z) * gradient  # The loss is a mean, and the theorem's step is not.
    return bool(stepped.norm(dim=1).var() < z.norm(dim=1).var())


def synthetic(across: Callable[[Tensor], Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Two dimensions are enough: only the lengths along v and across it matter."""
    for _ in range(TRIALS):
        length = 0.2 + 3 * torch.rand(())
        along = (_LEAST_PRODUCT + (0.1 + 5 * torch.rand(())) * torch.rand(_POINTS)) / length
        yield torch.stack([along, across(along)], dim=1), torch.tensor([length, 0])


def _in_training() -> Iterator[tuple[Tensor, Tensor]]:
    run = Run(paper_graph("cora"), VARIANTS["reg"])
    for epoch, _ in enumerate(run.epochs()):
        z, v = run.embed(), run.reg.direction(epoch).detach()
        if (covered := z @ v >= _LEAST_PRODUCT).sum() >= _POINTS:
            yield z[covered], v


def _outcomes() -> dict[str, list[bool]]:
    cases = {name: synthetic(across) for name, across in ACROSS.items()}
    cases["LC on Cora: at each epoch, the nodes with z · v ≥ 1.5"] = _in_training()
    with seeded(0):
        return {name: [variance_falls(*t) for t in trials] for name, trials in cases.items()}


def try_theorem(store: Store) -> dict[str, Any]:
    outcomes = store.get_or_make(_outcomes, bool, ACROSS, "theorem-trials")
    counts = {name: {"trials": len(fell), "fell": sum(fell)} for name, fell in outcomes.items()}
    rows = [[name, *map(str, count.values())] for name, count in counts.items()]
    text = markdown(["Vectors", "Trials", "The variance fell"], rows)
    return {"title": "Theorem 5.2", "cases": counts, "text": text}
