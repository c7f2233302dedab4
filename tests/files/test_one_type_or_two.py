"""Whole numbers in two columns are the same nodes only if the table shows it."""

import networkx as nx
import numpy as np
import pytest

import crgnn


def text_of(pairs, header=""):
    return header + "".join(f"{u},{v}\n" for u, v in pairs)


def purchases(users, items, rows, seed):
    rng = np.random.default_rng(seed)
    popular = rng.permutation(items)[(rng.random(rows) ** 2 * items).astype(int)]
    return np.stack([rng.integers(users, size=rows), popular], axis=1) + 1


@pytest.mark.parametrize("header", ["", "kunde,artikel\n", "col1,col2\n", "fk_kunde,fk_wein\n"])
@pytest.mark.parametrize("sizes", [(40, 25, 200), (300, 900, 4000), (5000, 700, 20_000)])
def test_two_counts_of_different_things_are_not_merged(write, header, sizes):
    pairs = purchases(*sizes, seed=1)
    path = write("e.csv", text_of(pairs, header))
    with pytest.raises(ValueError, match=r"types='\w+,\w+'.*types='node'"):
        crgnn.load(path)
    assert crgnn.load(path, types="u,i").num_nodes == sum(len({*own}) for own in pairs.T)
    assert crgnn.load(path, types="node").num_nodes == len(np.unique(pairs))


@pytest.mark.parametrize(
    "graph",
    [
        nx.karate_club_graph(),
        nx.barabasi_albert_graph(800, 3, seed=0),
        nx.powerlaw_cluster_graph(800, 3, 0.5, seed=0),
        nx.gnm_random_graph(500, 2000, seed=0, directed=True),
        nx.convert_node_labels_to_integers(nx.grid_2d_graph(20, 20)),
        nx.balanced_tree(3, 5),
        nx.path_graph(50),
        nx.star_graph(50),
    ],
    ids=str,
)
@pytest.mark.parametrize("renumbered", [False, True])
def test_a_bare_edge_list_needs_no_flag(write, graph, renumbered):
    pairs, count = np.array(graph.edges), len(graph)
    pairs = np.random.default_rng(0).permutation(count)[pairs] if renumbered else pairs
    loaded = crgnn.load(write("e.csv", text_of(pairs)))
    assert (loaded.num_nodes, loaded.node_types.several) == (len(np.unique(pairs)), False)


@pytest.mark.parametrize(
    ("header", "types"),
    [
        ("user_id:token,item_id:token", {"user", "item"}),
        (":START_ID(Author),:END_ID(Book)", {"author", "book"}),
        (":START_ID(Town),:END_ID(Town)", None),
    ],
)
def test_a_header_may_declare_the_types(write, header, types):
    graph = crgnn.load(write("e.csv", text_of(purchases(40, 25, 200, 0), header + "\n")))
    assert (graph.types is not None and {*graph.types}) == (types or False)


def test_a_header_may_declare_the_weights_and_the_relations(write):
    text = ":START_ID(Town),weight:int,:END_ID(Town),:TYPE\n1,30,2,ROAD\n2,5,3,RAIL\n"
    graph = crgnn.load(write("e.csv", text))
    assert {own.name: own.edges.data.tolist() for own in graph.relations} == {
        "RAIL": [5],
        "ROAD": [30],
    }


def test_a_first_row_that_names_the_types_is_the_header(write):
    graph = crgnn.load(write("e.csv", "owl,tree\nann,oak\nbob,elm\n"), types="owl,tree")
    assert graph.ids.tolist() == ["ann", "bob", "elm", "oak"]


def test_two_unrelated_names_over_one_range_need_evidence(write):
    with pytest.raises(ValueError, match="types='kunde,artikel'"):
        crgnn.load(write("e.csv", text_of(purchases(100, 100, 1500, 0), "kunde,artikel\n")))
    pairs = nx.gnm_random_graph(100, 300, seed=0, directed=True).edges
    assert crgnn.load(write("e.csv", text_of(pairs, "von,nach\n"))).types is None


@pytest.mark.parametrize(
    "graph", [nx.full_rary_tree(4, 30), nx.gnm_random_graph(300, 900, seed=1)], ids=str
)
def test_the_head_of_a_sorted_edge_list_needs_no_flag(write, graph):
    pairs = [*graph.edges][:100]
    assert crgnn.load(write("e.csv", text_of(pairs))).num_nodes == len(np.unique(pairs))


def test_u_and_i_are_one_type_if_they_answer_each_other(write):
    pairs = purchases(60, 60, 300, 0)
    assert {*crgnn.load(write("e.csv", text_of(pairs, "u,i\n"))).types} == {"u", "i"}
    assert crgnn.load(write("e.csv", text_of([*pairs, *pairs[:150, ::-1]], "u,i\n"))).types is None


def test_the_header_may_name_the_types_in_the_plural(write):
    graph = crgnn.load(write("e.csv", "Trees,Owls\noak,ann\nelm,bob\n"), types="owl,tree")
    assert graph.ids[graph.nodes_of_type("owl")].tolist() == ["ann", "bob"]


def test_numbered_ids_are_one_type(write):
    pairs = purchases(40, 900, 500, 0)
    assert crgnn.load(write("e.csv", text_of(pairs, "id_1,id_2\n"))).types is None
