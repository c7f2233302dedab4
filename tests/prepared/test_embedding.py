"""A graph that stays on disk gets the vectors that it would get in memory."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import crgnn
from crgnn.graph import stored_edges
from crgnn.graph.stored_edges import StoredEdges
from crgnn.io.prepared.opening import own_part
from crgnn.ops import blocks, buffers
from crgnn.ops.series import product
from crgnn.runtime.run import Run
from tests.prepared.conftest import GRAPHS, assert_alike, shop, two_sides

SETTINGS = {"dim": 48, "batch_size": 64, "steps_per_epoch": 1, "epochs": 4, "random_state": 0}


@pytest.fixture
def on_disk(monkeypatch):
    """Nothing may load the edges. Every matrix lies in a file, and a product has many windows."""

    def refuse(self):
        raise AssertionError("the edges were loaded")

    def start(window_bytes=60_000):
        monkeypatch.setattr(StoredEdges, "to_scipy", refuse)
        monkeypatch.setattr(Run, "window_bytes", lambda run: window_bytes)
        monkeypatch.setattr(stored_edges, "_BYTES_A_STRIP", window_bytes // 2)
        monkeypatch.setattr(stored_edges, "_LEAST_ENTRIES_A_STRIP", 2)
        monkeypatch.setattr("crgnn.runtime.run.LARGEST_IN_MEMORY", 0)
        monkeypatch.setattr(buffers, "_SMALLEST_POOLED_BYTES", 5000)
        monkeypatch.setattr(buffers, "_SMALLEST_LARGE_BYTES", 5000)
        monkeypatch.setattr(Run, "_free_for_one", lambda run: 0)

    return start


def stored_and_loaded(**options):
    loaded = crgnn.load(shop()[0], **options)
    part = own_part(crgnn.prepare(loaded, "prepared", shards=3))
    return part.topology, loaded.topology


@pytest.mark.parametrize("options", [{}, {"weights": False}, {"directed": True}], ids=str)
def test_a_product_and_its_windows(options, on_disk, device):
    on_disk(window_bytes=20_000)
    stored, loaded = stored_and_loaded(**options)
    x, addend = torch.randn(2, loaded.num_nodes, 24, dtype=torch.float32)
    matrices = [
        (stored.layer_matrix(), loaded.layer_matrix()),
        (stored.with_median_loops()[0], loaded.with_median_loops()[0]),
        (
            stored.without_directions().operator(),
            crgnn.ops.SparseMatrix.from_scipy(loaded.undirected),
        ),
    ]
    for ours, whole in matrices:
        wanted = whole.to_dense().double() @ x.double() + addend
        found = product(ours, x.to(device), addend.to(device))
        torch.testing.assert_close(found.cpu().double(), wanted, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("fanout", [0, 3, blocks.ALL])
def test_the_sampler_draws_what_it_would_in_memory(fanout):
    stored, loaded = stored_and_loaded()
    nodes = torch.randperm(loaded.num_nodes)[:50]
    (ours, met), (theirs, wanted) = (
        topology.sample(nodes, fanout, seed=7) for topology in (stored, loaded)
    )
    assert met.tolist() == wanted.tolist()
    torch.testing.assert_close(ours.to_dense(), theirs.to_dense())


@pytest.mark.parametrize(
    ("indices", "error"), [([1, 9], IndexError), ([-1, 2], IndexError), ([1], ValueError)]
)
def test_a_window_follows_no_bad_index(indices, error):
    windows, rows = blocks.Windows(4, 1, None), (np.array([0, 2]), np.array(indices, np.int32))
    with pytest.raises(error):
        product(windows.cut(0, *rows, None, slice(0, 4)), torch.ones(4, 2))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_fit_and_a_saved_model(name, on_disk, device, monkeypatch):
    monkeypatch.setattr("crgnn.graph.topology._FEWEST_ENTRIES", 0 if len(name) % 2 else 1 << 30)
    loaded = GRAPHS[name]()
    crgnn.prepare(loaded, "prepared", shards=3)
    wanted = (theirs := crgnn.Embedder(**SETTINGS, device=device)).fit_transform(loaded)
    on_disk()
    z = (ours := crgnn.Embedder(**SETTINGS, device=device)).fit_transform("prepared")
    assert ours.loss_curve_ == pytest.approx(theirs.loss_curve_, rel=0.02)
    assert_alike(z, wanted, ours, theirs)
    np.testing.assert_allclose(theirs.transform("prepared"), wanted, atol=2e-3)
    ours.save("m.safetensors")
    np.testing.assert_allclose(crgnn.Embedder.load("m.safetensors").transform(loaded), z, atol=2e-3)


def test_the_size_of_the_windows_changes_no_bit(on_disk, monkeypatch):
    monkeypatch.setattr(
        "crgnn.graph.topology._FEWEST_ENTRIES", 0
    )  # So that sums are rounded to float16.
    graph, found = crgnn.prepare(GRAPHS["few columns"](), "prepared"), []
    on_disk(window_bytes=8000)
    for size in (0, 20_000, 10**9):
        monkeypatch.setattr(Run, "window_bytes", lambda run, size=size: size)
        found.append(crgnn.Embedder(**SETTINGS | {"dim": 80}).fit_transform(graph))
        np.testing.assert_array_equal(found[-1], found[0])


def test_working_files_lie_in_the_folder_whatever_its_name(on_disk, monkeypatch, tmp_path):
    places, make = set(), tempfile.TemporaryFile
    crgnn.prepare(GRAPHS["table"](), "g")
    folder = Path("g").rename("g-10:30")
    on_disk()
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: places.add(dir) or make(dir=dir))
    before = sorted(folder.iterdir())
    model = crgnn.Embedder(**SETTINGS).fit(crgnn.load(*shop()))
    places.clear()
    model.transform(crgnn.load(folder))
    model.fit_transform(folder)
    assert (places, sorted(folder.iterdir())) == ({tmp_path / folder}, before)


def test_a_saved_model_reads_a_folders_dates_in_the_folders_order():
    edges, nodes = shop()
    days = 1 + np.arange(len(nodes)) % 28
    nodes = nodes[["id"]].assign(joined=[f"{d:02d}/{1 + d % 11:02d}/2024" for d in days])
    model = crgnn.Embedder(**SETTINGS).fit(crgnn.load(edges, nodes))
    # In the last shards every date fits either order.
    nodes["joined"] = ["25/01/2024", *(f"{1 + d % 12:02d}/03/2024" for d in days[1:])]
    wanted = model.transform(crgnn.load(edges, nodes))
    found = model.transform(crgnn.prepare(edges, "g", nodes, shards=4))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_changed_position_file_is_refused():
    graph = crgnn.prepare(GRAPHS["featureless"](), "g")
    model = crgnn.Embedder(**SETTINGS, checkpoint="run")
    np.testing.assert_array_equal(model.fit_transform(graph), model.fit_transform(graph))
    (path,) = Path("run").glob("*.npy")
    np.load(path, mmap_mode="r+")[7, 3] += 0.01
    with pytest.raises(ValueError, match="missing or damaged"):
        model.fit(graph)


def test_two_layers(on_disk):
    loaded = GRAPHS["table"]()
    crgnn.prepare(loaded, "prepared")
    model = crgnn.Embedder(**SETTINGS, layers=2).fit(loaded)
    on_disk()
    z = (ours := crgnn.Embedder(**SETTINGS, layers=2)).fit_transform("prepared")
    assert_alike(z, model.transform(loaded), ours, model)


@pytest.mark.parametrize("columns", [["id"], ["id", "age", "city"]], ids=["edges", "table"])
def test_a_model_of_last_months_graph_reads_the_cells_and_places_new_nodes(columns, on_disk):
    edges, nodes = shop()
    now = crgnn.load(edges, nodes[columns])
    old = nodes[columns][40:]
    model = crgnn.Embedder(**SETTINGS).fit(crgnn.load(edges, old, unknown_nodes="drop"))
    assert model.fitted_model_.features.positions
    crgnn.prepare(edges, "prepared", nodes[columns], shards=3)
    wanted = model.transform(now)
    on_disk()
    np.testing.assert_allclose(model.transform("prepared"), wanted, atol=1e-4)


@pytest.mark.parametrize(
    "other", [{"model": "lc"}, {"preset": "paper"}, {"model": "ml", "batch_size": 0}], ids=str
)
def test_other_settings_load_the_graph(other):
    loaded, settings = GRAPHS["table"](), {"dim": 16, "epochs": 2, "random_state": 0} | other
    z = crgnn.Embedder(**settings).fit_transform(crgnn.prepare(loaded, "prepared"))
    np.testing.assert_array_equal(z, crgnn.Embedder(**settings).fit_transform(loaded))


def test_a_graph_that_is_made_from_a_prepared_one_has_its_own_edges():
    loaded = GRAPHS["table"]()
    prepared, hidden = crgnn.prepare(loaded, "prepared"), loaded.edge_index[:, ::3]
    for change in (lambda g: g.without_edges(hidden), lambda g: g.subgraph(np.arange(0, 400, 2))):
        z, wanted = (
            crgnn.Embedder(**SETTINGS).fit_transform(change(g)) for g in (prepared, loaded)
        )
        np.testing.assert_array_equal(z, wanted)
    prepared.ids = np.arange(400)
    crgnn.Embedder(**SETTINGS).fit(prepared).transform_to(prepared, "z.csv")
    assert pd.read_csv("z.csv")["id"].tolist() == list(range(400))


def test_a_model_with_types_on_two_implied_sides():
    edges = two_sides()
    model = crgnn.Embedder(**SETTINGS).fit(crgnn.load(edges, types=("user", "item")))
    np.testing.assert_array_equal(
        model.transform(crgnn.prepare(edges, "g")), model.transform(crgnn.load(edges))
    )


def test_every_command_takes_the_folder(run):
    for frame, name in zip(shop(100, 600), ("edges.csv", "nodes.csv"), strict=True):
        if "about" in frame:  # Its words would give the labels away.
            frame["about"] = np.random.default_rng(0).permutation(frame["about"])
        frame.to_csv(name, index=False)
    status, out, log = run("prepare edges.csv --nodes nodes.csv --memory 1gb --shards 2 -o g")
    assert (status, out.startswith("wrote g: 2 shards")) == (0, True), log
    assert "100 nodes" in log.splitlines()[-1]
    small = "--dim 16 --batch-size 64 --epochs 1"
    lines = ["embed {} --report r.html", "classify {}", "cluster {} -k 4"]
    for line in (*lines, "links {} -k 2 --method cosine", "links {} -k 2 --no-evaluate"):
        tables = []
        for graph in ("g", "edges.csv --nodes nodes.csv"):
            status, _, log = run(f"{line.format(graph)} {small} -o out.csv")
            assert status == 0, log
            tables.append(pd.read_csv("out.csv"))
        assert tables[0]["id"].equals(tables[1]["id"])
        assert list(tables[0]) == list(tables[1])
    assert run(f"embed g {small} -o z.npy")[0] == run("similar z.npy n3")[0] == 0
    assert "give it to crgnn prepare" in run("embed g --directed -o z.npy")[2]
    assert " input" in run("embed g -o g/shard-0000/edges.indices.npy")[2]
