"""Trains on a generated graph, offline, and scores the embeddings beside two baselines."""

import numpy as np

import crgnn

OUTPUT = "demo.npy"

graph = crgnn.load("generated")
print(f"A generated graph with planted classes, not real data: {graph}")

z = crgnn.Embedder(random_state=0, verbose=True).fit_transform(graph)
np.save(OUTPUT, z)
print(f"Wrote {z.shape[0]:,} embeddings of width {z.shape[1]} to {OUTPUT}")

print("Test accuracy of a linear classifier given 20 labels a class:")
untrained = crgnn.Embedder(epochs=0, random_state=0).fit_transform(graph)
for name, vectors in [
    ("raw features", graph.features),
    ("untrained encoder", untrained),
    ("crgnn", z),
]:
    print(f"  {name:<18} {crgnn.tasks.linear_probe(vectors, graph).test:.1%}")
