"""Every command on the pretended device, against the same command on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from benchmarks.pretended import pretending
from crgnn import Embedder
from crgnn.io.vector_files import read_vectors
from crgnn.nn import GCN
from crgnn.tasks import fine_tune
from crgnn.training.step import Step
from tests.large.processes import run_workers
from tests.paper.conftest import miniature  # noqa: F401
from tests.tasks.test_fine_tuning import SPLIT

pytestmark = pytest.mark.usefixtures("inputs")

TABLE, WORDS = "edges.csv --nodes nodes.csv", "edges.npy --features words.npz"
TYPED = "edges.csv --types user,item --nodes user=nodes.csv"
QUICK, BATCHES = "--dim 24 --epochs 3", "--batch-size 32 --steps-per-epoch 1"
EMBEDDED = {
    "table": TABLE,
    "words": f"{WORDS} --reg-weight 1",
    "edges": "edges.csv --directed",
    "types": TYPED,
    "edge rows": "log.csv",
    "database": "shop.db",
    "prepared": "prepared",
    "prepared GCN": f"prepared --model ml {BATCHES}",
    "typed GCN": f"{TYPED} --model co {BATCHES}",
    "paper, edges": "edges.csv --preset paper --model ml",
    "paper, batches": f"{WORDS} --preset paper --model ml {BATCHES}",
    **{f"{m}": f"{WORDS} --model {m} --batch-size 0" for m in ("ml", "lc", "co")},
    **{f"{m}, batches": f"{TABLE} --model {m} {BATCHES}" for m in ("ml", "lc", "co")},
}


@pytest.fixture(autouse=True)
def _one_dense_product(monkeypatch):
    """The CPU's own rounds in another order, which Adam magnifies on so small a graph."""
    monkeypatch.setattr("crgnn.ops.product._suits_kernel", lambda a, b: False)


@pytest.fixture
def succeed(run):
    def on(device, line):
        status, _, errors = run(f"{line} --device {device}")
        assert status == 0, errors

    return on


@pytest.fixture
def on_both(succeed):
    """Runs a line in which {} stands for the device."""

    def both(line):
        succeed("cpu", line.replace("{}", "cpu"))
        with pretending() as card:
            succeed("cuda", line.replace("{}", "cuda"))
        assert card.kernels
        assert not card.unrepeatable
        return card

    return both


def assert_same_vectors(first="cpu.npy", second="cuda.npy"):
    """Up to a rotation, since rounding may turn a principal component."""
    a, b = (read_vectors(path).values for path in (first, second))
    np.testing.assert_allclose(a @ a.T, b @ b.T, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("given", EMBEDDED.values(), ids=EMBEDDED)
def test_embed(on_both, given):
    on_both(f"embed {given} {QUICK} -o {{}}.npy")
    assert_same_vectors()


@pytest.mark.parametrize("flags", ["", f"--model ml {BATCHES}"])
def test_a_graph_that_is_large_enough_for_float16(on_both, flags, monkeypatch):
    monkeypatch.setattr("crgnn.graph.topology._FEWEST_ENTRIES", 1)
    on_both(f"embed {TABLE} {flags} --dim 96 --epochs 1 -o {{}}.npy")
    assert_same_vectors()


@pytest.mark.parametrize("model", ["ml", "lc", "co"])
def test_a_replayed_step(on_both, model):
    line = f"embed {WORDS} --preset paper --model {model} --dim 16 --epochs 20 -o {{}}.npy"
    assert on_both(line).replays >= 10
    assert_same_vectors()


def test_lc_estimates_the_entropy_on_the_card_a_block_at_a_time(on_both, monkeypatch):
    monkeypatch.setattr("crgnn.nn.models.MOST_NODES_FOR_EXACT_ENTROPY", 100)
    monkeypatch.setattr("crgnn.nn.models.ENTROPY_COLUMNS", 50)
    card = on_both(f"embed {TABLE} --model lc {QUICK} {BATCHES} -o {{}}.npy")
    assert card.kernels["entropy_tile"] == 2 * 3  # Rounds that choose, times blocks.
    assert_same_vectors()


@pytest.mark.parametrize("given", [TABLE, "log.csv"])
def test_a_card_with_no_room_for_the_matrices_gives_the_same_bits(succeed, given, monkeypatch):
    downloaded = []
    for name, margin in (("roomy", 1), ("full", 1e6)):
        monkeypatch.setattr("crgnn.runtime.residence._MARGIN", margin)
        with pretending() as card:
            succeed("cuda", f"embed {given} {QUICK} -o {name}.npy")
        downloaded.append(card.downloaded.total())
    np.testing.assert_array_equal(np.load("roomy.npy"), np.load("full.npy"))
    assert downloaded[0] < downloaded[1]


@pytest.mark.parametrize("model", ["auto", "ml"])
def test_a_saved_model_places_new_nodes_and_guides_a_retraining(on_both, model):
    nodes = "--nodes nodes.csv --unknown-nodes add"
    pd.read_csv("nodes.csv")[:200].to_csv("first.csv", index=False)
    on_both(f"embed fewer.csv --nodes first.csv --model {model} {QUICK} -o z.npy --save-model {{}}")
    on_both(f"embed edges.csv {nodes} --from-model cuda -o {{}}.npy")
    assert_same_vectors()
    on_both(f"embed {TABLE} --model {model} {QUICK} --align-to cuda -o {{}}.npy")
    assert_same_vectors()


@pytest.mark.parametrize("given", [TABLE, f"{WORDS} --model lc --batch-size 0", "prepared"])
def test_a_checkpoint_resumes_with_the_same_bits(succeed, given, card, monkeypatch):
    line, descend, steps = f"embed {given} {QUICK}", Step.descend, []
    succeed("cuda", f"{line} -o whole.npy")

    def failing_once(*arguments):
        steps.append(None)
        if len(steps) == 3:
            raise InterruptedError
        return descend(*arguments)

    monkeypatch.setattr(Step, "descend", failing_once)
    monkeypatch.setattr("crgnn.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(AssertionError):
        succeed("cuda", f"{line} --checkpoint saved -o resumed.npy")
    succeed("cuda", f"{line} --checkpoint saved -o resumed.npy")
    assert len(steps) < 3 + 3
    np.testing.assert_array_equal(np.load("whole.npy"), np.load("resumed.npy"))


@pytest.mark.slow
@pytest.mark.parametrize("given", [TABLE, f"{TABLE} --model lc {BATCHES}", "prepared"])
def test_two_workers(inputs, given):
    for device in ("cpu", "cuda"):
        line = f"embed {given} {QUICK} -o {device}.parquet"
        results = run_workers(inputs, line, 2, device=device, torch_products=True)
        assert [status for status, _ in results] == [0, 0], results
    assert_same_vectors(inputs / "cpu.parquet", inputs / "cuda.parquet")


def test_a_callers_default_device_takes_no_writes_from_the_cards_matrices(graph, card):
    embedder = Embedder(dim=16, epochs=2, random_state=0, device="cuda")
    expected = embedder.fit_transform(graph)
    with torch.device("cpu"):  # As after torch.set_default_device("cpu").
        np.testing.assert_array_equal(embedder.fit_transform(graph), expected)


def test_an_encoder_of_ones_own_draws_from_the_cards_generator(graph, card):
    class WithDropout(GCN):
        def forward(self, x, edges):
            return super().forward(torch.nn.functional.dropout(x, 0.5, self.training), edges)

    encoder, before = WithDropout(graph.num_features, 8), card.generator.get_state()
    embedders = (Embedder(encoder=encoder, epochs=3, random_state=0, device="cuda") for _ in "ab")
    np.testing.assert_array_equal(*(embedder.fit_transform(graph) for embedder in embedders))
    assert card.generator.get_state().equal(before)


def test_fine_tuning(graph, card):
    embedders = (Embedder(dim=16, epochs=1, random_state=0, device=d) for d in ("cpu", "cuda"))
    a, b = (fine_tune(own.fit(graph), graph, SPLIT, epochs=3).predicted for own in embedders)
    assert (a == b).mean() > 0.95
    assert not card.unrepeatable


@pytest.mark.usefixtures("miniature")
def test_reproduce(run, card):
    line = "reproduce table3 --graphs cora --methods ml --runs 1 --json --device"
    assert run(f"{line} cuda")[0] == 0
    assert card.replays


def tables():
    return pd.read_csv("cpu.csv"), pd.read_csv("cuda.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        f"{TABLE} --labels classes.csv --reasons --probabilities --report {{}}.html",
        "shop.db --labels customers=churn.csv --label-time-column date",
    ],
    ids=["table", "dated labels"],
)
def test_classify(on_both, given):
    on_both(f"classify {given} {QUICK} -o {{}}.csv")
    a, b = tables()
    assert (a["class"] == b["class"]).mean() > 0.95


@pytest.mark.slow
def test_regress(on_both):
    on_both(f"regress {TABLE} --labels values.csv {QUICK} -o {{}}.csv")
    a, b = tables()
    assert np.corrcoef(a["value"], b["value"])[0, 1] > 0.99


@pytest.mark.parametrize("flags", ["", "-k 3"])
def test_cluster(on_both, flags):
    on_both(f"cluster {TABLE} {flags} {QUICK} -o {{}}.csv")
    assert adjusted_rand_score(*(table["cluster"] for table in tables())) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        f"{TABLE} --reasons",
        "log.csv --types user,item --no-evaluate",
        "edges.csv --method cosine --no-evaluate",
    ],
    ids=["table", "log", "cosine"],
)
def test_links(on_both, given, monkeypatch):
    monkeypatch.setattr("crgnn.tasks.linking.scorer._MOST_STEPS", 10)
    monkeypatch.setattr("crgnn.tasks.linking.training_examples._LISTS", 100)
    on_both(f"links {given} {QUICK} -o {{}}.csv")
    a, b = tables()
    assert len(a.merge(b, on=["id", "partner"])) > 0.8 * len(a)
