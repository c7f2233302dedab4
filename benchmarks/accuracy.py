"""Node classification accuracy in %, of the three models with and without Contrast-Reg."""

import itertools
import statistics
from typing import Any

import crgnn
from benchmarks.report import Report, new_parser
from crgnn.tasks import linear_probe


def main() -> None:
    parser = new_parser(__doc__, ["cora"])
    parser.add_argument("--preset", choices=["paper", "default"], default="paper")
    parser.add_argument("--models", nargs="+", default=["lc", "ml", "co"])
    parser.add_argument("--seeds", type=int, default=10, help="run seeds 0 to this, exclusive")
    parser.add_argument("--epochs", type=int, help="in place of the preset's")
    parser.add_argument("--nodes", choices=["test", "validation"], default="test")
    parser.add_argument("--dtype", help="beside float32, in place of the baselines")
    options = parser.parse_args()
    report = Report(options, "scikit-learn")
    probe: Any = {"Cs": [1.0]} if options.preset == "paper" else {}

    def accuracy(graph: crgnn.Graph, **arguments: object) -> dict[str, float]:
        scores = []
        for seed in range(options.seeds):
            embedder = crgnn.Embedder(
                preset=options.preset,
                epochs=options.epochs,
                random_state=seed,
                device=report.device,
            )
            z = embedder.set_params(**arguments).fit_transform(graph)
            result = linear_probe(z, graph, split_seed=seed, **probe)
            scores.append(100 * getattr(result, options.nodes))
        return {"mean": statistics.mean(scores), "deviation": statistics.pstdev(scores)}

    for name in options.graphs:
        graph = crgnn.load(name)
        if options.dtype:
            for model, dtype in itertools.product(options.models, ("float32", options.dtype)):
                run = {"model": model, "dtype": dtype}
                report.add(graph=name, **run, **accuracy(graph, **run))
            continue
        report.add(graph=name, model="untrained", reg_weight=None, **accuracy(graph, epochs=0))
        for model in options.models:
            for weight in (1, 0):
                plain = {"model": model, "reg_weight": weight}
                report.add(graph=name, **plain, **accuracy(graph, **plain))


if __name__ == "__main__":
    main()
