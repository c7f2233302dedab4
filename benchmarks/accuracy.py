"""Node classification accuracy of the three models, with and without Contrast-Reg."""

import argparse
import statistics

import crgnn
from benchmarks.harness import describe_machine
from crgnn.tasks import linear_probe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=["cora"])
    parser.add_argument("--preset", choices=["paper", "default"], default="paper")
    parser.add_argument("--models", nargs="+", default=["lc", "ml", "co"])
    parser.add_argument("--seeds", type=int, default=10, help="run seeds 0 to this, exclusive")
    parser.add_argument("--nodes", choices=["test", "validation"], default="test")
    options = parser.parse_args()
    probe = {"Cs": [1.0]} if options.preset == "paper" else {}

    def accuracy(graph: crgnn.Graph, **arguments: object) -> str:
        scores = []
        for seed in range(options.seeds):
            embedder = crgnn.Embedder(preset=options.preset, random_state=seed)
            z = embedder.set_params(**arguments).fit_transform(graph)
            result = linear_probe(z, graph, split_seed=seed, **probe)
            scores.append(100 * getattr(result, options.nodes))
        return f"{statistics.mean(scores):.2f} ± {statistics.pstdev(scores):.2f}"

    print(describe_machine("scikit-learn"), end="\n\n")
    print("| Graph | Model | With Contrast-Reg | Without | Untrained |\n|---|---|---|---|---|")
    for name in options.graphs:
        graph = crgnn.load(name)
        untrained = accuracy(graph, epochs=0)
        for model in options.models:
            cells = [accuracy(graph, model=model, reg_weight=weight) for weight in (1, 0)]
            print(
                f"| {name} | {model.upper()} | {cells[0]} | {cells[1]} | {untrained} |", flush=True
            )


if __name__ == "__main__":
    main()
