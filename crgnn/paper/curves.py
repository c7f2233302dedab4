"""What happens during training: the data of Figures 2, 3, 5, 6 and 7."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.devices import seeded
from crgnn.graph import Graph
from crgnn.nn import GCN, LC, ContrastReg
from crgnn.tasks import linear_probe
from crgnn.tasks.figures import in_two_dimensions
from crgnn.training.objective import BoundEncoder

EPOCHS, DIM = 300, 512
_RATE, _EPOCHS_A_POINT, _MAPPED_NODES = 3e-3, 10, 800


class Recipe(NamedTuple):
    """LC with every node as a seed, and one way to hold its norms."""

    label: str
    reg: bool = False
    weight_decay: float = 0
    temperature: float | None = None  # Of the cosine, in place of the dot product.
    nce: bool = True


RECIPES = {
    "plain": Recipe("No regulariser"),
    "reg": Recipe("Contrast-Reg", reg=True),
    "decay-weak": Recipe("Weight decay 0.001", weight_decay=1e-3),
    "decay-strong": Recipe("Weight decay 0.01", weight_decay=1e-2),
    "cosine-cold": Recipe("ℓ2, temperature 0.1", temperature=0.1),
    "cosine-warm": Recipe("ℓ2, temperature 0.5", temperature=0.5),
}


class Run:
    """On the CPU, from seed 0."""

    def __init__(self, graph: Graph, recipe: Recipe) -> None:
        self.graph, self.recipe, self.rng = graph, recipe, ops.SeedSequence(0)
        with seeded(0, torch.device("cpu")):
            self.encoder = BoundEncoder(GCN(graph.num_features, DIM), graph, unit_features=False)
            self.reg = ContrastReg(DIM)

    def epochs(self) -> Iterator[float]:
        """Trains, and yields each loss."""
        recipe, seeds = self.recipe, torch.arange(self.graph.num_nodes)
        weights = [*self.encoder.parameters(), *self.reg.parameters()]
        optimizer = torch.optim.Adam(weights, _RATE, weight_decay=recipe.weight_decay, fused=True)
        for _ in range(EPOCHS):
            z, loss = (
                self.encoder.with_reg(self.reg, self.rng)
                if recipe.reg
                else (self.encoder(), torch.zeros(()))
            )
            if recipe.temperature:
                z = normalize(z) / recipe.temperature**0.5
            if recipe.nce:
                loss = loss + ops.nce_loss(
                    z, **LC().pairs(self.graph, z, seeds, self.rng)._asdict()
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    def embed(self) -> Tensor:
        z = self.encoder.embed()
        return normalize(z) if self.recipe.temperature else z


def trace(graph: Graph, recipe: Recipe) -> dict[str, list[float]]:
    run, series = Run(graph, recipe), defaultdict(list)
    for epoch, loss in enumerate(run.epochs(), start=1):
        series["loss"].append(loss)
        if epoch == 1 or epoch % _EPOCHS_A_POINT == 0:
            z = run.embed()
            alike, unlike = class_products(z, torch.as_tensor(graph.labels))
            point = {
                "epoch": epoch,
                "norm_mean": z.norm(dim=1).mean().item(),
                "norm_variance": z.norm(dim=1).var().item(),
                "alike": alike,
                "unlike": unlike,
                "ratio": alike / unlike,
                "accuracy": 100 * linear_probe(z.numpy(), graph, Cs=[1]).test,
            }
            for name, value in point.items():
                series[name].append(value)
    return series


def class_products(z: Tensor, labels: Tensor) -> tuple[float, float]:
    """μ+ and μ−: the mean |z_i · z_j| within a class and across classes, drawn by their sizes."""
    members = torch.nn.functional.one_hot(labels).to(z.dtype)
    sums, sizes = members.T @ (z @ z.T).abs() @ members, members.sum(dim=0)
    alike = (sums.diagonal() / sizes).sum() / len(z)
    return alike.item(), ((sums.sum() - sums.trace()) / (len(z) ** 2 - sizes @ sizes)).item()


def views_before_and_after(graph: Graph) -> dict[str, Any]:
    """t-SNE of z W and z̃ W on a sample, around a training of Contrast-Reg alone."""
    assert graph.labels is not None
    x: Any = graph.feature_tensor(dense=True)
    run = Run(graph, Recipe("", reg=True, nce=False))
    nodes = np.random.default_rng(0).permutation(graph.num_nodes)[:_MAPPED_NODES]

    @torch.no_grad()
    def layout() -> list[list[float]]:
        shuffled = ops.shuffle_rows(x, 0)
        corrupted = run.encoder.encoder(shuffled, graph.adjacency)
        views = (torch.cat([run.embed()[nodes], corrupted[nodes]]) @ run.reg.weight).numpy()
        return in_two_dimensions(views).tolist()

    before = layout()
    list(run.epochs())
    return {"labels": graph.labels[nodes].tolist(), "before": before, "after": layout()}
