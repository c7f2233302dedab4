"""With the real all-MiniLM-L6-v2, which `make test` fetches."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

import crgnn
from crgnn.features import sentences, text_cache, text_model
from crgnn.io.model_file import checksum
from tests.fetch_text_model import FILES, NAME

# Two topics, and no word is in two texts.
FOOD = ["Baking sourdough bread", "tasty pasta recipes", "grilled salmon dinner", "chocolate cake"]
SPACE = [
    "Rocket launch delayed",
    "astronauts orbit Earth",
    "distant galaxy telescope",
    "Mars rover",
]
TEXTS = FOOD + SPACE
FILES_OF_GRAPH = "edges.csv --nodes nodes.csv --epochs 2 --dim 8"


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(text_cache, "cache_folder", lambda: tmp_path / "texts")


@pytest.fixture
def snapshot(monkeypatch):
    """The model's folder in the hub's cache, which is named after its commit."""
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.delenv("SENTENCE_TRANSFORMERS_HOME", raising=False)
    paths = [hub.try_to_load_from_cache(NAME, file) for file in FILES]
    if not all(isinstance(path, str) for path in paths):
        pytest.skip("run tests/fetch_text_model.py")
    return Path(paths[0]).parent


@pytest.fixture
def folder(snapshot, tmp_path):
    """Of links, so a file must be removed before it is written."""
    link = lambda source, target: Path(target).symlink_to(source)  # noqa: E731
    return shutil.copytree(snapshot, tmp_path / "encoder", copy_function=link)


@pytest.fixture
def encoded(snapshot, monkeypatch):
    """The texts of each call of the model, but for the one that finds its width."""
    from sentence_transformers import SentenceTransformer

    calls, encode = [], SentenceTransformer.encode

    def record(self, texts, **options):
        calls.extend([texts] * isinstance(texts, list))
        return encode(self, texts, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", record)
    return calls


def tables(texts):
    ids = np.arange(len(texts))
    edges = pd.DataFrame({"source": np.tile(ids, 2), "target": np.r_[ids + 1, ids + 2] % len(ids)})
    return edges, pd.DataFrame({"id": ids, "title": texts})


def load(texts=TEXTS, **options):
    edges, nodes = tables(texts)
    return crgnn.load(edges, nodes=nodes, text_columns=["title"], **options)


def embedder(name=NAME, **arguments):
    return crgnn.Embedder(text_model=name, epochs=2, dim=8, random_state=0, **arguments)


def features(graph, name=NAME, **arguments):
    return embedder(name, **arguments).fit(graph).fitted_model_.encode(graph).features


@pytest.fixture
def files(write):
    edges, nodes = tables([f"{text} {part}" for part in "ABCDE" for text in TEXTS])
    write("edges.csv", edges.to_csv(index=False))
    write("nodes.csv", nodes.assign(label=list("ffffssss") * 5).to_csv(index=False))


def test_texts_with_no_shared_word_get_the_models_vectors(snapshot):
    from sentence_transformers import SentenceTransformer

    graph = load()
    x = features(graph)
    np.testing.assert_allclose(x, SentenceTransformer(NAME, device="cpu").encode(TEXTS), atol=1e-5)
    nearest = (x @ x.T - 2 * np.eye(8)).argmax(axis=1)
    assert (nearest < 4).tolist() == [True] * 4 + [False] * 4
    assert graph.features is None


def test_a_text_is_encoded_once_as_typed_and_a_missing_one_is_zeros(encoded):
    x = features(load([*TEXTS, f" {TEXTS[0]} ", None, "N/A"]))
    assert [sorted(call) for call in encoded] == [sorted(TEXTS)]
    assert (x[8] == x[0]).all()
    assert not x[9:].any()
    assert (features(load([*TEXTS, "a new text"]))[:8] == x[:8]).all()
    assert encoded[1:] == [["a new text"]]


def test_other_features_stay_beside_the_text(snapshot):
    (edges, nodes), matrix = tables(TEXTS), np.arange(16, dtype=np.float32).reshape(8, 2)
    graph = crgnn.load(edges, nodes=nodes.assign(a=[0, 1] * 4), features=matrix)
    assert graph.num_features == 3
    wanted = np.hstack([graph.features[:, :1], features(load()), matrix])
    assert (features(graph) == wanted).all()
    assert (features(graph.subgraph([5, 2, 3])) == wanted[[5, 2, 3]]).all()


def test_progress_is_shown_only_if_asked_for(snapshot, monkeypatch, capsys):
    monkeypatch.setattr(sentences, "_TEXTS_A_BLOCK", 5)
    text_model._load.cache_clear()
    features(load([text.upper() for text in TEXTS]))
    assert not capsys.readouterr().err
    features(load(), verbose=True)
    lines = [f"encoding 'title' on cpu {done}/8: new texts" for done in (5, 8)]
    assert capsys.readouterr().err.splitlines()[:2] == lines


def test_a_cache_that_cannot_be_used_costs_a_warning(snapshot, tmp_path):
    x = features(load())
    (stored,) = (tmp_path / "texts").iterdir()
    stored.write_bytes(b"not a database" * 100)
    with pytest.warns(RuntimeWarning, match="not cached"):
        assert (features(load()) == x).all()
    shutil.rmtree(tmp_path / "texts")
    (tmp_path / "texts").touch()
    with pytest.warns(RuntimeWarning, match="not cached"):
        assert (features(load()) == x).all()


def test_a_saved_model_keeps_to_its_commit(snapshot, tmp_path):
    fitted, path = embedder("all-MiniLM-L6-v2"), tmp_path / "m.safetensors"
    z = fitted.fit_transform(load())
    fitted.save(path)
    np.testing.assert_allclose(crgnn.Embedder.load(path).transform(load()), z, atol=1e-5)
    with safe_open(path, "pt") as file:
        stored = "".join(file.metadata().values())
        assert NAME in stored
        # Neither the cache nor the hub's newest commit may stand in for another revision.
        metadata = {k: v.replace(snapshot.name, "0" * 40) for k, v in file.metadata().items()}
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, metadata | {"checksum": checksum(metadata, tensors)})
    with pytest.raises(ValueError, match=r"cannot load the text model .* revision 0000"):
        crgnn.Embedder.load(path).transform(load())


def test_a_folder_must_stay_as_it_was(folder, tmp_path):
    embedder(folder).fit(load()).save(tmp_path / "m.safetensors")
    fitted = crgnn.Embedder.load(tmp_path / "m.safetensors")
    assert fitted.text_model == str(folder)
    (folder / ".hidden").touch()
    assert fitted.transform(load([*TEXTS, "one more"])).shape == (9, 8)
    (folder / "vocab.txt").unlink()
    (folder / "vocab.txt").write_text("other")
    with pytest.raises(ValueError, match="has changed since training"):
        fitted.transform(load())
    shutil.rmtree(folder)
    with pytest.raises(ValueError, match="is not there"):
        fitted.transform(load())


def configure(path, **changes):
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.unlink(missing_ok=True)
    path.write_text(json.dumps(settings | changes))


def test_a_model_that_is_stored_in_float16_runs_in_float32(folder):
    wanted = features(load())
    configure(folder / "config.json", dtype="float16", torch_dtype="float16")
    np.testing.assert_allclose(features(load(), folder), wanted, atol=1e-6)


@pytest.mark.parametrize("name", ["document", "passage"])
def test_the_prompt_for_documents_is_used_unless_the_saved_model_had_none(folder, name):
    plain, prompted = features(load()), features(load([f"about: {text}" for text in TEXTS]))
    prompts = {"query": "question: ", name: "about: "}
    configure(folder / "config_sentence_transformers.json", prompts=prompts)
    model = embedder(folder).fit(load()).fitted_model_
    np.testing.assert_allclose(model.encode(load()).features, prompted, atol=1e-5)
    columns = model.features.table_encoder.columns
    object.__setattr__(columns[0], "prompt", None)  # As in a file that lacks the field.
    np.testing.assert_allclose(model.encode(load()).features, plain, atol=1e-5)


def test_a_damaged_vector_in_the_cache_is_made_again(snapshot, tmp_path):
    x = features(load())
    with closing(sqlite3.connect(*(tmp_path / "texts").iterdir())) as store, store:
        store.execute("UPDATE vectors SET vector = zeroblob(length(vector))")
    assert (features(load()) == x).all()


def test_a_models_own_code_is_not_run(folder, tmp_path):
    modules = json.loads((folder / "modules.json").read_text())
    modules[1]["type"] = "own.Pooling"
    (folder / "modules.json").unlink()
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(ValueError, match="needs code of its own"):
        embedder(folder).fit(load())
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_encodes_unless_the_cpu_is_asked_for(snapshot, tmp_path, capsys):
    x = {}
    for device in ("cuda:0", "cpu"):
        x[device] = features(load(), device=device, verbose=True)
        assert f"encoding 'title' on {device}" in capsys.readouterr().err
        shutil.rmtree(tmp_path / "texts")
    np.testing.assert_allclose(x["cuda:0"], x["cpu"], atol=1e-4)


def test_the_commands_take_it_and_a_saved_model_brings_its_own(snapshot, files, run):
    flags = f"{FILES_OF_GRAPH} --text-model {NAME}"
    status, _, said = run(f"embed {flags} -o a.npy --save-model m.safetensors")
    assert status == 0
    assert f"text model: {NAME}, revision {snapshot.name[:12]}" in said
    assert "384 features" in said
    assert "--text-model" not in said
    again = "embed edges.csv --nodes nodes.csv --from-model m.safetensors -o b.npy"
    assert run(again)[0] == 0
    np.testing.assert_allclose(np.load("b.npy"), np.load("a.npy"), atol=1e-5)
    assert "--text-model has no effect with --from-model" in run(f"{again} --text-model x")[2]
    for command in ("classify", "cluster -k 2", "links"):
        status, out, said = run(f"{command} {flags} --json")
        assert status == 0, said
        assert json.loads(out)["features"] == 384


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no/such-model", "cannot find the text model no/such-model"),
        ("./gone", "./gone is not a folder"),
        (".", "it lacks modules.json"),
        ("''", "--text-model is empty"),
    ],
)
def test_a_wrong_name_is_an_error(snapshot, files, run, name, message):
    status, _, said = run(f"embed {FILES_OF_GRAPH} -o z.csv --text-model {name}")
    assert status == 1
    assert message in said


def test_it_needs_text_that_differs(snapshot, graph):
    with pytest.raises(ValueError, match="needs a node table with a column of text"):
        embedder().fit(graph)
    with pytest.raises(ValueError, match="needs texts that differ"):
        embedder().fit(load(["the same"] * 4))


def test_without_the_extra_tf_idf_works_and_the_flag_says_what_to_install(files, run, monkeypatch):
    for module in ("sentence_transformers", "transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    status, _, said = run(f"embed {FILES_OF_GRAPH} -o z.csv")
    assert status == 0
    assert "'title': short texts share few words; --text-model" in said
    assert "install crgnn[text]" in run(f"embed {FILES_OF_GRAPH} -o z.csv --text-model {NAME}")[2]


def test_the_summary_points_to_it_for_short_texts_alone():
    assert "text_model=" in load().summary
    assert "text_model=" not in load([f"{text} " * 11 for text in TEXTS]).summary
