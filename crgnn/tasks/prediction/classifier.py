"""A fitted classifier, which can label another graph and be saved with a model."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.tasks.prediction.mixture import Mixture
from crgnn.tasks.prediction.targets import Target
from crgnn.tasks.saved_tasks import load_task, save_task


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `classify` learned. Get one as its result's `classifier`, or with `saved_with`.

    Attributes:
        classes: the class of each column of the probabilities.
    """

    classes: np.ndarray
    mixture: Mixture

    @property
    def several(self) -> bool:
        """Whether a node may have several labels."""
        return self.mixture.target is Target.MULTILABEL

    @property
    def type(self) -> str | None:
        """The type of node that it labels, if it was given one."""
        return self.mixture.type

    def probabilities(
        self, z: Any, graph: Graph, *, device: str | torch.device = "auto"
    ) -> np.ndarray:
        """Labels a graph that needs no labels of its own.

        Args:
            z: its vectors, from the same fitted embedder as those that the classifier learned from.
            graph: the graph. Nodes that were labelled in training are found in it by their ids.
            device: where to compute, as in `Embedder`.

        Returns:
            Nodes × classes, with a row for each node of the classifier's type, or for every node.
        """
        return self.mixture.target.means(self.mixture.logits(self.mixture.inputs(z, graph, device)))

    def reasons(self, z: Any, graph: Graph, *, device: str | torch.device = "auto") -> np.ndarray:
        """Says in a few words what moved each node's probabilities.

        Args:
            z: as in `probabilities`.
            graph: as in `probabilities`.
            device: as in `probabilities`.

        Returns:
            A text for each row of the probabilities.
        """
        return self.mixture.reasons(self.mixture.inputs(z, graph, device), self.classes)

    def save_with(self, embedder: Embedder) -> None:
        """Adds the classifier to an embedder, so that `embedder.save` writes it too.

        The file then holds the labelled nodes' ids and their labels.

        Args:
            embedder: the fitted embedder whose vectors the classifier learned from.
        """
        save_task(
            embedder, "classify", self.mixture.parts(classes=self.classes, several=self.several)
        )

    @classmethod
    def saved_with(cls, embedder: Embedder) -> Self | None:
        """Gets back the classifier that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The classifier, or None if there is none.
        """
        return load_task(embedder, "classify", "classifier", cls._from_parts)

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        fields = json.loads(parts["description"])
        classes, target = np.array(fields["classes"]), Target.of_classes(fields["several"])
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        return cls(classes, Mixture.from_parts(parts, target, len(classes)))
