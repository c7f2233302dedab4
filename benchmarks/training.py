"""What Embedder trains, without the stages around it, so that a step can be timed or compared."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from crgnn import Graph
from crgnn.inference.passes import OnePass
from crgnn.nn import GCN, ContrastModel
from crgnn.objectives import Batch, Encoder
from crgnn.objectives.objective import PairObjective
from crgnn.recipe import Recipe
from crgnn.runtime.generators import Generators
from crgnn.sampling.batch import WholeGraph
from crgnn.training.learner import Learner
from crgnn.training.loop import train
from crgnn.training.position import Epoch


def new_learner(graph: Graph, rule: ContrastModel, recipe: Recipe, device: torch.device) -> Learner:
    shape, generators = (graph.num_features, recipe.encoder_dim), Generators(0, device)
    encoder = Encoder(GCN(*shape, recipe.layers, generator=generators.on()), *shape)
    return Learner(encoder, PairObjective(rule), generators, recipe.reg_weight, recipe.bfloat16)


class OnWholeGraph:
    def __init__(self, graph: Graph, rule: ContrastModel, recipe: Recipe) -> None:
        self.graph, self.rule, self._recipe = graph, rule, recipe
        self.learner = new_learner(graph, rule, recipe, graph.device)
        self._pass = OnePass(self.learner.encoder, graph, recipe)
        self._sampler = WholeGraph(self._pass.batch)

    def batch(self, share: float = 1) -> Batch:
        examples = self.learner.examples(self._sampler, self._pass.embed, share)
        return replace(self._pass.batch, examples=examples)

    def loss(self) -> Tensor:
        return self.learner(self.batch())

    def epochs(
        self, count: int = sys.maxsize, patience: int = sys.maxsize, may_replay: bool = True
    ) -> Iterator[Epoch]:
        """With the paper preset's copy of the best weights."""
        recipe = replace(self._recipe, epochs=count, patience=patience)
        return train(self.learner, self._sampler, self._pass.embed, recipe, may_replay=may_replay)
