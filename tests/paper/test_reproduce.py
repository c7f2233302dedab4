import json
import sys
import threading
from pathlib import Path

import pytest

from crgnn.paper import runner
from crgnn.paper.methods import METHODS, Method, Trial
from crgnn.paper.protocols import link_auc
from crgnn.paper.result_tables import TABLES
from crgnn.paper.store import Store
from crgnn.tasks import split_edges

pytestmark = pytest.mark.usefixtures("miniature")


def cells(run, line):
    status, out, err = run(f"reproduce {line} --json")
    assert status == 0, err
    return [cell for result in json.loads(out)["results"] for cell in result["cells"]]


@pytest.mark.parametrize(
    ("experiment", "methods"),
    [("table2", 6), ("table3", 9), ("curriculum", 3), ("ablation", 12)],
)
def test_every_method_beats_chance(run, experiment, methods):
    found = cells(run, f"{experiment} --graphs cora --runs 1")
    assert (
        len({cell["mean"] for cell in found}) > methods // 3
    )  # Some ablations change nothing here.
    assert len(found) == methods
    assert min(cell["mean"] for cell in found) > 50


def test_link_methods_train_without_the_held_out_edges(run, graph, monkeypatch):
    def memorise(trial):
        seen.append(trial.graph.num_edges)
        return trial.graph.adjacency.to_dense().numpy()

    seen = []
    monkeypatch.setitem(METHODS, "lc", Method("", memorise))
    (cell,) = cells(run, "table5 --graphs cora --methods lc --runs 1")
    assert seen == [pytest.approx(0.85 * graph.num_edges, abs=1)]
    assert cell["mean"] < 70


def test_gcn_neg_learns_the_edges_that_it_sees(graph):
    z = METHODS["gcn-neg"].embed(Trial("cora", graph, 0, "cpu"))
    assert link_auc(z, split_edges(graph))["auc"][0] > 70


def test_the_numbers_of_runs_are_the_papers():
    (classes, _), (links,) = TABLES["table3"], TABLES["table5"]
    columns = classes.columns[0], classes.columns[-1], links.columns[0]
    assert [runner._number_of_runs("lc", column, None) for column in columns] == [10, 5, 25]


def test_a_filter_alone_leaves_out_the_figures(run):
    _, out, _ = run("reproduce --graphs photo --methods raw --json")
    assert all("cells" in result for result in json.loads(out)["results"])


def test_clusters_are_scored_with_and_without_pca_beside_the_quoted_figure(run):
    found = {c["metric"]: c for c in cells(run, "table4 --graphs Wiki --methods agc --runs 3")}
    assert len(found) == 6
    assert (
        found["nmi"]["quoted"] == found["nmi_pca"]["quoted"] == {"mean": 47.02, "deviation": 0.09}
    )
    assert found["match"]["mean"] > 80
    assert found["match"]["seeds"] == 1


def test_the_text_marks_what_is_quoted_and_what_falls_short(run):
    _, out, _ = run("reproduce table5 --graphs cora --methods raw,lc --runs 2")
    raw, lc = (line for line in out.splitlines() if line.startswith(("| Raw", "| LC")))
    assert "(2) [94.61 ± 0.64] ▼" in lc
    assert "[" not in raw
    assert "[the figure quoted from the paper]" in out


def test_an_interrupted_run_resumes_with_the_same_result(run, monkeypatch):
    line, trained, train = "table3 --graphs cora --methods ml --runs 3", [], runner._run

    def stopping_once(training, *rest):
        trained.append(training.seed)
        if trained == [0, 1]:
            raise KeyboardInterrupt
        train(training, *rest)

    expected = cells(run, f"{line} -o whole")
    monkeypatch.setattr(runner, "_run", stopping_once)
    assert run(f"reproduce {line}")[0] != 0
    assert cells(run, line) == expected
    assert cells(run, line) == expected
    assert trained == [0, 1, 1, 2]


def test_a_damaged_run_is_named(run):
    line = "reproduce table3 --graphs cora --methods raw"
    run(line)
    (path,) = Path("reproduction").glob("*/*.json")
    for text, cause in (
        ("{", "JSON"),
        ("[1]", "object"),
        ("{}", "it lacks 'accuracy'"),
        ('{"accuracy": 80}', "'accuracy'"),
        ('{"accuracy": []}', "'accuracy'"),
        ('{"accuracy": [NaN]}', "finite"),
    ):
        path.write_text(text)
        status, _, err = run(line)
        assert (status, err.startswith(f"error: {path} is damaged: ")) == (1, True)
        assert cause in err


def test_a_run_that_another_process_is_making_is_not_made_twice(run, monkeypatch):
    store = Store(Path("reproduction"))
    key = "cora", "ml", TABLES["table3"][0].columns[0].task, 0
    trained, train, held, seed_1_is_done = [], runner._run, threading.Event(), threading.Event()

    def other():
        with store.claimed(*key, wait=False):
            held.set()
            seed_1_is_done.wait()
            store.put({"accuracy": [12.5]}, *key)

    def noting(training, *rest):
        trained.append(training.seed)
        seed_1_is_done.set()
        train(training, *rest)

    monkeypatch.setattr(runner, "_run", noting)
    threading.Thread(target=other, daemon=True).start()
    assert held.wait(60)
    (cell,) = cells(run, "table3 --graphs cora --methods ml --runs 2")
    assert (trained, cell["seeds"]) == ([1], 2)


def test_the_figures_and_the_theorem(run):
    status, out, err = run("reproduce figures theorem --json")
    assert status == 0, err
    figures, theorem = json.loads(out)["results"]
    assert [Path(file).read_bytes()[1:4] for file in figures["files"]] == [b"PNG"] * 4
    assert figures["last_epoch"]["cosine-warm"]["norm_mean"] == pytest.approx(1)
    equal, _, adverse, _ = theorem["cases"].values()
    assert equal["fell"] == equal["trials"] > 0
    assert adverse["fell"] < adverse["trials"]
    for ending, experiment in (("trials", "theorem"), ("trace", "figures")):
        for path in Path("reproduction").glob(f"*/*{ending}.json"):
            path.write_text("{}")
        assert f"{ending}.json is damaged: it lacks" in run(f"reproduce {experiment}")[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("table9", "no experiment 'table9' here; choose from table2"),
        ("table2 --graphs photo", "choose from cora, wiki, computers"),
        ("table2 table3 --graphs photo --methods co", "no table has"),
        ("table3 --graphs ''", "no graph ''"),
        ("theorem --graphs cora", "name a table too"),
        ("table3 --device cuda:99", "cannot use cuda:99"),
        ("table3 --methods raw,node2vec", "needs gensim: install crgnn[paper]"),
    ],
)
def test_mistakes_are_named_before_anything_runs(run, monkeypatch, line, cause):
    monkeypatch.setitem(sys.modules, "gensim", None)
    status, _, err = run(f"reproduce {line}")
    assert status == 1
    assert cause in err
    assert not list(Path().rglob("*.json"))
