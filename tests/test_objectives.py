"""The losses of docs/pytorch.md, which a user writes without touching the loop."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import crgnn
from crgnn import Embedder, ops
from crgnn.objectives import Objective
from crgnn.tasks import linear_probe

SMALL = {"dim": 16, "epochs": 6, "random_state": 0}


def from_the_docs(name):
    page = (Path(__file__).parents[1] / "docs/pytorch.md").read_text()
    section = page.split("## A loss of your own")[1].split("\n## ")[0]
    names = {"torch": torch, "ops": ops}
    for example in re.findall(r"```python\n(.*?)\nz = ", section, re.DOTALL):
        exec(example, names)
    return names[name]


@pytest.mark.parametrize("name", ["Masked", "Bootstrapped"])
@pytest.mark.parametrize("batch_size", [0, 3000])
def test_it_learns_without_contrast_reg(name, batch_size):
    graph = crgnn.load("generated")

    def accuracy(epochs):
        embedder = Embedder(from_the_docs(name)(), preset="paper", layers=1, dim=32, lr=0.01)
        embedder.set_params(epochs=epochs, reg_weight=0, batch_size=batch_size, random_state=0)
        return linear_probe(embedder.fit_transform(graph), graph, Cs=[100]).validation

    assert accuracy(40) > accuracy(0) + 0.1


@pytest.mark.parametrize("name", ["Masked", "Bootstrapped"])
@pytest.mark.parametrize("batch_size", [0, 128])
def test_it_resumes_and_is_saved(graph, tmp_path, name, batch_size):
    steps = []

    class Interrupted(from_the_docs(name)):
        def loss(self, *arguments):
            steps.append(None)
            if len(steps) == 5:
                raise InterruptedError
            return super().loss(*arguments)

    embedder = Embedder(Interrupted(), **SMALL, batch_size=batch_size, checkpoint=tmp_path)
    with pytest.raises(InterruptedError):
        embedder.fit(graph)
    z, resumed_steps = embedder.fit_transform(graph), len(steps) - 5
    np.testing.assert_array_equal(embedder.set_params(checkpoint=None).fit_transform(graph), z)
    assert resumed_steps < len(steps) - 5 - resumed_steps
    embedder.save(tmp_path / "model")
    np.testing.assert_array_equal(Embedder.load(tmp_path / "model").transform(graph), z)


def test_contrast_reg_is_added_to_it(graph):
    class Constant(Objective):
        def loss(self, encoder, batch, rng):
            return 0 * encoder(batch).sum() + 1

    off, once, twice = (Embedder(Constant(), **SMALL, reg_weight=w).fit(graph) for w in range(3))
    assert off.loss_curve_ == [1] * 6
    assert once.loss_curve_[0] - 1 == pytest.approx((twice.loss_curve_[0] - 1) / 2)
    assert once.loss_curve_[0] - 1 == pytest.approx(2 * np.log(2), abs=0.1)
    assert not once.encoder_.layers[0].weight.equal(off.encoder_.layers[0].weight)


def test_the_first_rows_of_a_mini_batchs_input_are_its_graphs(graph):
    class Checked(Objective):
        partners = 2

        def loss(self, encoder, batch, rng):
            z, x = encoder(batch), batch.x.to_dense()
            assert len(batch.examples) < len(z) == batch.graph.num_nodes < len(x)
            np.testing.assert_array_equal(x[: len(z)], graph.features[batch.graph.ids].toarray())
            return z.square().mean()

    assert Embedder(Checked(), preset="paper", **SMALL, batch_size=20).fit(graph).loss_curve_


def test_an_objective_without_a_loss_is_named(graph):
    with pytest.raises(NotImplementedError, match="Objective must define loss"):
        Embedder(Objective(), **SMALL).fit(graph)


@pytest.mark.parametrize("batch_size", [0, 64])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"examples": lambda *_: torch.arange(300) > 200}, "integer node numbers, not bool"),
        ({"examples": lambda *_: torch.arange(0)}, r"not the shape \(0,\)"),
        ({"examples": lambda _, graph, *__: graph.edge_index.T}, "some nodes or 2 × E"),
        ({"examples": lambda *_: [-1]}, "such as -1"),
        ({"loss": lambda _, encoder, batch, rng: encoder(batch).mean().item()}, "has a gradient"),
        ({"loss": lambda _, encoder, batch, rng: encoder(batch).mean().detach()}, "has a gradient"),
        ({"loss": lambda _, encoder, batch, rng: encoder(batch).mean(1)}, r"shape \(\)"),
        ({"loss": lambda _, encoder, b, rng: encoder(b, b.x.mul_(0.5)).mean()}, "clone it"),
    ],
)
def test_mistakes_that_would_train_quietly_are_named(graph, mistake, cause, batch_size):
    mistaken = type("Mistaken", (from_the_docs("Masked"),), mistake)
    with pytest.raises(ValueError, match=cause):
        Embedder(mistaken(), **SMALL, batch_size=batch_size).fit(graph)


@pytest.mark.parametrize("batch_size", [0, 64])
def test_examples_may_be_edges(graph, batch_size):
    class Linked(Objective):
        def examples(self, graph, embed, share):
            return graph.edge_index.tolist()

        def loss(self, encoder, batch, rng):
            assert graph.adjacency.to_dense()[tuple(batch.graph.ids[batch.examples])].all()
            return -encoder(batch)[batch.examples].prod(dim=0).mean()

    losses = Embedder(Linked(), **SMALL, reg_weight=0, batch_size=batch_size).fit(graph).loss_curve_
    assert losses[-1] < losses[0]
