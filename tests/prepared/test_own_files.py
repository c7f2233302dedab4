"""`prepare` replaces only what it wrote, and what it writes follows from the tables alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.ingest.prepare import node_files, workspace
from crgnn.runtime import memory
from tests.prepared.conftest import prepared_like_loaded, shop

EDGES = pd.DataFrame({"source": list("abc"), "target": list("bcd")})


def held():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("was_prepared", [False, True])
@pytest.mark.parametrize(
    "name", ["_unfinished/thesis.txt", "labels.npz", "times.parquet", "shard-0000/ids-7.arrow"]
)
def test_a_users_file_stays_whatever_its_name(name, was_prepared):
    if was_prepared:
        crgnn.prepare(EDGES, "p")
    (path := Path("p", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    before = held()
    with pytest.raises(ValueError, match="cannot write p: it holds"):
        crgnn.prepare(EDGES, "p")
    assert held() == before


@pytest.mark.parametrize("source", ["p", "p/rows-0.arrow"])
def test_a_folder_that_holds_the_input_stays(source):
    crgnn.prepare(EDGES.assign(at=[1, 2, 3]), "p", time_column="at")
    before = held()
    with pytest.raises(ValueError, match=r"cannot write p: .*input"):
        crgnn.prepare(source, "p")
    assert held() == before


def test_free_memory_changes_nothing(monkeypatch):
    edges, nodes = shop(3000)
    edges.to_csv("e.csv", index=False)
    nodes.to_csv("n.csv", index=False)
    monkeypatch.setattr(node_files, "_BYTES_A_ROW", 200_000)
    digests = set()
    for free, chunk in ((10**9, 20_000), (10**11, 1 << 25)):
        monkeypatch.setattr(memory, "available_bytes", lambda free=free: free)
        monkeypatch.setattr(workspace, "_LARGEST_CHUNK", chunk)
        assert "fitted the columns on" not in crgnn.prepare("e.csv", "p", "n.csv").summary
        digests.add(json.loads(Path("p/crgnn-graph.json").read_text())["digest"])
    assert len(digests) == 1


@pytest.mark.parametrize("columns", ["txn payer payee", "payer sum payee"])
def test_a_sorted_table_is_judged_whole(columns):
    rng = np.random.default_rng(0)
    payer, payee = np.sort(rng.integers(800, size=6000)), rng.integers(800, size=6000)
    table = {"txn": range(6000), "sum": rng.integers(1, 90, 6000) + 0.5}
    frame = pd.DataFrame(table | {"payer": payer + 1000, "payee": payee + 1000})
    frame[columns.split()].to_csv("e.csv", index=False)
    assert "edges from 'payer' to 'payee'" in prepared_like_loaded("e.csv")[0].summary


def test_two_spellings_of_a_relation_are_one(write):
    text = "source,target,kind\na,b,caf\u00e9\nb,c,cafe\u0301\nc,d,bar\n"
    prepared, _ = prepared_like_loaded(write("e.csv", text), relation_column="kind")
    assert len(prepared.relations) == 2


def test_a_folder_keeps_the_order_of_day_and_month(write):
    write("e.csv", "from,to\na,b\nb,c\n")
    write("n.csv", "id,joined\na,25/01/2023\nb,03/02/2023\nc,01/09/2023\n")
    write("next.csv", "id,joined\na,01/02/2024\nb,03/11/2024\nc,01/09/2024\n")
    model = crgnn.Embedder(dim=4, epochs=1).fit(crgnn.load("e.csv", "n.csv"))
    wanted = model.transform(crgnn.load("e.csv", "next.csv", day_first=True))
    found = model.transform(crgnn.prepare("e.csv", "p", "next.csv", day_first=True))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
