"""Tables as people and programs save them give the clean table's graph."""

import csv
import gzip
import io

import pandas as pd
import pytest

import crgnn
from tests.files.samples import EDGES, NODES, assert_same_graph, edges_of


def rewritten(change=lambda rows: rows, **dialect):
    def rewrite(text):
        out = io.StringIO()
        csv.writer(out, **dialect).writerows(change(list(csv.reader(io.StringIO(text)))))
        return out.getvalue()

    return rewrite


def each_cell(change):
    return lambda rows: [[change(cell) for cell in row] for row in rows]


def inserted(line, at):
    return lambda text: "".join([*text.splitlines(True)[:at], line, *text.splitlines(True)[at:]])


def parquet(text, **options):
    return pd.read_csv(io.StringIO(text)).to_parquet(**options)


FORMS = {
    "tabs": rewritten(delimiter="\t"),
    "semicolons": rewritten(delimiter=";"),
    "bars": rewritten(delimiter="|"),
    "quoted, with spaces": rewritten(delimiter=" ", quoting=csv.QUOTE_ALL),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "old Mac line ends": rewritten(lineterminator="\r"),
    "decimal commas": rewritten(each_cell(lambda cell: cell.replace(".", ",")), delimiter=";"),
    "thousands": lambda text: text.replace("1234.25", '"1,234.25"'),
    "padded": lambda text: text.replace(",", ", "),
    "capitals": rewritten(lambda rows: [[name.upper() + " " for name in rows[0]], *rows[1:]]),
    "trailing separators": rewritten(lambda rows: [[*row, ""] for row in rows]),
    "trailing separators below": rewritten(lambda rows: [rows[0], *([*r, ""] for r in rows[1:])]),
    "reversed columns": rewritten(lambda rows: [row[::-1] for row in rows]),
    "pandas's index": lambda text: pd.read_csv(io.StringIO(text)).to_csv(),
    "R's row names": rewritten(lambda t: [t[0], *([at + 1, *r] for at, r in enumerate(t[1:]))]),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no last line end": str.rstrip,
    "title": inserted("Friends, spring 2026\n\n", 0),
    "padded title": rewritten(lambda t: [["Friends", *[""] * (len(t[0]) - 1)], *t]),
    "export details": inserted("Exported,2026-01-05,by me\nRows,5,all\n", 0),
    "Excel's hint": lambda text: "sep=;\n" + rewritten(delimiter=";")(text),
    "comments": lambda text: inserted("# one, two, three\n#four\n", 4)('# a "b\n% c\n' + text),
    "commented header": lambda text: "# " + text,
    "empty rows": lambda text: inserted("\n  \n,,\n,,,,\n", 2)(text) + ",,\n\n",
    "header again": lambda text: inserted(text.splitlines(True)[0], 3)(text),
    "gzip": lambda text: gzip.compress(text.encode()),
    "Parquet": parquet,
    "gzipped Parquet": lambda text: gzip.compress(parquet(text)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_graph(write, form):
    clean = crgnn.load(write("e.csv", EDGES), write("n.csv", NODES))
    edges, nodes = write("E.TXT", FORMS[form](EDGES)), write("N.TXT", FORMS[form](NODES))
    assert_same_graph(crgnn.load(edges, nodes), clean)


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n",
        "1,2\n2,3",
        "1\t2\r\n2\t3\r\n",
        "  1   2 \n  2 \t 3 \n",
        "p q\n1 2\n2 3\n",
        "All of my edges\n1 2\n2 3\n",
        "Edges, 2026\n\np,q\n1,2\n2,3\n",
        "# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "1 2\n#7 8\n2 3\n",
        "1 2 1217567877\n2 3 1217573801\n",
        "1 2 {}\n2 3 {}\n",
    ],
)
def test_an_edge_list_gives_every_edge_and_no_other(write, text):
    assert edges_of(crgnn.load(write("e.txt", text))) == {("1", "2"): 1, ("2", "3"): 1}


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("ann,bob\nbob,cy\n", "ann bob cy"),
        ("ann,bob,2\ncy,dee,3\n", "ann bob cy dee"),
        ("node3,node4\nnode1,node2\n", "node1 node2 node3 node4"),
        ("0,1\nann,bob\n", "ann bob"),
        ("source,target\n1,2\n\ufeffSource,Target\n2,3\n", "1 2 3"),
        ("index,user_a,user_b\n0,5,6\n1,6,7\n", "5 6 7"),
        ("X,V1,V2\n1,5,6\n2,6,7\n", "5 6 7"),
        ("id,node1,node2\n1,5,6\n2,6,7\n", "5 6 7"),
        ("id,source,target\n1,2,3\n", "2 3"),
        ("(0,0) (0,1)\n(0,1) (1,1)\n", "(0,0) (0,1) (1,1)"),
        ("0,0 0,1\n0,1 1,1\n", "0,0 0,1 1,1"),
        ("(0,0);(0,1)\n(0,1);(1,1)\n", "(0,0) (0,1) (1,1)"),
        ('"(0,0)","(0,1)"\n"(0,1)","(1,1)"\n', "(0,0) (0,1) (1,1)"),
        ("Li,Wu;Doe,Jo\nDoe,Jo;Roe,Al\n", "Doe,Jo Li,Wu Roe,Al"),
        ("id,parent,depth\n1,0,1\n2,1,2\n", "0 1 2"),
        ("a@x.org,b@x.org\nc@x.org,d@x.org\n", "a@x.org b@x.org c@x.org d@x.org"),
        ("#a,#b\n#b,#c\n", "#a #b #c"),
        ("from,to\nto,fro\n", "fro to"),
        ("user_id,item_id\nann,pen\n", "ann pen"),
        ("node1,node2\nann,bob\n", "ann bob"),
        ("p,q,count\nann,bob,3\n", "ann bob"),
    ],
)
def test_the_first_row_is_told_by_the_others(write, text, nodes):
    assert crgnn.load(write("e.csv", text)).ids.tolist() == nodes.split()


def test_an_ambiguous_first_row_asks_for_the_flag_or_the_node_table(write):
    edges = write("e.csv", "ann,bob\ncy,dee\n")
    with pytest.raises(ValueError, match=r"e.csv, line 1: cannot tell.*header=True"):
        crgnn.load(edges)
    assert [crgnn.load(edges, header=h).num_edges for h in (True, False)] == [1, 2]
    assert crgnn.load(edges, write("n.csv", "id,a\nann,1\nbob,2\ncy,3\ndee,4\n")).num_edges == 2

    nodes = write("n.csv", "town,2019,2020\ncy,1,5\ndee,2,7\n")
    with pytest.raises(ValueError, match="nodes_header=True"):
        crgnn.load(edges, nodes, header=True)
    assert crgnn.load(edges, nodes, header=True, nodes_header=True).num_nodes == 2


@pytest.mark.parametrize("first", ["ann,5", "9,5", "zed,5.5"])
def test_a_node_table_without_a_header_keeps_its_first_row(write, first):
    edges = write("e.csv", "source,target\n" + ("ann,1" if "ann" in first else "bob,1"))
    assert crgnn.load(edges, write("n.csv", f"{first}\nbob,6\n1,7\n")).num_nodes == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "e.csv has no rows"),
        ("source,target\n", "a header and no edges"),
        ("1\n2\n", "has one column"),
        ("1 2\n2,3\n3,4\n", "line 1: '1 2' has 1 cell"),
        ("a;b\nb,a\na,c\n", "line 1: 'a;b' has 1 cell"),
        ("# c\n1,2\n\n2,3,4\n3,4\n", "line 4: '2,3,4' has 3 cells, but the table has 2"),
        ("1 2 0.5\n2 3\n3 4\n", "line 1: '1 2 0.5' has 3 cells"),
        ("source,target\n1,\n2,3\n", r"line 2, column 2 \('target'\): the id is empty"),
        ('source,target\n1,"2\n2,3\n3,4\n', "line 2: a quote opens and is not closed"),
        ('source,target\n"1\n2",3\n', "holds a line break"),
        ("1,2\n2,é\n".encode("latin-1"), "line 2: this is not UTF-8"),
        (("1,2\n" * 9000 + "2,é\n").encode("latin-1"), "line 9001: this is not UTF-8"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(EDGES.encode(), mtime=0)[:-9], "cut off"),
        ("# c\nfrom,to,weight\n\n1,2,1\n,,\n2,3,-1\n", r"line 6, column 3 \('weight'\).*negative"),
        ("1 2 1\n2 3 nan\n", "e.csv, line 2, column 3: the weight is missing"),
        ("1 2 1\n2 3 1e39\n", "line 2, column 3: '1e39' is no finite"),
        ("1,2,1\n2,3,\n", "line 2, column 3: the weight is missing"),
        ("1,2,1\n2,3,heavy\n", "'heavy' is not a number; weights=False"),
        ("1;2;1,250\n2;3;7\n", "line 1, column 3: the mark in '1,250'.*decimal=','"),
        ("user1,user2\nuser1000,user1001\n", "cannot tell whether .* is a header"),
        ("author_2020,author_2021\nann,bob\n", "cannot tell whether .* is a header"),
        ("sp|P1|A,sp|P2|B\nsp|P2|B,sp|P3|C\n", "whether bars separate the cells; pass separator"),
        ('1,2,"so\n' + "2,3,x\n" * 4 + '3,4,end"\n4,5,x\n', "line 1: quotes join 6 lines"),
        ('1,2,"so\n2,3,end"\n3,4,x\n', "line 1: quotes join 2 lines"),
        ("target,weight\n1,2\n", "name an edge's endpoints with source_column"),
        ("(0, 0) (0, 1) 1.0\n(0, 1) (1, 1) 1.0\n", r"line 1: '\(0, 0\)' is cut.*quotes"),
        ("(0, 0) (0, 1) {}\n(0, 1) (1, 1) {}\n", r"'\(0, 0\)' is cut"),
        ("u,v\n('a', 1),('a', 2)\n('a', 2),('b', 1)\n", "line 2: .* is cut"),
        ("(0,0),(0,1)\n(0,1),(1,1)\n", r"'\(0,0\)' is cut"),
        ("7 [0, 1]\n8 [1, 1]\n", r"'\[0, 1\]' is cut"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_faulty_file_is_named_with_its_place(write, content, message):
    with pytest.raises(ValueError, match=message):
        crgnn.load(write("e.csv", content))


@pytest.mark.parametrize(("decimal", "weight"), [(",", 1.25), (".", 1250)])
def test_the_decimal_mark_can_be_given(write, decimal, weight):
    assert edges_of(crgnn.load(write("e.csv", "1;2;1,250\n"), decimal=decimal)) == {
        ("1", "2"): weight
    }


def test_what_is_no_table_is_named(write, tmp_path):
    (tmp_path / "my.folder").mkdir()
    for path, message in [
        ("edges.csv", "there is no file edges.csv"),
        ("my.folder", "holds no files"),
        (write("e.xlsx", "PK"), "save the sheet as CSV"),
        (write("e.tar.gz", "x"), "unpack it"),
        (write("e.parquet", parquet(EDGES)[:-20]), "cut off"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            crgnn.load(path)


@pytest.mark.parametrize(
    "text",
    [
        "source target weight\n1 2 0,5\n2 3 1,5\n",
        "1 2 0,5\n2 3 1,5\n",
        "1 2 {'kind': 'a', 'weight': 0.5}\n2 3 {'weight': 1.5, 'kind': 'b, c'}\n",
        "1, 2, 0.5\n2, 3, 1.5\n",
    ],
)
def test_a_comma_inside_a_cell_is_no_separator(write, text):
    assert edges_of(crgnn.load(write("e.txt", text))) == {("1", "2"): 0.5, ("2", "3"): 1.5}


def test_the_separator_can_be_given_for_the_tables_that_have_it(write):
    edges = write("e.csv", "s|1,s|2\ns|2,s|3\n")
    graph = crgnn.load(edges, write("n.tsv", "id\ta\ns|1\t1\ns|2\t2\ns|3\t4\n"), separator=",")
    assert graph.ids.tolist() == ["s|1", "s|2", "s|3"]
    assert "e.csv: 2 rows, separated by commas, no header" in graph.summary


def test_a_list_of_names_is_one_column(write):
    edges = write("e.csv", "source,target\nAnn Lee,Bob Ray\n")
    assert crgnn.load(edges, write("n.csv", "name\nBob Ray\nAnn Lee\n")).ids[0] == "Bob Ray"


def test_a_row_past_the_limit_is_named_with_the_limit(write):
    nodes = write("n.csv", "id,text\n1,short\n2," + "x" * (40 << 20) + "\n3,short\n")
    with pytest.raises(ValueError, match=r"n.csv, line 3: the row has 40 MB.*may have 16 MB"):
        crgnn.load(write("e.csv", "1,2\n2,3\n"), nodes)
