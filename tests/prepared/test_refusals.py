"""Bad input, a full disk, a killed run and a damaged folder: a clear error, and nothing lost."""

import itertools
import json
import os
import re
import shutil
import signal
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import crgnn
from crgnn.ingest.prepare import folder_writer as writing
from crgnn.ingest.prepare import workspace
from crgnn.io.prepared.manifest import MANIFEST
from crgnn.runtime import memory
from tests.large.processes import _CONTEXT
from tests.prepared.conftest import assert_same_graph, shop

FIXTURE = Path(__file__).parents[1] / "fixtures/prepared-1"


@pytest.fixture
def files():
    edges, nodes = shop()
    edges.to_csv("edges.csv", index=False)
    nodes.drop(columns="about").to_csv("nodes.csv", index=False)


def with_line(name, number, text):
    lines = Path(name).read_text().splitlines()
    Path(name).write_text("\n".join([*lines[: number - 1], text, *lines[number - 1 :]]) + "\n")


@pytest.mark.parametrize(
    ("name", "line", "text", "cause"),
    [
        ("edges.csv", 2500, "n1,n2,-1", "edges.csv, line 2500, column 3 .* is negative"),
        ("edges.csv", 2500, "n1,,1", "edges.csv, line 2500, column 2 .* the id is empty"),
        ("edges.csv", 2500, "n1,n2,1,4", "edges.csv, line 2500: .* has 4 cells"),
        ("edges.csv", 2500, "n1,who,1", r"lacks 1 node.* 'who' \(edges.csv, line 2500, column 2"),
        ("nodes.csv", 390, "new,old,,,,,w", "nodes.csv, line 390, column 2 .* is not a number"),
        (
            "nodes.csv",
            402,
            "n7,1,,,,,w",
            r"line 402: the id 'n7' is also on line \d+, with another",
        ),
    ],
)
def test_a_bad_row_far_down_is_named_as_loading_names_it(files, name, line, text, cause):
    with_line(name, line, text)
    for read in (crgnn.load, lambda edges, nodes: crgnn.prepare(edges, "g", nodes)):
        with pytest.raises(ValueError, match=cause):
            read("edges.csv", "nodes.csv")
    assert sorted(os.listdir()) == ["edges.csv", "nodes.csv"]


def test_a_late_cell_that_contradicts_its_columns_decimal_mark(write):
    weights = ["2"] * 3000
    weights[1000], weights[1500], weights[2900] = "2,25", "0,75", "1.5"
    write(
        "e.tsv", "a\tb\tweight\n" + "".join(f"{n}\t{n + 1}\t{w}\n" for n, w in enumerate(weights))
    )
    for read in (crgnn.load, lambda edges: crgnn.prepare(edges, "g")):
        with pytest.raises(ValueError, match=r"line 2902.*'1\.5' is not a number.*weights=False"):
            read("e.tsv")


def test_rows_that_end_in_carriage_returns_are_not_cut(write, monkeypatch):
    monkeypatch.setattr("crgnn.tables.file_bytes.LONGEST_ROW", 1000)
    with pytest.raises(ValueError, match="without a line feed"):
        crgnn.prepare(write("e.csv", "".join(f"{n},{n + 1}\r" for n in range(3000))), "g")


def test_ids_that_would_become_one():
    graph = crgnn.Graph([[0], [1]])
    graph.ids = np.array([1, "1"], object)
    with pytest.raises(ValueError, match="read alike as text"):
        crgnn.prepare(graph, "g")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o g --memory 100MB", "--memory 100MB: give at least 500MB"),
        ("-o g --memory lots", "give a size such as 2GB"),
        ("-o g --shards 0", "--shards 0: give a number from 1"),
        ("-o nodes.csv", "it is a file"),
        ("-o .", "it holds the input edges.csv"),
        ("-o g --label-column x", "--label-column needs --nodes"),
    ],
)
def test_a_wrong_flag(files, run, flags, cause):
    status, _, log = run(f"prepare edges.csv {flags}")
    assert (status, cause in log) == (1, True), log
    assert sorted(os.listdir()) == ["edges.csv", "nodes.csv"]


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("1,5 gib", 1.5 * 2**30), ("800m", 8e8), (10**9, 1e9)]
)
def test_sizes_as_people_type_them(text, size):
    assert workspace.bytes_in(text) == size


def test_a_missing_duckdb_is_named(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ValueError, match=r"install crgnn\[prepare\]"):
        crgnn.prepare("edges.csv", "g")


def test_too_little_disk_is_refused_before_the_edges_are_read(files, monkeypatch):
    with_line("edges.csv", 2500, "n1,n2,-1")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))
    with pytest.raises(OSError, match=r"needs about .* GB of disk"):
        crgnn.prepare("edges.csv", "g")


def test_the_disk_must_have_room_for_features_in_float32(files, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_000_000))
    np.save("x.npy", x := np.ones((400, 1000), np.int8))
    Path("edges.csv").write_text("0,1\n1,2\n")
    for source, options in (("edges.csv", {"features": "x.npy"}), (crgnn.Graph([], x), {})):
        with pytest.raises(OSError, match="GB of disk"):
            crgnn.prepare(source, "g", **options)


def test_too_many_nodes_for_the_memory_are_refused_at_once(files, monkeypatch):
    with_line("nodes.csv", 390, "a row,of another width")
    monkeypatch.setattr(workspace, "_BYTES_A_NODE", 10**6)
    with pytest.raises(MemoryError, match=r"nodes needs about .* raise memory="):
        crgnn.prepare("edges.csv", "g", "nodes.csv", memory="500MB")


def test_a_graph_too_large_to_load_names_the_command(files, run, monkeypatch):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    assert "run `crgnn prepare` first" in run("embed edges.csv -o z.npy")[2]


def test_any_name_serves_for_the_folder(files):
    graph = crgnn.prepare("edges.csv", "day=1/it's [a] *")
    assert_same_graph(graph, crgnn.load("edges.csv"))


def prepare_and_die(folder, owner, name):
    os.chdir(folder)
    owner = {"writing": writing, "manifest": writing.Manifest}[owner]
    setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    crgnn.prepare("edges.csv", "g", directed=True)


def killed(*place):
    process = _CONTEXT.Process(target=prepare_and_die, args=(os.getcwd(), *place))
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL


def test_a_killed_run_leaves_the_earlier_graph_or_none(files):
    killed("manifest", "write")
    with pytest.raises(ValueError, match="has not finished writing"):
        crgnn.load("g")
    crgnn.prepare("edges.csv", "g", shards=20)
    killed("writing", "_sealed")
    assert_same_graph(crgnn.load("g"), crgnn.load("edges.csv"))
    crgnn.prepare("edges.csv", "g", shards=2, directed=True)
    assert sorted(os.listdir("g")) == [MANIFEST, "shard-0000", "shard-0001"]
    assert crgnn.load("g").directed


@pytest.mark.parametrize("renames", [1, 4, 6])
def test_an_interrupted_replacement_keeps_the_earlier_graph(files, monkeypatch, renames):
    crgnn.prepare("edges.csv", "g", shards=3)
    rename, count = Path.rename, itertools.count()

    def interrupted(path, target):
        if next(count) == renames:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        crgnn.prepare("edges.csv", "g", shards=3, directed=True)
    assert_same_graph(crgnn.load("g"), crgnn.load("edges.csv"))


def test_an_open_graph_does_not_read_the_one_that_replaced_it():
    graph = crgnn.prepare(crgnn.Graph([[0], [1]], np.eye(4)), "g")
    model = crgnn.Embedder(dim=4, batch_size=2, epochs=0).fit(graph)
    crgnn.prepare(crgnn.Graph([[0], [1]], 2 * np.eye(4)), "g")
    with pytest.raises(ValueError, match="of another graph"):
        model.transform(graph)


def test_a_users_file_in_the_folder_is_not_replaced(files):
    crgnn.prepare("edges.csv", "g")
    Path("g/shard-0001/mine.txt").touch()
    with pytest.raises(ValueError, match=r"it holds 'shard-0001/mine\.txt'"):
        crgnn.prepare("edges.csv", "g")


def edited(signed=True, **changes):
    def edit():
        path = Path("g", MANIFEST)
        fields = {k: v for k, v in (json.loads(path.read_text()) | changes).items() if v != ...}
        if signed:
            del fields["checksum"]
            fields["checksum"] = zlib.crc32(json.dumps(fields).encode())
        path.write_text(json.dumps(fields))

    return edit


def with_another_graphs_shard():
    crgnn.prepare("edges.csv", "other", shards=3)
    shutil.copytree("other/shard-0001", "g/shard-0001", dirs_exist_ok=True)


def with_a_far_neighbour():
    np.load("g/shard-0001/edges.indices.npy", mmap_mode="r+")[:] = 10**6


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (edited(crgnn_prepared_format=99), "newer release.* prepared format 99"),
        (edited(sharding="new"), "newer release.* 'sharding'"),
        (edited(bounds=[0, 5]), "is damaged: 'bounds'"),
        (edited(directed="no"), "is damaged: 'directed'"),
        (edited(False, directed=True), "is damaged: .* checksum"),
        (edited(False, checksum=...), "is damaged: it lacks 'checksum'"),
        (edited(False, crgnn_prepared_format=1), "is damaged: .* checksum"),
        (edited(False, crgnn_prepared_format=1, checksum=...), "is damaged: it lacks 'checksum'"),
        (with_another_graphs_shard, "of another graph"),
        (lambda: os.truncate(f"g/{MANIFEST}", 50), "is damaged: its JSON is cut off"),
        (lambda: os.remove(f"g/{MANIFEST}"), f"but no {MANIFEST}"),
        (lambda: shutil.rmtree("g/shard-0001"), "lacks shard-0001"),
        (lambda: os.remove("g/shard-0002/ids-0.arrow"), "there is no file .*ids-0.arrow"),
        (lambda: os.truncate("g/shard-0000/edges.indices.npy", 999), "indices.npy is damaged"),
        (with_a_far_neighbour, "is damaged"),
    ],
)
@pytest.mark.parametrize("batch_size", [0, 64], ids=["loaded", "on disk"])
def test_a_damaged_folder(files, run, damage, cause, batch_size):
    crgnn.prepare("edges.csv", "g", "nodes.csv", shards=3)
    damage()
    status, _, log = run(f"embed g --dim 16 --epochs 1 --batch-size {batch_size} -o z.csv")
    assert status == 1
    assert re.search(cause, log.splitlines()[-1]), log


def test_format_1_opens():
    assert_same_graph(crgnn.load(FIXTURE / "graph"), crgnn.load(FIXTURE / "graph.toml"))
    z = crgnn.Embedder(dim=8, batch_size=4, epochs=1).fit_transform(FIXTURE / "graph")
    assert np.isfinite(z).all()


@pytest.mark.parametrize("name", ["edges.npz", "edges.adjlist"])
def test_a_source_that_is_read_whole_keeps_to_the_budget(name, monkeypatch):
    np.savez("edges.npz", edge_index=np.arange(2000).reshape(2, -1))
    Path("edges.adjlist").write_text("".join(f"{n} {n + 1} {n + 2}\n" for n in range(1000)))
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(workspace, "_OF_THE_PROGRAM", 500 * 10**6 - 10_000)
    with pytest.raises(MemoryError, match=f"reading {name} needs .* raise memory="):
        crgnn.prepare(name, "g", memory="500MB")
