import csv
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.io import outputs
from crgnn.io.files import atomic_write
from tests.files.samples import EDGES, NODES

QUICK = "--dim 4 --epochs 2"


def read_table(read, **options):
    return lambda path: (lambda t: (t["id"], t.drop(columns="id")))(read(path, **options))


def read_word2vec(path):
    assert Path(path).read_text().startswith("6 4\n")
    table = pd.read_csv(path, sep=" ", skiprows=1, header=None, index_col=0)
    return table.index, table


READERS = {
    "z.csv": read_table(pd.read_csv),
    "z.CSV.gz": read_table(pd.read_csv),
    "z.tsv": read_table(pd.read_csv, sep="\t"),
    "z.parquet": read_table(pd.read_parquet),
    "z.npy": lambda path: (Path("z.ids.txt").read_text().splitlines(), np.load(path)),
    "z.txt": read_word2vec,
}


@pytest.mark.parametrize("name", READERS)
def test_each_format_holds_the_ids_and_the_exact_vectors(run, write, monkeypatch, name):
    monkeypatch.setattr(outputs, "_CELLS_A_BATCH", 20)
    edges, nodes = write("e.csv", EDGES), write("n.csv", NODES)
    status, out, err = run(
        f"embed {edges} --nodes {nodes} --label-column label -o {name} {QUICK} --json"
    )
    graph = crgnn.load(edges, nodes)
    ids, z = READERS[name](name)
    assert (status, list(ids)) == (0, graph.ids.tolist())
    wanted = crgnn.Embedder(dim=4, epochs=2, random_state=0).fit_transform(graph)
    np.testing.assert_array_equal(np.asarray(z, np.float32), wanted)
    summary = graph.summary.replace("text_model=...", "--text-model")
    assert json.loads(out)["summary"] == summary.splitlines()
    assert summary in err


def test_csv_keeps_ids_as_typed_and_formulas_as_text(tmp_path):
    plain = ["007", "-5", "+4412", "@ann", 'a,"b"', "é", "-1e-5", "'tis"]
    formulas = ["=1+1", "'=1+1", "@SUM(A1)", "-2+3", "+cmd|x!A0"]
    ids = np.array(plain + formulas, object)
    with pytest.warns(RuntimeWarning, match="before 5 cells"):
        outputs.write_embeddings(tmp_path / "z.csv", ids, np.ones((len(ids), 1), np.float32))
    with open(tmp_path / "z.csv", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)] == ["id", *plain, *(f"'{f}" for f in formulas)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o e.csv", "it is also an input"),
        ("--save-model r.html -o z.csv --report r.html", "it is also another output"),
        ("-o z.csv --save-model missing/m.safetensors", "does not exist"),
        ("-o z.npy.gz", "only text is gzipped"),
        ("-o z.vec", "the space in the id 'new york'"),
        ("-o z.csv --source-column 3", "no column '3'"),
        ("-o z.csv --label-column a", "--label-column needs --nodes"),
    ],
)
def test_a_mistake_is_found_before_training(run, write, flags, cause):
    status, _, err = run(f"embed {write('e.csv', 'from,to' + chr(10) + 'new york,rome')} {flags}")
    assert status == 1
    assert cause in err.splitlines()[-1]
    assert "epoch" not in err
    assert os.listdir() == ["e.csv"]


@pytest.mark.parametrize("name", READERS)
def test_a_failed_write_keeps_the_earlier_files(write, monkeypatch, name):
    def full_disk(_):
        raise OSError("no space left")

    outputs.write_embeddings(Path(name), np.arange(3), np.zeros((3, 2), np.float32))
    earlier = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        outputs.write_embeddings(Path(name), np.arange(2), np.ones((2, 2), np.float32))
    assert {path: path.read_bytes() for path in Path().iterdir()} == earlier


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "z.csv"
    path.touch(0o600)
    with atomic_write(path) as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_text_gives_back_every_float32(tmp_path):
    anything = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    tens = (10.0 ** np.arange(-45, 39)).astype(np.float32)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, np.finfo(np.float32).max, 0.1, 0.99999994]
    around = [np.nextafter(tens, np.float32(way)) for way in (0, np.inf)]
    z = np.concatenate([anything, tens, *around, np.float32(edges)]).reshape(-1, 4)
    outputs.write_embeddings(tmp_path / "z.csv", np.arange(len(z)), z)
    found = np.loadtxt(tmp_path / "z.csv", np.float32, delimiter=",", skiprows=1)[:, 1:]
    np.testing.assert_array_equal(found, z)


def test_no_method_writes_over_the_file_that_its_graph_came_from(write):
    path = write("e.csv", EDGES)
    model = crgnn.Embedder(dim=4, epochs=1).fit(crgnn.load(path))
    with pytest.raises(ValueError, match="also an input"):
        model.transform_to(path, path)
    with pytest.raises(ValueError, match="also an input"):
        model.save(path)
    assert Path(path).read_text() == EDGES
