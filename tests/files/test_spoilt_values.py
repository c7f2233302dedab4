"""Ids, labels and times that an export has spoilt, or that look as if it had."""

import base64
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import crgnn
from tests.files.samples import edges_of

RING = "source,target\n" + "".join(f"n{i},n{(i + 1) % 12}\n" for i in range(12))


def labelled(write, values, **options):
    rows = pd.DataFrame({"id": [f"n{i}" for i in range(12)], "team": np.resize(values, 12)})
    labels = write("l.csv", rows.to_csv(index=False))
    return crgnn.load(write("e.csv", RING), labels=labels, **options)


@pytest.mark.parametrize("word", ["NA", "NULL", "\\N", "nan", "None", "#N/A", "Null", "?"])
def test_a_word_for_no_id_becomes_no_hub(write, word):
    path = write("e.csv", f"{RING}n1,{word}\n{word},n5\n")
    with pytest.raises(ValueError, match=r"line 1[45].*odd_ids='drop'.*odd_ids='keep'"):
        crgnn.load(path)
    assert edges_of(crgnn.load(path, odd_ids="drop")) == edges_of(crgnn.load(write("r.csv", RING)))
    assert word in crgnn.load(path, odd_ids="keep").ids


def test_na_is_an_id_among_country_codes_or_in_the_node_table(write):
    assert "NA" in crgnn.load(write("e.csv", "from,to\nZA,NA\nNA,BW\nBW,ZA\n")).ids
    edges, nodes = write("e.csv", "from,to\nann,NA\n"), write("n.csv", "id,age\nann,3\nNA,4\n")
    assert crgnn.load(edges, nodes).num_edges == 1


def test_a_column_of_whole_floats_names_the_same_nodes(write):
    graph = crgnn.load(write("e.csv", "from,to\n100,101.0\n101,102.0\n102,100.0\n"))
    assert (graph.ids.tolist(), graph.num_edges) == (["100", "101", "102"], 3)
    with pytest.raises(ValueError, match=r"'102\.0' has a decimal point.*odd_ids='keep'"):
        crgnn.load(write("e.csv", "from,to\n100,101\n101,102.0\n102,100\n"))


def test_rounded_ids_are_refused(write):
    with pytest.raises(ValueError, match=r"line 2.*'4\.56700E\+17' was rounded"):
        crgnn.load(write("e.csv", "from,to\n4.56700E+17,4.56800E+17\n4.56800E+17,4.56900E+17\n"))


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (str, pa.string_view()),
        (lambda n: str(n).encode(), pa.binary()),
        (lambda n: uuid.UUID(int=n).bytes, pa.binary(16)),
        (lambda n: Decimal(n), pa.decimal128(20, 2)),
        (lambda n: uuid.UUID(int=n).bytes, getattr(pa, "uuid", lambda: None)()),
    ],
)
def test_the_types_of_a_database_are_ids(write, convert, kind):
    columns = [pa.array(map(convert, own), kind) for own in ([1, 2, 3], [2, 3, 1])]
    try:
        pyarrow.parquet.write_table(pa.table(columns, ["from", "to"]), "e.parquet")
    except pa.ArrowNotImplementedError:
        kind = None
    if kind is None or pyarrow.parquet.read_schema("e.parquet").types[0] != kind:
        pytest.skip("this version of Arrow does not keep the type")
    graph = crgnn.load("e.parquet")
    assert [str(own)[-1] for own in graph.ids] == ["1", "2", "3"]
    assert graph.num_edges == 3


def test_ids_that_look_like_dates_stay_as_typed(write):
    rows = [{"source": f"2024-01-0{n}", "target": f"2024-01-0{n + 1}"} for n in (1, 2)]
    graph = crgnn.load(write("e.jsonl", "\n".join(map(json.dumps, rows))))
    assert graph.ids.tolist() == ["2024-01-01", "2024-01-02", "2024-01-03"]


def test_times_with_offsets_are_instants(write):
    text = "from,to,at\na,b,2024-06-01T20:00:00+09:00\nb,c,2024-06-01T08:00:00-04:00\n"
    times = crgnn.load(write("e.csv", text + "c,a,2024-06-01T11:30:00Z\n"), time_column="at")
    assert np.diff(times.edge_times.times).tolist() == [3600, -1800]


@pytest.mark.parametrize("values", [["NA", "EU", "SA"], ["NA", "north", "", "south"]])
def test_na_is_a_class_beside_like_codes_or_empty_cells(write, values):
    assert "NA" in labelled(write, values).classes


@pytest.mark.parametrize(
    ("word", "others"), [("NA", ["cat", "dog"]), ("Unknown", ["cat", "dog"]), ("-1", ["0", "1"])]
)
def test_a_word_that_may_stand_for_no_label_must_be_settled(write, word, others):
    with pytest.raises(ValueError, match=f"missing_labels='{word}'.*missing_labels=''"):
        labelled(write, [word, *others])
    dropped, kept = (labelled(write, [word, *others], missing_labels=own) for own in (word, ""))
    assert (list(map(str, dropped.classes)), (dropped.labels < 0).sum()) == (others, 4)
    assert (len(kept.classes), (kept.labels < 0).sum()) == (3, 0)


def test_minus_one_beside_one_other_class_is_a_class(write):
    assert len(labelled(write, ["-1", "1"]).classes) == 2


def test_na_is_a_key_beside_like_codes(write):
    write("t.csv", "id,land\na,NA\nb,ZA\nc,NA\nd,BW\n")
    graph = crgnn.load({"nodes": {"firm": {"table": "t.csv", "keys": {"land": "land"}}}})
    assert graph.ids[graph.nodes_of_type("land")].tolist() == ["BW", "NA", "ZA"]


def test_a_comma_in_a_name_makes_no_list(write):
    places = ["Portland, Oregon", "Oregon", "Salem, Oregon", "Reno, Nevada", "Nevada"]
    whole, split = labelled(write, places), labelled(write, places, label_separator=",")
    assert (whole.classes.tolist(), whole.label_sets) == (sorted(places), None)
    assert split.classes.tolist() == ["Nevada", "Oregon", "Portland", "Reno", "Salem"]
    tags = labelled(write, ["a, b", "b, c", "a, c", "a, b, c", "a", "c"])
    assert tags.classes.tolist() == ["a", "b", "c"]


def test_only_classify_guesses_a_label_and_only_a_plain_one(run, write):
    rows = "".join(f"n{i},{'ab'[i % 2]},{'xy'[i // 6]}\n" for i in range(12))
    write("e.csv", RING)
    graph = crgnn.load("e.csv", write("n.csv", f"id,travel_class,label\n{rows}"))
    assert (graph.label_column, graph.num_features) == ("label", 2)
    _, _, summary = run("embed e.csv --nodes n.csv -o z.csv --dim 4 --epochs 1")
    assert "labels in" not in summary
    assert "ignored 'label': may be labels" in summary


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_minus_one_is_an_id_only_among_other_negative_ones(write, suffix):
    def saved(parents):
        frame = pd.DataFrame({"source": [0, 1, 2, 3], "target": parents})
        (frame.to_csv if suffix == ".csv" else frame.to_parquet)("e" + suffix, index=False)
        return "e" + suffix

    with pytest.raises(ValueError, match="'-1' seems to stand for a missing id"):
        crgnn.load(saved([-1, 0, -1, 2]))
    assert crgnn.load(saved([-1, 0, -1, 2]), odd_ids="drop").num_edges == 2
    assert crgnn.load(saved([-1, 0, -2, 2])).num_edges == 4


def test_none_is_an_id_among_words(write):
    assert "none" in crgnn.load(write("e.csv", "from,to\nall,none\nsome,all\n")).ids


@pytest.mark.parametrize(
    "spell",
    [
        "1,2345{}E+17".format,
        "1.234567890123456{}e+17".format,
        "1.2{}E18".format,
        "12345678901234{}0000".format,
        "1234567890123456{}6.0".format,
    ],
)
def test_rounded_ids_in_other_spellings_stop(write, spell):
    rows = "".join(f"{spell(n)};{spell(n + 1)}\n" for n in range(1, 5))
    with pytest.raises(ValueError, match="was rounded"):
        crgnn.load(write("e.csv", "from;to\n" + rows))


def test_whole_numbers_with_a_decimal_comma_or_an_exponent(write):
    assert crgnn.load(write("e.csv", "from;to\n1;2,0\n2;3,0\n3;1,0\n")).num_nodes == 3
    with pytest.raises(ValueError, match=r"'1e\+05' also occurs"):
        crgnn.load(write("e.csv", "from,to\n99999,1e+05\n100000,99999\n"))


def test_the_advice_lists_every_label_in_doubt(write):
    values = ["(unknown)", "-999", "-", "cat", "dog"]
    with pytest.raises(ValueError, match=r"missing_labels='\(unknown\),-999,-'"):
        labelled(write, values)
    assert labelled(write, values, missing_labels="(unknown),-999,-").classes.tolist() == values[3:]


@pytest.mark.parametrize(
    ("header", "no", "yes"),
    [("u,v,label\n", "no", "yes"), ("u,v,kennt\n", 0, 1), ("", False, True)],
)
def test_drawn_pairs_are_no_edges(write, header, no, yes):
    rows = (
        f"n{i},n{(i + step) % 30},{yes if step == 1 else no}\n"
        for i in range(30)
        for step in (1, 5, 9)
    )
    path = write("e.csv", header + "".join(rows))
    with pytest.raises(ValueError, match="is_edge_column"):
        crgnn.load(path)
    assert crgnn.load(path, is_edge_column=3).num_edges == 30
    assert crgnn.load(path, all_edges=True).num_edges == 90


def test_stray_quotes_among_ids_of_many_shapes_stop(write):
    text = 'from,to,note\nann lee,bob,"big\nbob,cy,x\ncy2,ann,small"\nbob,ann,x\n'
    with pytest.raises(ValueError, match="line 2: quotes join 3 lines"):
        crgnn.load(write("e.csv", text))


def test_pictures_in_base64_are_ignored(load):
    pictures = [base64.b64encode(np.random.default_rng(n).bytes(3000)).decode() for n in range(40)]
    assert "ignored 'photo'" in load({"age": range(40), "photo": pictures}).summary


MATRIX = np.array([[0, 1, 0, 0, 1], [1, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0] * 5, [1, 0, 0, 0, 0]])
NAMED = pd.DataFrame(MATRIX, [*"01234"], [*"01234"])


@pytest.mark.parametrize(
    "text",
    [
        NAMED.to_csv(index=False),
        NAMED.replace(0, "").to_csv(),
        (NAMED > 0).to_csv(),
        NAMED.add_prefix("V").to_csv(),
    ],
    ids=["numbered header", "gaps", "booleans", "other column names"],
)
def test_the_advice_on_a_matrix_leads_to_its_graph(write, text):
    with pytest.raises(ValueError, match="format='matrix'"):
        crgnn.load(write("e.csv", text))
    graph = crgnn.load("e.csv", format="matrix")
    assert (graph.num_nodes, {*edges_of(graph)}) == (5, {("0", "1"), ("1", "2"), ("0", "4")})


@pytest.mark.parametrize(
    "text",
    [
        "0 2 1 2\n1 1 0\n2 3 0 1 3\n3 1 2\n",
        "4 4\n2 3\n1 3\n1 2 4\n3\n",
        "4 3\n1 2 5\n2 3 7\n3 4 2\n",
        "@prefix e: <e> .\ne:a e:p e:b .\ne:b e:p e:c ;\n e:q e:d .\n",
    ],
    ids=["counts", "METIS", "sizes", "Turtle"],
)
def test_other_uneven_files_are_not_called_adjacency_lists(write, text):
    with pytest.raises(ValueError, match="cells") as error:
        crgnn.load(write("e.txt", text))
    assert "adjlist" not in str(error.value)


def test_a_first_line_of_sizes_is_no_edge(write):
    path = write("e.txt", "4 5\n1 2\n2 3\n3 4\n4 1\n1 3\n")
    with pytest.raises(ValueError, match="header=True"):
        crgnn.load(path)
    assert crgnn.load(path, header=True).num_nodes == 4


def test_n_quads_are_triples(write):
    graph = crgnn.load(write("e.nq", "<a> <p> <b> <g> .\n<b> <q> <c> <g> .\n"))
    assert graph.ids.tolist() == ["<a>", "<b>", "<c>"]
