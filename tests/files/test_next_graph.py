"""A saved model on next week's files."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn import Embedder
from tests.files.samples import EDGES, NODES

FIXTURES = Path(__file__).parents[1] / "fixtures"
NEW_NODES = "kim,900,Oslo,unheard words,x\nmax,,Rome,likes chess,y\n"


@pytest.fixture
def this_week(run, write):
    files = f"{write('e.csv', EDGES)} --nodes {write('n.csv', NODES)}"
    run(f"embed {files} -o z.csv --dim 8 --epochs 3 --directed --save-model m.safetensors")
    return pd.read_csv("z.csv", index_col="id")


def test_unchanged_nodes_keep_their_vectors(run, write, this_week):
    nodes = (
        pd.read_csv(io.StringIO(NODES + NEW_NODES)).rename(columns=str.upper).assign(NEW=range(8))
    )
    write("n2.csv", nodes.iloc[::-1, ::-1].to_csv(index=False))
    write("e2.csv", EDGES + "kim,max,1\n")
    status, _, err = run("embed e2.csv --nodes n2.csv -o z2.csv --from-model m.safetensors")
    z = pd.read_csv("z2.csv", index_col="id")
    assert (status, len(z)) == (0, 8)
    linked = this_week.drop("zed")  # That one has no edge, and follows whom it resembles.
    np.testing.assert_allclose(z.loc[linked.index], linked, atol=1e-6)
    assert "'city': a new or rare category in 1 cell" in err
    assert "ignored 'NEW', 'LABEL': not read by the model" in err
    assert "epoch" not in err

    in_python = Embedder.load("m.safetensors").transform(
        crgnn.load("e2.csv", "n2.csv", directed=True)
    )
    np.testing.assert_array_equal(in_python, z.to_numpy(np.float32))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--nodes few.csv", "reads the node columns 'bio', 'city', but few.csv lacks them"),
        ("", "the graph has no node table"),
        ("--nodes n.csv --dim 4", "--dim has no effect with --from-model"),
        ("--nodes n.csv --label-column city", "it is no fair label"),
        ("--nodes n.csv --label-column -3", "it is no fair label"),
        ("--nodes n.csv --ignore-columns age", "it cannot be ignored"),
        ("--nodes n.csv --report few.csv", "end few.csv in .html"),
        ("--nodes n.csv --save-model few.csv", "end few.csv in .safetensors"),
    ],
)
def test_what_the_model_cannot_do_is_named(run, write, this_week, flags, cause):
    write("few.csv", pd.read_csv("n.csv")[["id", "age"]].to_csv(index=False))
    status, _, err = run(f"embed e.csv -o z2.csv --from-model m.safetensors {flags}")
    assert status == 1
    assert cause in err


@pytest.mark.parametrize("options", [{}, {"directed": True, "weights": False}])
def test_a_graph_that_was_read_another_way_gives_a_warning(this_week, options):
    with pytest.warns(RuntimeWarning, match="the model's graph"):
        Embedder.load("m.safetensors").transform(crgnn.load("e.csv", "n.csv", **options))


def test_a_structural_model_of_the_paper_preset_serves_its_own_graph_alone(run, write):
    flags = "--preset paper --epochs 5 --dim 8 --save-model m.safetensors"
    _, out, err = run(f"embed {write('e.csv', EDGES)} -o z.csv {flags}")
    assert "no features, so structural features are made" in err
    assert "for this graph alone" in out
    header, *rows = EDGES.splitlines(True)
    write("e2.csv", header + "".join(rows[::-1]))
    run("embed e2.csv -o z2.csv --from-model m.safetensors")
    assert Path("z2.csv").read_text() == Path("z.csv").read_text()
    write("n.csv", "id\neve\nann\ncy\nbob\ndee\n")
    run("embed e2.csv --nodes n.csv -o z2.csv --from-model m.safetensors")
    z, reordered = (pd.read_csv(name, index_col="id") for name in ("z.csv", "z2.csv"))
    np.testing.assert_allclose(reordered.loc[z.index], z, atol=1e-5)
    status, _, err = run(
        f"embed {write('e3.csv', EDGES + 'a,b,1')} -o z3.csv --from-model m.safetensors"
    )
    assert status == 1
    assert "structural features, which hold for its own graph alone" in err


@pytest.mark.parametrize("kind", ["table", "structural"])
def test_format_1_opens_with_its_features(write, kind):
    nodes = write("n.csv", NODES) if kind == "table" else None
    z = Embedder.load(FIXTURES / f"format1-{kind}.safetensors").transform(
        crgnn.load(write("e.csv", EDGES), nodes)
    )
    np.testing.assert_allclose(z, np.loadtxt(FIXTURES / f"format1-{kind}.txt"), atol=1e-6)


def test_a_table_saved_another_way_keeps_its_features(write):
    edges = write("e.csv", "0,1\n1,2\n2,3\n")
    frame = pd.DataFrame({"id": range(4), "zone_id": [1, 2, 2, 1], "on": [True, False] * 2})
    model = Embedder(dim=8, epochs=1)
    z = model.fit_transform(crgnn.load(edges, frame))
    nodes = write("n.csv", frame.astype({"zone_id": float}).to_csv(index=False))
    np.testing.assert_allclose(model.transform(crgnn.load(edges, nodes)), z, atol=1e-6)
    for graph, warning in [
        (crgnn.load(edges, frame.assign(zone_id=7)), "categories that the model never saw"),
        (crgnn.load(write("w.csv", "0,1,5\n"), frame), "had no weights"),
    ]:
        with pytest.warns(RuntimeWarning, match=warning):
            model.transform(graph)
    labelled = crgnn.load(edges, frame, label_column="on")
    with pytest.raises(ValueError, match="can be read from the column 'on'"):
        crgnn.tasks.cluster(model.transform(labelled), labelled, k=2)
