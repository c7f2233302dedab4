import numpy as np
import scipy.sparse as sp

EDGES = """\
source,target,weight
ann,bob,1.5
bob,cy,2
cy,ann,1
dee,cy,1234.25
dee,eve,1
"""
NODES = """\
id,age,city,bio,label
ann,31,Paris,likes graph theory,x
bob,42.5,Rome,likes red wine,y
cy,,Paris,"graph theory, red wine",x
dee,28,Rome,plays chess,y
eve,55,,plays chess and likes wine,
zed,19,Paris,new here,x
"""


def edges_of(graph):
    """{(source id, target id): weight}, with an undirected edge once."""
    pairs = zip(*graph.ids[graph.edge_index.numpy()].tolist(), strict=True)
    weights = dict(zip(pairs, graph.edge_weight.tolist(), strict=True))
    return {(u, v): w for (u, v), w in weights.items() if graph.directed or str(u) < str(v)}


def dense(x):
    return x.toarray() if sp.issparse(x) else x


def standardised(values):
    return (np.array(values) - np.mean(values)) / np.std(values)


def assert_same_graph(graph, wanted):
    assert graph.ids.tolist() == wanted.ids.tolist()
    assert edges_of(graph) == edges_of(wanted)
    np.testing.assert_array_equal(dense(graph.features), dense(wanted.features))
    np.testing.assert_array_equal(graph.labels, wanted.labels)
