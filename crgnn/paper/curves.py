"""What happens during training: the data of Figures 2, 3, 5, 6 and 7."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import GCN, LC, ContrastReg
from crgnn.objectives import Batch, Encoder
from crgnn.paper.protocols import NODE_TASKS
from crgnn.runtime.generators import seeded
from crgnn.tasks.report.map_layout import layout

EPOCHS, DIM = 300, 512
_RATE, _EPOCHS_A_POINT, _MAPPED_NODES = 3e-3, 10, 800


class Variant(NamedTuple):
    """LC with every node as a seed, and one way to hold its norms."""

    label: str
    reg: bool = False
    weight_decay: float = 0
    temperature: float | None = None  # Of the cosine, in place of the dot product.
    nce: bool = True


VARIANTS = {
    "plain": Variant("No regulariser"),
    "reg": Variant("Contrast-Reg", reg=True),
    "decay-weak": Variant("Weight decay 0.001", weight_decay=1e-3),
    "decay-strong": Variant("Weight decay 0.01", weight_decay=1e-2),
    "cosine-cold": Variant("ℓ2, temperature 0.1", temperature=0.1),
    "cosine-warm": Variant("ℓ2, temperature 0.5", temperature=0.5),
}


class Run:
    """On the CPU, from seed 0."""

    def __init__(self, graph: Graph, variant: Variant) -> None:
        self.graph, self.variant, self.rng = graph, variant, ops.SeedSequence(0)
        with seeded(0):
            self.encoder = Encoder(GCN(graph.num_features, DIM), graph.num_features, DIM)
            self.reg = ContrastReg(DIM)
        self._batch = Batch(graph, graph.feature_tensor(), graph.adjacency)

    def epochs(self) -> Iterator[float]:
        """Trains, and yields each loss."""
        variant, nodes = self.variant, torch.arange(self.graph.num_nodes)
        weights = [*self.encoder.parameters(), *self.reg.parameters()]
        optimizer = torch.optim.Adam(weights, _RATE, weight_decay=variant.weight_decay, fused=True)
        for _ in range(EPOCHS):
            z, loss = (
                self.encoder.with_reg(self._batch, self.reg, self.rng)
                if variant.reg
                else (self.encoder(self._batch), torch.zeros(()))
            )
            if variant.temperature:
                z = normalize(z) / variant.temperature**0.5
            if variant.nce:
                loss = loss + ops.nce_loss(
                    z, **LC().pairs(self.graph, z, nodes, self.rng)._asdict()
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    def embed(self) -> Tensor:
        z = self.encoder.embed(self._batch)
        return normalize(z) if self.variant.temperature else z


def trace(graph: Graph, variant: Variant) -> dict[str, list[tuple[int, float]]]:
    """Each series has pairs of an epoch and a value."""
    run, series = Run(graph, variant), defaultdict(list)
    for epoch, loss in enumerate(run.epochs(), start=1):
        series["loss"].append((epoch, loss))
        if epoch == 1 or epoch % _EPOCHS_A_POINT == 0:
            z = run.embed()
            alike, unlike = class_products(z, torch.as_tensor(graph.labels))
            point = {
                "norm_mean": z.norm(dim=1).mean().item(),
                "norm_variance": z.norm(dim=1).var().item(),
                "alike": alike,
                "unlike": unlike,
                "ratio": alike / unlike,
                "accuracy": NODE_TASKS["fixed-probe"](z.numpy(), graph)["accuracy"][0],
            }
            for name, value in point.items():
                series[name].append((epoch, value))
    return series


def class_products(z: Tensor, labels: Tensor) -> tuple[float, float]:
    """μ+ and μ−: the mean |z_i · z_j| within a class and across classes, drawn by their sizes."""
    members = torch.nn.functional.one_hot(labels).to(z.dtype)
    sums, sizes = members.T @ (z @ z.T).abs() @ members, members.sum(dim=0)
    alike = (sums.diagonal() / sizes).sum() / len(z)
    return alike.item(), ((sums.sum() - sums.trace()) / (len(z) ** 2 - sizes @ sizes)).item()


def views_before_and_after(graph: Graph) -> dict[str, list[tuple[int, float, float]]]:
    """Maps z W and z̃ W on a sample, around a training of Contrast-Reg alone.

    A point is a class and two coordinates. The corrupted view's class is −1.
    """
    assert graph.labels is not None
    x: Any = graph.feature_tensor(dense=True)
    run, rng = Run(graph, Variant("", reg=True, nce=False)), np.random.default_rng(0)
    nodes = rng.permutation(graph.num_nodes)[:_MAPPED_NODES]
    classes = graph.labels[nodes].tolist() + [-1] * len(nodes)

    @torch.no_grad()
    def points() -> list[tuple[int, float, float]]:
        corrupted = run.encoder.module(ops.shuffle_rows(x, 0), graph.adjacency)
        views = (torch.cat([run.embed()[nodes], corrupted[nodes]]) @ run.reg.weight).numpy()
        return list(zip(classes, *layout(views, rng).T.tolist(), strict=True))

    before = points()
    list(run.epochs())
    return {"before": before, "after": points()}
