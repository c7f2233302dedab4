"""The ranker as a scikit-learn estimator."""

from sklearn.base import BaseEstimator

from crgnn.tasks.linking.ranker import BaseRanker


class LinkRanker(BaseRanker, BaseEstimator):
    """Suggests new edges. It hides some of a graph's own, and learns how to find them again.

    A node's candidates come from short walks, from the log and from an embedder's vectors. A small
    network ranks them. It uses the edges' weights, directions, times, ratings and columns.

    Args:
        relation: the kind of edge to suggest, in a graph that has several or has types: its name,
            the type that gets suggestions, `(source, target)` or `(source, name, target)`. By
            default it is the graph's first.
        vectors: use the embedder's vectors and the nodes' features. "auto" does, except that it
            trains no embedder on a graph of over 20,000 nodes with no features, times or `repeats`.
        random_state: one seed gives the same lists on one machine, build and number of threads.
        repeats: offer a node its earlier partners too.
        embedder: by default `Embedder()`. `fit` trains copies of it without the hidden edges.
            `suggest` applies it if it is fitted, and else trains a copy.
        new_share: between two types, targets with features and no edges get their share of the
            first ten places, up to this. With times, they may earn more.
        device: where the ranker and its copies of the embedder run, as in `Embedder`. By default
            it is the embedder's.

    Attributes:
        scorer_: the network. It holds nothing of any node, so it also serves tomorrow's graph.
        inputs_: the kinds of data that it reads, in words.
        embeds_: whether it reads the embedder's vectors.
        seed_: the seed of the features' principal components, which are made afresh for each graph.
    """
