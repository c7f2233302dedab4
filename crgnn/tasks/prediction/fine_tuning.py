"""Training a fitted encoder further, with labels: the paper's section 7.3."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize

from crgnn.base_embedder import on_device
from crgnn.embedder import Embedder
from crgnn.graph import Graph, Split, changed, in_run
from crgnn.inference import one_hop
from crgnn.inference.column_blocks import ByRows, ColumnBlocks, row_blocks_of
from crgnn.inference.origins import Origin
from crgnn.inference.passes import Layerwise
from crgnn.objectives import Batch, Encoder, Objective
from crgnn.ops import SeedSequence
from crgnn.ops.blocks import ALL
from crgnn.runtime.devices import running_on
from crgnn.runtime.generators import Generators, draw_seed
from crgnn.runtime.plan import Plan
from crgnn.sampling.mini_batches import MiniBatches
from crgnn.tasks.probe import labelled_split
from crgnn.tasks.task_nodes import TaskNodes
from crgnn.training.learner import Learner
from crgnn.training.loop import train

_CHECKS = 10  # Each embeds the whole graph.


class FineTuning(NamedTuple):
    """What `fine_tune` found, at the epoch that was best on the validation nodes.

    Attributes:
        predicted: a class for every node of the graph.
        validation: the accuracy on the validation nodes, in [0, 1].
        test: the accuracy on the test nodes.
        epoch: the number of that epoch.
    """

    predicted: np.ndarray
    validation: float
    test: float
    epoch: int


class _Classifier(Objective):
    """A linear layer on the encoder's output, which starts as torch's `Linear` does.

    The default's encoder has `short_rows`, of length about 1. From a random start, a layer on those
    would need thousands of steps, so it starts from zero and reads them at unit variance.
    """

    def __init__(self, classes: int, short_rows: bool) -> None:
        super().__init__()
        self._classes, self._short_rows = classes, short_rows

    def build(self, encoder: Encoder) -> None:
        weight = torch.empty(self._classes, encoder.dim, dtype=torch.float32)
        bound = 0.0 if self._short_rows else encoder.dim**-0.5
        generator = self.generators.on() if self.generators else None
        self.weight, self.bias = (
            torch.nn.Parameter(values.uniform_(-bound, bound, generator=generator))
            for values in (weight, weight.new_empty(self._classes))
        )

    def forward(self, z: Tensor) -> Tensor:
        z = normalize(z) * z.shape[1] ** 0.5 if self._short_rows else z
        return linear(z, self.weight, self.bias)

    @torch.no_grad()
    def predict(self, encoded: ByRows | ColumnBlocks) -> np.ndarray:
        return torch.cat([self(z).argmax(dim=1) for z in row_blocks_of(encoded)]).cpu().numpy()

    def loss(self, encoder: Encoder, batch: Batch, rng: SeedSequence) -> Tensor:
        truth = torch.as_tensor(batch.graph.labels, device=batch.graph.device)
        return cross_entropy(self(encoder(batch)), truth.long())


def fine_tune(
    embedder: Embedder,
    graph: Graph,
    split: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
    *,
    epochs: int = 100,
    lr: float = 1e-3,
    random_state: int | None = 0,
) -> FineTuning:
    """Trains a copy of a fitted encoder, with a linear classifier on top, on labels.

    It trains on the subgraph that the training nodes induce, in mini-batches if the embedder did,
    and predicts on the whole graph.

    Args:
        embedder: a fitted embedder with the built-in encoder, which is not changed. One that was
            fitted with `epochs=0` is the baseline with no pretraining.
        graph: a graph with labels.
        split: the numbers of the training, validation and test nodes; by default `graph.split`.
        epochs: the number of passes over the training nodes.
        lr: Adam's learning rate.
        random_state: the random seed.

    Returns:
        The predictions and accuracies of the best epoch.
    """
    check_is_fitted(embedder)
    if embedder.encoder is not None:
        raise ValueError("fine_tune needs the built-in encoder; yours is in embedder.encoder_")
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, not {epochs}")
    model, graph = embedder.fitted_model_, on_device(embedder, graph)
    labels = (nodes := TaskNodes.of(graph)).labels
    if labels is None or (given := graph.split if split is None else split) is None:
        raise ValueError("fine-tuning needs labels, and a split: the graph's own, or split=...")
    known, validation, test = labelled_split(Split.checked(given, graph.num_nodes), labels.numbers)
    recipe = replace(model.recipe, epochs=epochs, lr=lr, patience=None)
    plan = replace(model.plan, steps_per_epoch=None)
    if not plan.batch_size:
        plan = Plan(batch_size=len(known), fanouts=(ALL,) * recipe.layers)
    seed = draw_seed(random_state)
    graph = in_run(graph, replace(graph.run, verbose=embedder.verbose))

    with torch.inference_mode(False), running_on(graph.device):
        encoded = model.encode(graph)
        nodes.check([Origin.of(graph, model.features), model.origin])
        graph = changed(model.features.reduce(encoded), labels=labels.numbers)
        if recipe.hidden_edges:  # Its inference reads the edges both ways.
            graph = changed(graph, topology=graph.topology.without_directions())
        encoder = model.new_encoder(model.module, graph.device)
        classifier = _Classifier(len(labels.classes), short_rows=recipe.hidden_edges)
        learner = Learner(encoder, classifier, Generators(seed, graph.device))
        sampler = MiniBatches(graph.subgraph(known), recipe, plan, graph.run, 0, seed)
        inference = Layerwise(encoder, graph, recipe)
        encode: Callable[[], ByRows | ColumnBlocks] = inference.encoded
        if recipe.hidden_edges:
            encode = partial(one_hop.encoded, encoder.module, graph)
        checked = {-(-epochs * check // _CHECKS) for check in range(1, _CHECKS + 1)}
        best = FineTuning(np.empty(0), -1, 0, 0)
        with closing(train(learner, sampler, inference.embed, recipe)) as finished:
            for number in (epoch.number for epoch in finished if epoch.number in checked):
                predicted = classifier.predict(encode())
                right = predicted == labels.numbers
                if (score := float(right[validation].mean())) > best.validation:
                    classes = labels.classes[predicted]
                    best = FineTuning(classes, score, float(right[test].mean()), number)
    return best
