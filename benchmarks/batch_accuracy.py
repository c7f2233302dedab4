"""Accuracy in mini-batches beside the whole graph's, and LC's sampled entropy beside the exact.

Under torchrun it scores the mini-batches alone, shared by its workers.
"""

import os

import numpy as np
import scipy.stats
import torch

import crgnn
from benchmarks.report import Report, new_parser
from crgnn import Embedder, ops, presets
from crgnn.arguments import Arguments
from crgnn.base_embedder import on_device
from crgnn.nn.models import ENTROPY_COLUMNS
from crgnn.pipeline import Pipeline
from crgnn.runtime.workers import launched_count
from crgnn.tasks import linear_probe


class WholeGraph(Embedder):
    """The encoder, rate and epochs of the mini-batches, with a step on the whole graph an epoch."""

    def fit_transform(self, graph: crgnn.Graph, y: None = None, **unused: object) -> np.ndarray:
        recipe, _ = presets.resolve(self.preset, None, batched=True)
        overrides = vars(recipe) | {"batch_size": 0, "bfloat16": None}
        arguments = Arguments(self.model, self.preset, overrides, random_state=self.random_state)
        graph = on_device(self, graph)
        return Pipeline(graph, arguments).run()[1]().whole()


def entropy_correlations(graph: crgnn.Graph) -> dict[str, float]:
    found = {}
    for epochs in (0, 60):  # Before LC's first round, and before its second.
        embedder = Embedder(crgnn.nn.LC(rounds=1), preset="paper", epochs=epochs, random_state=0)
        z = torch.from_numpy(embedder.fit_transform(graph))
        exact = ops.similarity_entropy(z)
        samples = (ops.random_integers(len(z), ENTROPY_COLUMNS, seed) for seed in range(5))
        found[f"lowest_after_{epochs}_epochs"] = min(
            float(scipy.stats.spearmanr(ops.similarity_entropy(z, s), exact).statistic)
            for s in samples
        )
    return found


def main() -> None:
    parser = new_parser(__doc__, ["cora", "pubmed"])
    parser.add_argument("--models", nargs="+", default=["ml", "lc", "co"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps-per-epoch", type=int)
    parser.add_argument("--entropy", action="store_true", help="the rank correlation instead")
    options = parser.parse_args()
    first = os.environ.get("RANK", "0") == "0"
    report, workers = Report(options) if first else None, launched_count()
    for name in options.graphs:
        graph = crgnn.load(name)
        if options.entropy and report:
            report.add(graph=name, **entropy_correlations(graph))
            continue
        for model in options.models:
            _, batched = presets.resolve(options.preset, model, batched=True)
            ways = {
                f"mini-batches on {workers}": Embedder(
                    batch_size=batched.batch_size, distributed=True
                )
            }
            if workers == 1:
                ways["whole graph"] = WholeGraph()
            for way, embedder in ways.items():
                embedder.set_params(model=model, preset=options.preset, device=options.device)
                embedder.set_params(steps_per_epoch=options.steps_per_epoch)
                scores = []
                for seed in range(options.seeds):
                    z = embedder.set_params(random_state=seed).fit_transform(graph)
                    scores += [linear_probe(z, graph)[:2]] if first else []
                if report:
                    (validation, test), spread = (
                        100 * np.mean(scores, 0),
                        100 * np.std(scores, 0)[1],
                    )
                    row = {"validation": validation, "test": test, "deviation": spread}
                    report.add(graph=name, model=model, training=way, **row)


if __name__ == "__main__":
    main()
