"""Whether small whole fits on a device agree with the CPU's.

Right kernels are not enough: a fit also moves batches, waits on streams and replays CUDA graphs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from crgnn.arguments import Arguments
from crgnn.graph import Graph
from crgnn.graph.stored_edges import Rows, StoredEdges, StoredMatrix
from crgnn.io.generated import generated_graph
from crgnn.ops.series import power_series
from crgnn.pipeline import Pipeline
from crgnn.runtime.kernel_check import Verdict, stopped_at
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run

# Relative errors. Rounding moves the vectors by up to 0.004, as the positions are in bfloat16 and
# ML may pick another of two close neighbours. Another seed moves them by over 0.1.
_VECTOR_TOLERANCE, _LOSS_TOLERANCE, _PRODUCT_TOLERANCE = 0.03, 0.002, 1e-5
_CPU = torch.device("cpu")
_BLOCKS = 8


def check_fits(device: torch.device) -> Verdict:
    """In this process, as `check_kernels`."""
    fits: dict[str, list[str]] = {}
    for name, check in CHECKS.items():
        try:
            check(device)
            fits[name] = []
        except (RuntimeError, MemoryError) as error:
            return stopped_at(name, error)
        except Exception as error:  # A tensor on the wrong device raises any kind.
            fits[name] = [f"{name}: {error}"]
    return Verdict({}, fits=fits)


def difference(z: np.ndarray, wanted: np.ndarray) -> float:
    """Of the nodes' products with each other, since a principal component has no fixed sign."""
    ours, theirs = (x - x.mean(axis=0, dtype=float) for x in (z, wanted))
    return _relative(ours @ ours.T, theirs @ theirs.T)


def _relative(ours: Any, wanted: Any) -> float:
    return float(np.linalg.norm(np.subtract(ours, wanted)) / np.linalg.norm(wanted))


def _require(what: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise ValueError(f"{what} are off by a relative {error:.2g}")


def _graph() -> Graph:
    return generated_graph(num_nodes=400, num_classes=4, num_features=120)


def _fit(arguments: Arguments, device: torch.device) -> tuple[np.ndarray, list[float]]:
    model, infer = Pipeline(_graph().to(device), arguments).run()
    return infer().whole(), model.loss_curve


def _compare_fits(arguments: Arguments, device: torch.device) -> None:
    (z, losses), (wanted, wanted_losses) = _fit(arguments, device), _fit(arguments, _CPU)
    _require("the losses", _relative(losses, wanted_losses), _LOSS_TOLERANCE)
    _require("the vectors", difference(z, wanted), _VECTOR_TOLERANCE)


def _compare_stored_products(device: torch.device) -> None:
    edges = _graph().topology.incoming
    nodes, indptr = edges.shape[0], edges.indptr.astype(np.int64)
    cuts = pairwise(range(0, nodes + 1, nodes // _BLOCKS))
    shards = [Rows(first, indptr[first : last + 1], edges.indices) for first, last in cuts]
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((nodes, 32), np.float32))

    def smoothed(run: Run) -> np.ndarray:
        matrix = StoredMatrix.normalised(StoredEdges(shards, RowPartition((0, nodes), run)))
        return power_series(matrix, x.to(run.device), (1,) * 4).cpu().numpy()

    resident, streamed = smoothed(run := Run(device)), smoothed(replace(run, budget=0))
    _require("the products", _relative(resident, smoothed(Run())), _PRODUCT_TOLERANCE)
    _require("the streamed products", _relative(streamed, resident), 0)


def _fits(model: str, preset: str, **overrides: Any) -> Callable[[torch.device], None]:
    arguments = Arguments(model, preset, {"dim": 64, "epochs": 8} | overrides, random_state=0)
    return partial(_compare_fits, arguments)


# These draw the same samples on every device. A GCN of the default preset would not do: its first
# weights meet principal components, whose signs differ.
CHECKS = {
    "the default fit": _fits("auto", "default", lr=0.005),
    "a GCN in mini-batches": _fits("ml", "paper", batch_size=200, fanouts=(5, 5), lr=0.003),
    "a GCN replayed as a CUDA graph": _fits("ml", "paper"),
    "a prepared graph's edges": _compare_stored_products,
}
