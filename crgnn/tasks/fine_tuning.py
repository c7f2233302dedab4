"""Training a fitted encoder further, with labels: the paper's section 7.3."""

import copy
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from crgnn.devices import draw_seed, running_on, seeded
from crgnn.embedder import Embedder
from crgnn.graph import Graph, Split
from crgnn.ops.blocks import ALL
from crgnn.tasks.labels import numbered_labels
from crgnn.tasks.probe import labelled_split
from crgnn.training.adam import Adam
from crgnn.training.batches import Sampler
from crgnn.training.layerwise import LayerwiseEncoder
from crgnn.training.workers import Workers

_CHECKS = 10  # Each embeds the whole graph.


class FineTuning(NamedTuple):
    """Of the epoch that was best on the validation nodes. Accuracies are in [0, 1]."""

    predicted: np.ndarray  # A class for every node of the graph.
    validation: float
    test: float
    epoch: int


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
    and predicts on the whole graph. `split` has the numbers of the training, validation and test
    nodes, and is `graph.split` by default. An embedder fitted with `epochs=0` is the baseline with
    no pretraining.
    """
    check_is_fitted(embedder)
    if embedder.encoder is not None:
        raise ValueError("fine_tune needs the built-in encoder; yours is in embedder.encoder_")
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, not {epochs}")
    settings = replace(embedder.settings_, epochs=epochs, lr=lr, steps_per_epoch=None)
    graph = embedder._on_device(graph)
    labels = numbered_labels(graph, graph.num_nodes)
    if labels is None or (given := graph.split if split is None else split) is None:
        raise ValueError("fine-tuning needs labels, and a split: the graph's own, or split=...")
    train, validation, test = labelled_split(Split.checked(given, graph.num_nodes), labels.numbers)
    if not settings.batch_size:
        settings = replace(settings, batch_size=len(train), fanouts=(ALL,) * settings.layers)
    seed = draw_seed(random_state)
    device, truth = graph.device, torch.from_numpy(labels.numbers[train]).long()

    with seeded(seed, device), torch.inference_mode(False), running_on(device):
        graph = embedder._inputs.reduce(embedder._prepared(graph))
        gcn = copy.deepcopy(embedder.encoder_)
        seen, whole = (
            LayerwiseEncoder(gcn, g, settings, Workers(device))
            for g in (graph.subgraph(train), graph)
        )
        head = torch.nn.Linear(settings.encoder_dim, len(labels.classes), dtype=torch.float32)
        optimizer = Adam([*gcn.parameters(), *head.to(device).parameters()], lr)
        sampler, nodes = Sampler(seen, settings, 0, seed), torch.arange(len(train))
        checked = {-(-epochs * check // _CHECKS) for check in range(1, _CHECKS + 1)}
        best = FineTuning(np.empty(0), -1, 0, 0)
        with closing(sampler.batches(nodes, range(epochs))) as batches:
            for epoch in range(1, epochs + 1):
                for _, batch in zip(range(sampler.steps(nodes)), batches, strict=False):
                    logits = head(gcn(batch.x, batch.blocks))
                    loss = torch.nn.functional.cross_entropy(
                        logits, truth[batch.part.nodes].to(device)
                    )
                    loss.backward()
                    optimizer.step()
                if not loss.isfinite():
                    raise FloatingPointError(f"the loss is {loss} at epoch {epoch}: lower lr")
                if epoch in checked:
                    predicted = _predicted(whole, head)
                    right = predicted == labels.numbers
                    if (score := float(right[validation].mean())) > best.validation:
                        classes = labels.classes[predicted]
                        best = FineTuning(classes, score, float(right[test].mean()), epoch)
    return best


@torch.no_grad()
def _predicted(encoder: LayerwiseEncoder, head: torch.nn.Module) -> np.ndarray:
    return torch.cat([head(z).argmax(dim=1) for z in encoder.panels().blocks()]).cpu().numpy()
