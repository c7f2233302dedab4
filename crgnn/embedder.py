"""The estimator: a graph in, node embeddings out."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from crgnn.base_embedder import BaseEmbedder, on_device, reads_from_disk
from crgnn.graph import Graph, in_run
from crgnn.graph.indices import index_of
from crgnn.inference.alignment import changed_share, retraining_advice
from crgnn.inference.origins import origins_of, remember
from crgnn.inference.vectors import with_ids
from crgnn.inference.writing import write_vectors
from crgnn.io import outputs
from crgnn.io.files import check_apart, claimed
from crgnn.io.part_files import claimed_part
from crgnn.io.prepared.opening import ids_to_write
from crgnn.io.vector_records import files_of_vectors

_log = logging.getLogger(__name__)


class Embedder(BaseEmbedder, BaseEstimator):
    """Learns node embeddings without labels, with Contrast-Reg.

    It takes a `crgnn.Graph`, or anything that `crgnn.load` takes. A graph with no features, or
    with the same on every node, gets structural ones.

    Args:
        model: "auto" trains free vectors on hidden edges, or ML with the paper preset. A GCN is
            trained by "ml", "lc" or "co", by a `crgnn.nn.ContrastModel` such as `LC(rounds=3)`, or
            by a loss of your own, as a `crgnn.objectives.Objective`.
        preset: "default" or "paper". It fills in the next nine arguments where they are None.
        dim: the width of the embeddings.
        layers: the depth of the GCN. More than 1 asks for a GCN.
        epochs: run exactly this many, unless `patience` is given too. 0 is the untrained encoder.
        lr: Adam's learning rate.
        reg_weight: the weight of Contrast-Reg; 0 turns it off.
        patience: end a round after this many epochs without a lower loss, at its best weights.
        batch_size: the hidden edges of a step on each worker, and at most 15% of all. For a GCN it
            is the seeds, or 0 for the whole graph. By default it follows the size of the graph.
        fanouts: for each layer of a mini-batch, the neighbours to draw for a node; −1 is all.
        steps_per_epoch: end an epoch after this many mini-batches. The default model takes one.
            With `epochs` alone, a GCN's epoch passes over every seed.
        dtype: "bfloat16" keeps a training step's matrices in that type. The result is float32.
        balance: multiplies the weight of the edges beside that of the nodes' columns, in the
            default model. Raise it to find neighbours, and lower it to tell classes by the columns.
        encoder: a module to train in place of the GCN, called as `encoder(x, edge_index)`. Training
            starts from the weights that it has.
        random_state: one seed gives the same bits on one machine, build and number of threads.
        device: "cpu", "cuda", "cuda:1" and so on, or "auto": a GPU if one can be used. A card
            must pass a check of the kernels when it is first used.
        checkpoint: a folder in which training saves its state, and from which it goes on.
        distributed: share the work with the other processes that torchrun started. Each must make
            the same calls.
        verbose: show progress on standard error.
        text_model: a sentence-transformers model, by its name on the hub or its folder, which
            encodes a node table's text in place of TF-IDF. It needs `crgnn[text]`.

    Attributes:
        encoder_: the trained module, on the CPU. `model` and `encoder` are copied, never changed.
        settings_: the preset with the arguments applied, as it was planned and fitted.
        loss_curve_: the loss of each epoch that ran.
        norm_curve_: for each of them, the mean and the variance of the norms of the encoder's
            output, on up to 4,096 evenly spaced nodes. In the default model, they are the free
            part's before it is scaled.
        n_features_in_: the number of features that the model takes.
        structural_: whether those are structural, so that the model embeds only its own graph and
            new nodes that join it.
        summary_: what the default found in the graph, and how it weighed the vectors' parts.
            After `align_to`, it also says how far the old nodes moved.
        fitted_model_: all of these as one object, whose other members may change in any release.
    """

    _output = "default"

    def fit_transform(self, graph: Graph, y: None = None, *, align_to: Any = None) -> np.ndarray:
        """Trains on a graph, and returns its vectors.

        Args:
            graph: a `Graph`, or anything that `crgnn.load` takes.
            y: ignored; scikit-learn passes it.
            align_to: as in `fit`.

        Returns:
            The vectors, as `transform` gives them.
        """
        graph = on_device(self, graph)
        return self._as_output(self.vectors(graph, fit=True, align_to=align_to).whole(), graph)

    def transform(self, graph: Graph) -> np.ndarray:
        """Computes the vectors of a graph, without training.

        Args:
            graph: any graph with the training graph's features. A node table's columns are found by
                name, and prepared as the training graph's were.

        Returns:
            An N × dim float32 array in the order of `graph.ids`, or a frame after `set_output`.
        """
        check_is_fitted(self)
        graph = on_device(self, graph)
        z = self.vectors(graph)
        if advice := retraining_advice(changed_share(self._model.origin, z.origins[0])):
            _log.warning("%s", advice)
        return self._as_output(z.whole(), graph)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Chooses what `transform` and `fit_transform` return.

        Args:
            transform: "pandas" for a data frame indexed by id, "default" for an array, or None for
                no change.

        Returns:
            This embedder.
        """
        if transform not in (None, "default", "pandas"):
            raise ValueError(f"transform must be 'default' or 'pandas', not {transform!r}")
        self._output = transform or self._output
        return self

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._output)

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        """Names the vectors' columns.

        Args:
            input_features: ignored; scikit-learn passes it.

        Returns:
            The names z0, z1 and so on.
        """
        return np.array([f"z{at}" for at in range(self.settings_.dim)], object)

    def _as_output(self, z: np.ndarray, graph: Graph) -> Any:
        if self._output != "pandas":
            return z if graph.folder else with_ids(z, graph.ids)  # A folder's stay on disk.
        import pandas as pd

        frame = pd.DataFrame(z, index_of(graph), self.get_feature_names_out(), copy=False)
        return remember(frame, origins_of(z))

    def transform_to(self, graph: Graph, path: str | os.PathLike[str]) -> None:
        """Streams a graph's vectors to a file, with the nodes' ids.

        They never lie in memory all at once. Of several workers, the first alone writes, except
        that on a prepared graph each writes its own part of a Parquet folder.

        Args:
            graph: as in `transform`.
            path: the file. Its suffix chooses one of `crgnn embed`'s formats.
        """
        check_is_fitted(self)
        graph, path = on_device(self, graph), Path(path)
        for file in files_of_vectors(path):
            check_apart(file, graph.inputs)
        with self._joined(graph, fit=False) as run, ExitStack() as claim:
            workers = run.workers
            if in_parts := workers.count > 1 and reads_from_disk(self, graph, fit=False):
                part = claimed_part(path, workers.rank, workers.count)
                workers.each(lambda: claim.enter_context(part))
            else:
                types, files = graph.node_types, files_of_vectors(path)
                workers.from_first(
                    lambda: outputs.check_embeddings_file(path, ids_to_write(graph), types)
                )
                workers.from_first(lambda: claim.enter_context(claimed(*files)))
            writes = in_parts or workers.rank == 0
            scratch = path.parent if writes else None
            vectors = self.vectors(in_run(graph, replace(graph.run, scratch=scratch)))
            if writes:
                write_vectors(path, vectors, graph)
