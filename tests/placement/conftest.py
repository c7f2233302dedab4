import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import crgnn
from crgnn.io.generated import generated_graph
from examples.make_churn import make_churn
from tests.types.shops import planted_edges

NODES = 240


@pytest.fixture(scope="package")
def originals(tmp_path_factory):
    """Three classes of nodes, the last few without edges, in each form that a command reads."""
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)

    def write(name, **columns):
        pd.DataFrame(columns).to_csv(folder / name, index=False)

    ids, (sources, targets) = np.arange(NODES), planted_edges(NODES - 6, NODES - 6, 4, rng)
    classes, count = ids % 3, len(sources)
    columns = {f"x{at}": (classes == at % 3) + rng.normal(size=NODES) for at in range(6)}
    write("nodes.csv", id=ids, income=rng.lognormal(classes), **columns)
    write("edges.csv", source=sources, target=targets)
    write(
        "fewer.csv",
        source=sources[(own := np.maximum(sources, targets) < 200)],
        target=targets[own],
    )
    write("classes.csv", id=ids[::2], label=np.array(list("abc"))[classes[::2]])
    write("values.csv", id=ids[::2], label=(classes + rng.normal(0, 0.2, NODES))[::2])
    days = np.datetime64("2024-01-01") + rng.integers(90, size=count)
    amounts = rng.lognormal(sources % 3)
    write("log.csv", source=sources, target=targets, date=days, amount=amounts)
    np.save(folder / "edges.npy", np.stack([sources, targets]))
    sp.save_npz(folder / "words.npz", generated_graph(NODES - 6, 3, 90).features)
    graph = crgnn.load(folder / "edges.csv", nodes=folder / "nodes.csv")
    crgnn.prepare(graph, folder / "prepared", shards=2)
    make_churn(folder, customers=100, months=8)
    return folder


@pytest.fixture
def inputs(originals, tmp_path):
    return shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
