"""Embeds a generated network, offline, and shows what training does for its nearest vectors."""

import numpy as np

import crgnn
from crgnn.tasks import EdgeSplit, linear_probe, links, split_edges

OUTPUT, TOWNS = "demo.npy", 6


def clubs(people: int) -> crgnn.Graph:
    """Most people join clubs in their own town, and befriend members. Some are far more active."""
    rng = np.random.default_rng(0)
    towns, activity = np.arange(people) % TOWNS, rng.lognormal(0, 1, people)
    edges = []
    for club in range(people // 8):
        chances = activity * np.where(towns == club % TOWNS, 1, 0.01)
        members = rng.choice(people, 16, replace=False, p=chances / chances.sum())
        edges.append(rng.choice(members, (2, 48), p=activity[members] / activity[members].sum()))
    graph = crgnn.Graph(np.hstack(edges), num_nodes=people, labels=towns, repeated="max")
    return graph.subgraph(np.unique(graph.edge_index))


def recall(z: np.ndarray, split: EdgeSplit) -> float:
    """The share of the hidden edges that lie among their endpoints' ten nearest strangers."""
    found = links(z, split.train, k=10)
    listed = set(zip(found.nodes, found.partners, strict=True))
    return float(
        np.mean(
            [
                pair in listed
                for pair in zip(*np.hstack([split.test, split.test[::-1]]), strict=True)
            ]
        )
    )


def main() -> None:
    split = split_edges(clubs(5000), validation=0)
    graph = split.train
    print(f"A generated network, not real data, with a tenth of its edges hidden: {graph}")
    z = crgnn.Embedder(random_state=0, verbose=True).fit_transform(graph)
    np.save(OUTPUT, z)
    print(f"Wrote {z.shape[0]:,} embeddings of width {z.shape[1]} to {OUTPUT}")
    untrained = crgnn.Embedder(epochs=0, random_state=0).fit_transform(graph)
    print("           hidden edges among the ten nearest   towns, from 20 labels each")
    for name, vectors in [("untrained", untrained), ("trained", z)]:
        print(
            f"{name:<10} {recall(vectors, split):>34.1%} {linear_probe(vectors, graph).test:>28.1%}"
        )


if __name__ == "__main__":
    main()
