"""A fitted regressor, which can be applied to another graph and be saved with a model."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.tasks.prediction.intervals import Intervals
from crgnn.tasks.prediction.mixture import Mixture
from crgnn.tasks.prediction.targets import Scale, Target
from crgnn.tasks.saved_tasks import load_task, save_task


@dataclass(frozen=True, eq=False)
class Regressor:
    """What `regress` learned. Get one as its result's `regressor`, or with `saved_with`."""

    mixture: Mixture
    scale: Scale
    intervals: Intervals

    @property
    def type(self) -> str | None:
        """The type of node that it is for, if it was given one."""
        return self.mixture.type

    def predict(
        self, z: Any, graph: Graph, *, device: str | torch.device = "auto"
    ) -> dict[str, np.ndarray]:
        """Predicts the numbers of a graph that needs no labels of its own.

        Args:
            z: its vectors, from the same fitted embedder as those that the regressor learned from.
            graph: the graph. Nodes that were labelled in training are found in it by their ids.
            device: where to compute, as in `Embedder`.

        Returns:
            Arrays named `value`, `low` and `high`, for the nodes of its type or for all.
        """
        logits = self.mixture.logits(self.mixture.inputs(z, graph, device))
        return self.intervals.around(self.scale.restored(logits))

    def reasons(self, z: Any, graph: Graph, *, device: str | torch.device = "auto") -> np.ndarray:
        """Says in a few words what moved each node's value, and by how much.

        Args:
            z: as in `predict`.
            graph: as in `predict`.
            device: as in `predict`.

        Returns:
            A text for each value.
        """
        return self.mixture.reasons(self.mixture.inputs(z, graph, device), self.scale)

    def save_with(self, embedder: Embedder) -> None:
        """Adds the regressor to an embedder, so that `embedder.save` writes it too.

        The file then holds the labelled nodes' ids and their values.

        Args:
            embedder: the fitted embedder whose vectors the regressor learned from.
        """
        parts = self.mixture.parts(scale=self.scale, intervals=asdict(self.intervals))
        save_task(embedder, "regress", parts)

    @classmethod
    def saved_with(cls, embedder: Embedder) -> Self | None:
        """Gets back the regressor that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The regressor, or None if there is none.
        """
        return load_task(embedder, "regress", "regressor", cls._from_parts)

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        fields = json.loads(parts["description"])
        mixture = Mixture.from_parts(parts, Target.NUMBER, 1)
        return cls(mixture, Scale(*fields["scale"]), Intervals(**fields["intervals"]))
