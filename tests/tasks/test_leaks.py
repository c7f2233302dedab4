"""Leaked labels, seen test edges and the wrong graph, on every route into a task."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import crgnn
from crgnn.inference import origins
from crgnn.io.files import InUse, claimed
from crgnn.io.part_files import claimed_part, part_name
from crgnn.tasks import classify, cluster, fine_tune, linear_probe, links, write_report
from tests.test_other_runs import in_another_thread

COUNT, QUICK = 240, "--dim 16 --epochs 0"
IDS = np.array([f"p{at}" for at in range(COUNT)])
RNG = np.random.default_rng(5)
CODES = RNG.integers(3, size=COUNT)
CLUBS = np.array(["oak", "elm", "ash"])[CODES]
HEIGHTS = RNG.normal(size=COUNT).round(2)
LEAK = "the labels can be read from"


def edges(seed=0, count=900):
    pairs = np.unique(np.sort(np.random.default_rng(seed).choice(IDS, (count, 2))), axis=0)
    frame = pd.DataFrame(pairs[pairs[:, 0] != pairs[:, 1]], columns=["source", "target"])
    return frame.sample(frac=1, random_state=0)


def nodes(**columns):
    return pd.DataFrame({"id": IDS, "height": HEIGHTS, **columns})


def embedder():
    return crgnn.Embedder(dim=16, epochs=0, random_state=0)


@pytest.fixture
def ok(run):
    """Runs a command that must succeed, among files whose labels are random."""
    edges().to_csv("e.csv", index=False)
    nodes(badge=CODES * 7).to_csv("n.csv", index=False)
    pd.DataFrame({"id": IDS, "club": CLUBS}).to_csv("l.csv", index=False)

    def command(line):
        status, out, err = run(line + " --json")
        assert status == 0, err
        return json.loads(out)

    return command


def refusal(run, line):
    before = set(Path().iterdir())
    status, out, err = run(line)
    assert (status, out, set(Path().iterdir())) == (1, "", before)
    return err.splitlines()[-1]


SOME = RNG.random(COUNT)
LEAKING = {
    "a copy": CLUBS,
    "numbers": CODES * 0.5 - 3,
    "other words": np.array(["x", "y", "z"])[CODES],
    "one class": (CODES == 1).astype(int),
    "parts of classes": [f"{club}{at % 4}" for at, club in enumerate(CLUBS)],
    "half of the cells": np.where(SOME < 0.5, CLUBS, None),
    "half of the numbers": np.where(SOME < 0.5, CODES, np.nan),
    "a day that only one class has": np.where((CODES == 2) & (SOME < 0.8), np.arange(COUNT), -1),
    "a word in a text": [
        f"member {at} of the {c} club, since w{at % 9}" for at, c in enumerate(CLUBS)
    ],
}
HONEST = {
    "nearly always right": np.where(SOME < 0.94, CODES, RNG.integers(3, size=COUNT)),
    "a measurement that parts the classes": (9 * CODES + RNG.normal(size=COUNT)).round(3),
    "a precise flag": ((CODES == 1) & (SOME < 0.8)).astype(int),
    "many values": RNG.integers(150, size=COUNT),
}


@pytest.mark.parametrize("kind", LEAKING)
def test_a_column_that_recodes_the_labels_is_found_in_the_vectors_record(kind):
    as_text = {"text_columns": ["extra"]} if "text" in kind else {}
    z = embedder().fit_transform(crgnn.load(edges(), nodes(extra=LEAKING[kind]), **as_text))
    with pytest.raises(ValueError, match=f"{LEAK} the column 'extra', .*ignore_columns"):
        classify(z, crgnn.load(edges(), nodes(), labels=pd.Series(CLUBS, IDS)))


@pytest.mark.parametrize("kind", ["a rare flag", "sorted rows"])
def test_a_leak_is_found_among_hundreds_of_features(kind):
    words = (RNG.random((COUNT, 300)) < 0.1).astype(float)
    y = (SOME < 0.06).astype(int) if kind == "a rare flag" else np.sort(CODES)
    if kind == "a rare flag":
        graph = crgnn.load(edges(), nodes(extra=y, words=list(words)))
    else:
        graph = crgnn.Graph(RNG.integers(COUNT, size=(2, 900)), np.c_[words, y])
    with pytest.raises(ValueError, match=LEAK):
        cluster(embedder().fit_transform(graph), y, k=3)


@pytest.mark.parametrize("kind", HONEST)
def test_a_strong_honest_feature_passes(kind):
    graph = crgnn.load(edges(), nodes(extra=HONEST[kind], club=CLUBS), label_column="club")
    assert cluster(embedder().fit_transform(graph), graph, k=3).caveats == []


def test_every_function_that_scores_labels_checks_them(tmp_path):
    pairs, x = RNG.integers(COUNT, size=(2, 900)), np.c_[HEIGHTS, CODES]
    graph = crgnn.Graph(pairs, x, labels=CODES, split=np.arange(COUNT).reshape(3, -1))
    z = (model := embedder()).fit_transform(graph)
    for task in (classify, cluster, lambda _, graph: fine_tune(model, graph)):
        with pytest.raises(ValueError, match="column 2 of the feature matrix"):
            task(z.copy(), graph)
    with pytest.warns(RuntimeWarning, match=LEAK):
        linear_probe(z, graph)
    write_report(page := tmp_path / "r.html", graph, model)
    assert f"No scores: {LEAK}" in page.read_text()
    assert len(links(z, graph, k=1).nodes) == COUNT


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("task", [classify, cluster])
def test_labels_without_the_graph_are_checked_against_the_record(task, output):
    def result(**columns):
        graph = crgnn.load(edges(), nodes(**columns))
        z = embedder().set_output(transform=output).fit_transform(graph)
        clubs = pd.Series(CLUBS, IDS)
        return task(z, clubs[::-1] if output == "pandas" else clubs[graph.ids].to_numpy())

    with pytest.raises(ValueError, match=f"{LEAK} the column 'badge'"):
        result(badge=CODES * 7)
    assert result().caveats == []


def test_an_arrays_rows_are_matched_by_place_whatever_the_ids():
    pairs = pd.DataFrame(RNG.integers(COUNT, size=(900, 2)), columns=["source", "target"])
    table = nodes(id=np.arange(COUNT) + 1)
    graph = crgnn.load(pairs + 1, table, types="node")
    z = embedder().fit_transform(graph)
    numbered = crgnn.Graph(graph.edge_index, num_nodes=COUNT, labels=CODES)
    assert cluster(z, numbered, k=3).caveats == []
    with pytest.raises(ValueError, match="rows are in another order"):
        cluster(z, crgnn.load(pairs + 1, table[::-1], types="node"), k=3)


def test_a_column_that_the_vectors_did_not_read_stops_only_the_task_that_reads_it(ok, run):
    ok(f"embed e.csv --nodes n.csv --ignore-columns badge {QUICK} -o z.npy")
    rest = "e.csv --nodes n.csv --labels l.csv --vectors z.npy"
    for line in (f"cluster {rest} -k 3", f"classify {rest} --vectors-only"):
        assert ok(line)["accuracy"] < 0.45
    assert ": read the graph again with --ignore-columns badge" in refusal(run, f"classify {rest}")
    assert ok(f"classify {rest} --ignore-columns badge")["accuracy"] < 0.45


def test_the_advice_leads_to_chance_and_a_listed_column_is_kept(ok, run):
    line = f"classify e.csv --nodes n.csv --labels l.csv {QUICK} -o c.csv"
    assert "with --ignore-columns badge" in refusal(run, line)
    result = ok(f"{line} --ignore-columns badge")
    assert result["accuracy"] < 0.45
    assert result["caveats"] == []
    with pytest.warns(RuntimeWarning, match="not fair"):
        assert "'badge'" in ok(f"{line} --feature-columns height,badge")["caveats"][0]


@pytest.mark.parametrize("name", ["z.npy", "z.parquet", "z.csv.gz", "z.vec"])
def test_saved_vectors_and_models_remember_their_columns(name, ok, run):
    ok(f"embed e.csv --nodes n.csv {QUICK} -o {name} --save-model m.safetensors")
    for saved in (f"--vectors {name}", "--nodes n.csv --from-model m.safetensors"):
        for command in ("classify", "cluster"):
            assert "'badge'" in refusal(run, f"{command} e.csv --labels l.csv {saved} -o c.csv")


def test_a_prepared_folder_gives_the_record_of_its_tables(ok, run):
    assert run("prepare e.csv --nodes n.csv --labels l.csv -o g")[0] == 0
    assert "'badge'" in refusal(run, f"classify g {QUICK}")
    for source, name in (("g", "a"), ("e.csv --nodes n.csv", "b")):
        ok(f"embed {source} {QUICK} --batch-size 64 -o {name}.npy")
    a, b = (json.loads(Path(f"{name}.npy.record.json").read_text()) for name in "ab")
    assert a["origins"] == b["origins"]
    assert not {*IDS, *CLUBS} & set(json.dumps(a).split('"'))


@pytest.mark.parametrize("prepared", [False, True])
def test_a_key_that_names_the_label_is_found(prepared, ok, run, write):
    nodes(tree=np.char.upper(CLUBS)).to_csv("n.csv", index=False)
    section = '[nodes.p]\ntable="n.csv"\nlabels="l.csv"\nkeys={tree="t"}\n'
    source = write("s.toml", section + '[[edges]]\ntable="e.csv"\ntypes=["p","p"]')
    if prepared:
        assert run(f"prepare {source} -o g")[0] == 0
        source = "g"
    assert "the edges of 'p-t (tree)'" in refusal(run, f"classify {source} {QUICK}")
    ok(f"embed {source} {QUICK} --type p -o z.csv")
    assert "p-t (tree)" in refusal(run, "classify e.csv --labels l.csv --vectors z.csv")


def test_another_graphs_vectors_stop_and_a_grown_graphs_do_not(ok, run):
    ok(f"embed e.csv {QUICK} -o z.npy --save-model m.safetensors")
    edges(1).to_csv("other.csv", index=False)
    for command in ("classify --labels l.csv", "cluster", "links"):
        assert "another graph" in refusal(run, f"{command} other.csv --vectors z.npy -o out.csv")
    pd.concat([edges(), edges(2, 1200)]).to_csv("grown.csv", index=False)
    edges()[:600].to_csv("part.csv", index=False)
    for graph in ("grown.csv", "part.csv --unknown-nodes drop"):
        assert ok(f"classify {graph} --labels l.csv --vectors z.npy")["caveats"] == []


def test_vectors_of_one_type_serve_that_type(ok, run):
    pairs = RNG.integers(60, size=(500, 2))
    pd.DataFrame(pairs, columns=["user", "film"]).to_csv("r.csv", index=False)
    pd.DataFrame({"id": range(60), "club": CLUBS[:60]}).to_csv("l.csv", index=False)
    graph = "r.csv --types user,film"
    ok(f"embed {graph} {QUICK} --type user -o z.csv")
    assert ok(f"classify {graph} --labels user=l.csv --vectors z.csv")["caveats"] == []
    assert ok(f"cluster {graph} --type user --vectors z.csv")["method"] == "kmeans"
    assert "lack 60" in refusal(run, f"cluster {graph} --type film --vectors z.csv")


@pytest.mark.parametrize("sampled", [10_000, 300, 3])
def test_vectors_and_models_that_saw_the_test_edges_stop(sampled, ok, run, monkeypatch):
    monkeypatch.setattr(origins, "_EDGES", sampled)
    edges()[:100].to_csv("test.csv", index=False)
    edges()[100:].to_csv("train.csv", index=False)
    graph = "train.csv --nodes n.csv"
    ok(f"embed e.csv --nodes n.csv {QUICK} -o all.npy --save-model all.safetensors")
    ok(f"embed {graph} --from-model all.safetensors -o applied.npy")
    line = f"links {graph} --method cosine --test-edges test.csv"
    for saved in ("--vectors all.npy", "--from-model all.safetensors", "--vectors applied.npy"):
        assert "saw 100.0% of the test edges" in refusal(run, f"{line} {saved}")
    ok(f"embed {graph} {QUICK} -o train.npy")
    assert ok(f"{line} --vectors train.npy")["caveats"] == []
    assert ok("links e.csv --vectors all.npy -o out.csv")["evaluation"] is None


def test_one_seen_test_edge_is_enough_but_its_reverse_is_none(ok, run):
    train, test = edges()[100:], edges()[:100]
    pd.concat([train, test[:1]]).to_csv("e.csv", index=False)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    ok(f"embed e.csv {QUICK} -o z.npy")
    assert "saw 1.0%" in refusal(run, "links train.csv --test-edges test.csv --vectors z.npy")
    train[["target", "source"]][:50].to_csv("test.csv", index=False, header=["source", "target"])
    ok(f"embed e.csv --directed {QUICK} -o z.npy")
    assert ok("links train.csv --directed --test-edges test.csv --vectors z.npy")["caveats"] == []


def test_vectors_with_no_record_or_a_stale_one_open_and_say_so(ok, run):
    line = "classify e.csv --labels l.csv --vectors"
    ok(f"embed e.csv {QUICK} -o z.npy")
    np.save("z.npy", np.load("z.npy") * 2)
    _, out, err = run(f"{line} z.npy --report r.html")
    assert "have changed" in err
    assert "could not be checked" in out
    assert "could not be checked" in Path("r.html").read_text()
    Path("z.npy.record.json").unlink()
    assert (
        "could not be checked" in ok("cluster e.csv --labels l.csv --vectors z.npy")["caveats"][0]
    )
    ok(f"embed e.csv {QUICK} -o z.parquet")
    pyarrow.parquet.write_table(pyarrow.parquet.read_table("z.parquet"), "copy.parquet")
    assert "could not be checked" in ok(f"{line} copy.parquet")["caveats"][0]


def test_a_sample_with_too_few_labelled_nodes_says_so(ok, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(origins, "_MOST_NODES", 8)
        ok(f"embed e.csv --nodes n.csv {QUICK} -o z.npy")
    assert "too few" in ok("classify e.csv --labels l.csv --vectors z.npy")["caveats"][0]


def test_a_changed_parquet_file_is_refused_and_a_colon_is_no_scheme(ok, run):
    ok(f"embed e.csv {QUICK} -o z-10:30.parquet")
    assert run("similar z-10:30.parquet p1")[0] == 0
    data = bytearray(Path("z-10:30.parquet").read_bytes())
    data[5000] ^= 1
    Path("z-10:30.parquet").write_bytes(data)
    assert "checksum" in refusal(run, "similar z-10:30.parquet p1")


@pytest.mark.parametrize("name", ["z.ids.txt", "z.npy.record.json"])
def test_a_users_file_beside_the_output_is_never_replaced(name, ok, run, write):
    write(name, "mine")
    assert name in refusal(run, f"embed e.csv {QUICK} -o z.npy")
    assert Path(name).read_text() == "mine"
    Path(name).unlink()
    for gone in ("z.npy", "z.npy.record.json", "z.ids.txt"):
        ok(f"embed e.csv {QUICK} -o z.npy")
        Path(gone).unlink()


def test_an_output_inside_the_folder_of_the_test_edges_stops(ok, run):
    Path("test").mkdir()
    edges(3, 50).to_csv("test/a.csv", index=False)
    assert "input folder" in refusal(run, "links e.csv --test-edges test -o test/a.csv")
    assert "input folder" in refusal(run, "links e.csv --test-edges test -o test/new.csv")
    both = "--checkpoint test --save-model test/checkpoint.safetensors"
    assert "another output" in refusal(run, f"embed e.csv {QUICK} -o z.csv {both}")


def test_python_writes_nothing_into_a_prepared_folder(tmp_path):
    graph = crgnn.prepare(edges(), folder := tmp_path / "graph")
    model, before = embedder().fit(graph), set(folder.iterdir())
    for write in (
        lambda: model.transform_to(graph, folder / "z.parquet"),
        lambda: model.save(folder / "model.safetensors"),
        lambda: write_report(folder / "report.html", graph, model),
    ):
        with pytest.raises(ValueError, match="inside the input folder"):
            write()
    assert set(folder.iterdir()) == before


def test_another_tools_parts_are_not_replaced(tmp_path):
    (folder := tmp_path / "z.parquet").mkdir()
    edges().to_parquet(folder / part_name(0, 2))
    with pytest.raises(ValueError, match="it holds 'part-0"), claimed_part(folder, 0, 2):
        pass


def test_a_model_is_not_saved_over_a_file_that_another_run_holds(tmp_path):
    model = embedder().fit(edges())
    with claimed(path := tmp_path / "m.safetensors"), pytest.raises(InUse):
        in_another_thread(lambda: model.save(path))


def test_a_saved_classifier_is_used_unless_labels_are_named(ok):
    nodes(club=CLUBS, cabin=SOME < 0.5).to_csv("n.csv", index=False)
    ok(f"classify e.csv --nodes n.csv --label-column club {QUICK} --save-model m.safetensors")
    line = "classify e.csv --nodes next.csv --from-model m.safetensors -o c.csv"
    for more in ({"label": SOME < 0.3}, {"club": np.where(SOME < 0.3, "u", "v")}):
        nodes(cabin=SOME < 0.5, **more).to_csv("next.csv", index=False)
        assert ok(line)["held_out"] == 0
        assert set(pd.read_csv("c.csv")["class"]) <= set(CLUBS)
    assert ok(f"{line} --label-column club")["held_out"] > 0


def test_a_label_that_prepare_guessed_does_not_replace_a_saved_classifier(ok):
    ok(f"classify e.csv --labels l.csv {QUICK} --save-model m.safetensors")
    nodes(label=np.where(SOME < 0.5, "yes", "no")).to_csv("next.csv", index=False)
    for flags, classes in (("", set(CLUBS)), ("--label-column label", {"yes", "no"})):
        ok(f"prepare e.csv --nodes next.csv --ignore-columns height {flags} -o graph")
        ok("classify graph --from-model m.safetensors -o c.csv")
        assert set(pd.read_csv("c.csv")["class"]) <= classes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [crgnn.load, lambda table: crgnn.Graph(table.to_numpy().T)])
def test_repeated_rows_in_one_week_alone_are_no_change_of_weights(read):
    plain = edges().map(lambda name: int(name[1:])) if read is not crgnn.load else edges()
    graphs = read(plain), read(pd.concat([plain, plain[:3]]))
    assert [graph.weighted for graph in graphs] == [False, True]
    for first, second in (graphs, graphs[::-1]):
        embedder().fit(first).transform(second)


def test_a_model_needs_each_of_its_relations_in_any_order():
    tables = {("a", name, "b"): RNG.integers(40, size=(2, 200)) for name in ("buys", "views")}
    tables["b", "in", "c"] = RNG.integers(40, size=(2, 100))
    model = embedder().set_output(transform="pandas")
    z = model.fit_transform(crgnn.load(tables))
    again = model.transform(crgnn.load(dict(reversed(tables.items()))))
    np.testing.assert_allclose(again.loc[z.index], z, atol=1e-4)
    del tables["a", "views", "b"]
    with pytest.raises(ValueError, match=r"lacks 'a-b \(views\)': .* knows .*buys"):
        model.transform(crgnn.load(tables))


def test_the_headline_average_precision_is_the_rare_classs():
    y = np.where(SOME < 0.1, "fraud", "fine")
    graph = crgnn.load(edges(), nodes(), labels=pd.Series(y, IDS))
    result = classify(embedder().fit_transform(graph), graph)
    rare = list(result.classes).index("fraud")
    assert result.scores["average_precision"] == result.per_class["average_precision"][rare]
    assert all(scores["average_precision"] < 0.3 for scores in result.baselines.values())


def test_names_are_quoted_in_headers_and_harmless_on_a_terminal(ok, run):
    names = np.array(['a,"b"', "=x(1)", "c\x1b[31m\x07"])
    pd.DataFrame({"id": IDS, "club": names[CODES]}).to_parquet("l\x1b[2J.parquet")
    line = f"classify e.csv --labels 'l\x1b[2J.parquet' {QUICK} --probabilities -o 'c\x1b[1m.csv'"
    with pytest.warns(RuntimeWarning, match="formula"):
        status, out, err = run(line)
    assert status == 0
    assert {*pd.read_csv("c\x1b[1m.csv").columns[4:]} == {f"probability_{n}" for n in names}
    assert not {"\x1b", "\x07"} & {*out, *err, *run("embed 'no\x1b[2J.csv' -o z.csv")[2]}
