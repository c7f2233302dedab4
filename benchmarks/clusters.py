"""The default clustering beside k-means, communities and Louvain, by adjusted mutual information.

python -m benchmarks.clusters [GRAPH ...] needs CRGNN_DATA. Labels choose Louvain's resolution.
With --nodes it times crgnn cluster, with its report, on a generated graph of that size.
"""

import argparse
import json
import os
import tempfile
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

import crgnn
from benchmarks.links_speed import generated, timed
from benchmarks.peaks import watched_command
from crgnn.tasks import cluster

YEAST = {"krogan": "Krogan-2006", "costanzo": "Costanzo-2016", "hu": "Hu-2007"}
PLANTED = {"planted-5": (5, 400), "planted-300": (300, 10)}  # Groups, and the nodes in each.
_EDGES_ALONE = [f"{name}-edges" for name in ("cora", "citeseer", "wiki", "photo")]
GRAPHS = ["yeast", *YEAST, "cora", "citeseer", "wiki", "photo", *_EDGES_ALONE, *PLANTED]
RESOLUTIONS = (0.5, 1, 2, 4, 8, 16, 32)


def labelled_graph(name: str) -> tuple[crgnn.Graph, np.ndarray]:
    """The labels stay out of the graph. −1 is none."""
    if name == "yeast" or name in YEAST:
        return _yeast(name)
    if name in PLANTED:
        return _planted(*PLANTED[name])
    graph = crgnn.load(name.removesuffix("-edges"))
    features = None if name.endswith("-edges") else graph.features
    return crgnn.Graph(graph.topology.incoming, features), np.asarray(graph.labels)


def _planted(groups: int, size: int) -> tuple[crgnn.Graph, np.ndarray]:
    """Each node draws four partners in its group, and two anywhere."""
    rng, nodes = np.random.default_rng(0), np.arange(groups * size)
    inside = nodes // size * size + rng.integers(size, size=(4, len(nodes)))
    partners = np.vstack([inside, rng.integers(len(nodes), size=(2, len(nodes)))])
    return crgnn.Graph([np.tile(nodes, 6), partners.ravel()], repeated="max"), nodes // size


def _yeast(name: str) -> tuple[crgnn.Graph, np.ndarray]:
    """One network, or the union of the three without weights; and the genes of one complex."""
    folder = Path(os.environ["CRGNN_DATA"], "yeast")
    if name in YEAST:
        graph = crgnn.load(folder / f"{YEAST[name]}.txt")
    else:
        tables = [
            pd.read_csv(folder / f"{stem}.txt", sep=" ", names=["source", "target"], usecols=[0, 1])
            for stem in sorted(YEAST.values(), reverse=True)
        ]
        graph = crgnn.load(pd.concat(tables).drop_duplicates())
    complexes = json.loads((folder / "yeast_IntAct_complex_labels.json").read_text())
    only = [own[0] if len(own := complexes.get(gene, ())) == 1 else None for gene in graph.ids]
    return graph, pd.factorize(pd.Series(only))[0]


def louvain(graph: crgnn.Graph, resolution: float, seed: int) -> np.ndarray:
    edges = nx.from_scipy_sparse_array(graph.topology.undirected.astype(float))
    numbers = np.empty(graph.num_nodes, int)
    for at, members in enumerate(
        nx.community.louvain_communities(edges, "weight", resolution, seed=seed)
    ):
        numbers[list(members)] = at
    return numbers


def compare(name: str, seed: int) -> str:
    graph, labels = labelled_graph(name)
    z = crgnn.Embedder(random_state=seed).fit_transform(graph)

    def score(clusters: np.ndarray) -> float:
        return 100 * adjusted_mutual_info_score(labels[labels >= 0], clusters[labels >= 0])

    default = cluster(z, graph, random_state=seed)
    cells = [name, f"{score(default.clusters):.1f} ({default.method})"]
    for method in ("kmeans", "communities", "broad"):
        same = method == default.method
        result = default if same else cluster(z, graph, method=method, random_state=seed)
        cells.append(f"{score(result.clusters):.1f} ({result.k})")
    peers = {resolution: score(louvain(graph, resolution, seed)) for resolution in RESOLUTIONS}
    best = max(peers, key=peers.__getitem__)
    return f"| {' | '.join(cells)} | {peers[1]:.1f} | {peers[best]:.1f} ({best:g}) |"


def time_the_command(nodes: int) -> str:
    with tempfile.TemporaryDirectory() as place:
        edges, output, report = (Path(place, name) for name in ("e.csv", "c.csv", "r.html"))
        pd.DataFrame(generated(nodes)[0].T, columns=["source", "target"]).to_csv(edges, index=False)
        command = "cluster", edges, "-o", output, "--report", report
        run, seconds, cpu_seconds = timed(watched_command, *command, quiet=True)
    return f"{seconds:.1f} s, {cpu_seconds:.1f} CPU s, {run.peak_bytes / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nodes", type=int)
    arguments = parser.parse_args()
    if arguments.nodes:
        print(time_the_command(arguments.nodes))
        return
    warnings.filterwarnings("ignore", "the choice of k|The number of unique classes")
    methods = "k-means (k) | Communities (k) | Broad (k) | Louvain | Best Louvain (resolution)"
    print(f"| Graph | Default | {methods} |\n{'|---' * 7}|")
    for name in arguments.graphs:
        print(compare(name, arguments.seed), flush=True)


if __name__ == "__main__":
    main()
