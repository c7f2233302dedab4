import os

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import crgnn
from tests.types.shops import counts_of, edges_of

TYPES = ("user", "film")
PAIRS = "1,1\n1,2\n2,2\n3,1\n"
EDGES = {("1", "1"): 1, ("1", "2"): 1, ("2", "2"): 1, ("3", "1"): 1}


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        "a,b\n" + PAIRS,
        "USER ID;Film ID\n" + PAIRS.replace(",", ";"),
        "film_id,user_id\n1,1\n2,1\n2,2\n1,3\n",
        "movie,person\n1,1\n2,1\n2,2\n1,3\n",
        "user_name,user_id,film_id\nann,1,1\nann,1,2\nann,2,2\nbo,3,1\n",
        "price,movieId,userId\n3,1,1\n2,2,1\n1,2,2\n1,1,3\n",
    ],
)
def test_each_type_has_its_own_ids(write, text):
    graph = crgnn.load(write("e.csv", text), types=TYPES)
    assert graph.types.tolist() == ["user"] * 3 + ["film"] * 2
    assert graph.ids.tolist() == ["1", "2", "3", "1", "2"]
    assert edges_of(graph) == {("user", "to", "film"): EDGES}
    assert graph.num_edges == 4


@pytest.mark.parametrize(
    ("header", "types"),
    [
        ("userId,movieId", ["user", "movie"]),
        ("CUSTOMER,VENDOR", ["customer", "vendor"]),
        ("userid,itemid", ["user", "item"]),
        ("Account No,Device ID", ["account", "device"]),
        ("buyer_id,product_id", ["buyer", "product"]),
        ("author_id,paper_id", ["author", "paper"]),
    ],
)
def test_columns_that_name_different_things_are_kept_apart(write, header, types):
    graph = crgnn.load(write("e.csv", f"{header}\n{PAIRS}"))
    assert counts_of(graph) == dict(zip(types, (3, 2), strict=True))
    assert "kept apart" in graph.summary
    assert crgnn.load("e.csv", types="node").num_nodes == 3


@pytest.mark.parametrize(
    "header",
    ["source,target", "follower,followee", "buyer,seller", "user_id,friend_id", "gene1,gene2"],
)
def test_two_roles_of_one_thing_stay_one_type(write, header):
    graph = crgnn.load(write("e.csv", f"{header}\n{PAIRS}"))
    assert (graph.types, graph.relations, graph.num_nodes) == (None, (), 3)
    assert "types" not in graph.summary


def test_columns_that_may_differ_are_not_merged_silently(write):
    with pytest.raises(ValueError, match="types='taster,wine'"):
        crgnn.load(write("e.csv", f"taster_id,wine_id\n{PAIRS}"))


def test_columns_that_share_no_id_are_two_sides_with_the_vectors_of_one_type(write, ratings):
    text = "".join(f"u{user}\ti{film}\n" for user, film in ratings.to_numpy())
    sided, plain = crgnn.load(write("e.tsv", text)), crgnn.load("e.tsv", types="node")
    assert set(zip(sided.types, (name[0] for name in sided.ids), strict=True)) == {
        ("source", "u"),
        ("target", "i"),
    }
    assert {u[0] + v[0] for u, v in edges_of(sided)["source", "to", "target"]} == {"ui"}
    embedder = crgnn.Embedder(dim=16, epochs=2, random_state=0)
    np.testing.assert_array_equal(embedder.fit_transform(sided), embedder.fit_transform(plain))
    assert crgnn.load(write("star.csv", "".join(f"0,{n}\n" for n in range(1, 20)))).types is None


def test_a_table_belongs_to_the_type_that_its_ids_are_named_after(files, films, write):
    graph = crgnn.load("ratings.csv", "films.csv", types=TYPES)
    labelled = graph.labels >= 0
    assert set(graph.types[labelled]) == {"film"}
    assert graph.classes[graph.labels[labelled]].tolist() == films["label"].tolist()
    assert not graph.features[graph.nodes_of_type("user")].nnz
    write("plain.csv", films.rename(columns={"movieId": "id"}).to_csv(index=False))
    with pytest.raises(ValueError, match=r"whose nodes these are, as in nodes=\{'movie'"):
        crgnn.load("ratings.csv", "plain.csv")
    with pytest.raises(ValueError, match="is for 'flim', and the edges have the types"):
        crgnn.load("ratings.csv", {"flim": "films.csv"}, types=TYPES)


def test_a_column_option_goes_to_the_tables_that_have_the_column(ratings, films):
    users = pd.DataFrame({"id": range(60), "age": range(60), "zip": range(60)})
    tables = {"user": users, "film": films}
    graph = crgnn.load(ratings, tables, types=TYPES, ignore_columns=["zip"])
    assert "user: features (number): 'age'\n" in graph.summary
    with pytest.raises(ValueError, match="has 'zap' in its header"):
        crgnn.load(ratings, tables, types=TYPES, ignore_columns=["zap"])


def test_unknown_nodes_are_judged_type_by_type(ratings, films):
    few = {"film": films[films["movieId"] != 7]}
    with pytest.raises(ValueError, match=r"the type 'film': .* lacks 1 node, .* such as '7'"):
        crgnn.load(ratings, few, types=TYPES)
    graph = crgnn.load(ratings, few, types=TYPES, unknown_nodes="drop")
    assert counts_of(graph) == {"user": 60, "film": 89}
    assert graph.num_edges == (ratings["movieId"] != 7).sum()


def test_a_dict_takes_frames_files_arrays_and_matrices(write):
    x = np.arange(8.0).reshape(4, 2)
    graph = crgnn.load(
        {
            ("paper", "author"): pd.DataFrame({"p": [0, 1], "a": ["ann", "bo"], "weight": [2, 3]}),
            ("paper", "cites", "paper"): write("c.txt", "0 1\n1 0\n2 2\n"),
            ("paper", "venue"): np.array([[2], [5]]),
            ("paper", "term"): sp.csr_array(([4.0], ([1], [0])), (4, 2)),
        },
        features={"paper": x},
    )
    assert counts_of(graph) == {"paper": 4, "author": 2, "venue": 1, "term": 2}
    assert edges_of(graph) == {
        ("paper", "to", "author"): {("0", "ann"): 2, ("1", "bo"): 3},
        ("paper", "cites", "paper"): {("0", "1"): 1},
        ("paper", "to", "venue"): {("2", "5"): 1},
        ("paper", "to", "term"): {("1", "0"): 4},
    }
    np.testing.assert_array_equal(graph.features[graph.nodes_of_type("paper")].toarray(), x)
    with pytest.raises(ValueError, match=r"must be \(type, type\)"):
        crgnn.load({("paper",): "c.txt"})


@pytest.mark.parametrize("header", ["", "head\trelation\ttail\n"])
def test_triples_keep_their_relations(write, header):
    rows = [f"e{n}\t{('knows', 'pays')[n % 2]}\te{(n + 1) % 40}\n" for n in range(40)]
    graph = crgnn.load(write("t.tsv", header + "".join(rows[::-1])))
    assert graph.types is None
    assert [(r.name, r.edges.nnz) for r in graph.relations] == [("knows", 20), ("pays", 20)]
    assert not crgnn.load("t.tsv", source_column=1, target_column=3).relations


def test_a_relation_column_splits_the_edges_of_two_types(write):
    text = "user,item,action\n1,1,view\n1,1,buy\n2,1,view\n"
    assert edges_of(crgnn.load(write("e.csv", text), relation_column="action")) == {
        ("user", "buy", "item"): {("1", "1"): 1},
        ("user", "view", "item"): {("1", "1"): 1, ("2", "1"): 1},
    }


@pytest.mark.parametrize("types", [None, TYPES])
def test_edges_keep_their_times(write, types):
    text = "a,b,when\nx,y,2024-01-02 00:00:07\ny,z,2024-01-01\n"
    graph = crgnn.load(write("e.csv", text), time_column="when", types=types, header=True)
    pairs, times = graph.edge_times
    assert graph.ids[pairs].T.tolist() == [["x", "y"], ["y", "z"]]
    assert (times - 1704067200).tolist() == [86407, 0]
    assert graph.without_edges(pairs[::-1, :1]).edge_times.times.tolist() == [1704067200]
    with pytest.raises(ValueError, match=r"line 4.*the time is missing"):
        crgnn.load(write("e.csv", text + "x,z,\n"), time_column="when", header=True)


def test_hetero_data_loses_only_its_mirrored_relations():
    from torch_geometric.data import HeteroData
    from torch_geometric.transforms import ToUndirected

    data = HeteroData()
    data["user"].num_nodes = 4
    data["film"].x, data["film"].y = torch.eye(3), torch.tensor([5, 6, 5])
    data["user", "likes", "film"].edge_index = torch.tensor([[0, 1, 1], [2, 0, 2]])
    graph = crgnn.load(ToUndirected()(data))
    assert counts_of(graph) == {"user": 4, "film": 3}
    assert edges_of(graph) == {
        ("user", "likes", "film"): {("0", "2"): 1, ("1", "0"): 1, ("1", "2"): 1}
    }
    assert graph.labels.tolist() == [-1] * 4 + [0, 1, 0]
    data["tag"].num_nodes, data["film", "has", "tag"].edge_index = 0, torch.empty(2, 0).long()
    assert crgnn.Embedder(dim=8, epochs=1).fit_transform(data).shape == (7, 8)
    data["user", "likes", "film"].edge_index[1, 0] = 3
    with pytest.raises(ValueError, match=r"'likes'.*film endpoint .* in \[0, 3"):
        crgnn.load(data)


def test_networkx_bipartite_graphs():
    given = nx.davis_southern_women_graph()
    assert counts_of(crgnn.load(given)) == {"0": 18, "1": 14}
    graph = crgnn.load(given, types=("woman", "event"))
    assert counts_of(graph) == {"woman": 18, "event": 14}
    assert set(edges_of(graph)["woman", "to", "event"]) == set(given.edges)
    assert graph.features is None
    named = nx.Graph([("ann", "Up")])
    nx.set_node_attributes(named, {"ann": "user", "Up": "film"}, "bipartite")
    assert crgnn.load(named, types=TYPES).ids.tolist() == ["ann", "Up"]
    with pytest.raises(ValueError, match="'bipartite'"):
        crgnn.load(nx.path_graph(3), types=TYPES)


def test_a_subgraph_keeps_types_relations_and_features(ratings, films):
    graph = crgnn.load(ratings, {"film": films}, types=TYPES)
    nodes = np.random.default_rng(0).permutation(graph.num_nodes)[:100]
    part = graph.subgraph(nodes)
    assert part.types.tolist() == graph.types[nodes].tolist()
    assert (part.features != graph.features[nodes]).nnz == 0
    (kept,), (every,) = edges_of(part).values(), edges_of(graph).values()
    assert len(kept) == part.num_edges > 0
    assert kept.keys() < every.keys()


def test_the_real_movielens_and_imdb(load_real):
    from benchmarks.typed_graphs import load_typed

    ratings = load_real(f"{os.environ['CRGNN_DATA']}/movielens/ratings.csv")
    assert counts_of(ratings) == {"user": 610, "movie": 9724}
    movielens = load_typed("movielens")
    assert counts_of(movielens) == {"user": 610, "film": 9742, "tag": 1589, "genre": 20}
    assert "film: features (text): 'title'" in movielens.summary
    imdb = load_typed("imdb")
    assert counts_of(imdb) == {"film": 5043, "director": 2398, "actor": 6255, "keyword": 8086}
    assert imdb.classes.tolist() == ["Action", "Comedy", "Drama"]
