"""A saved recommender gives the command's lists, to threads, forks and a web service."""

import json
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.torch
import torch

import crgnn
from benchmarks import web_service
from crgnn.tasks import LinkRanker, Recommender, explain_links

GENRES, FILMS = 12, 8


def ratings():
    """Users and films are both numbered from 0. Each user has six of a genre's eight films."""
    pairs = [
        (user, user % GENRES * FILMS + (user // GENRES + at) % FILMS)
        for user in range(GENRES * FILMS)
        for at in range(6)
    ]
    return pd.DataFrame([*pairs, *((user, 95) for user in range(5))], columns=["user", "film"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    graph = crgnn.load(ratings(), types=("user", "film"))
    names = [f"{kind} {own}" for kind, own in zip(graph.types, graph.ids, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crgnn.tasks.linking.training_examples._LISTS", 500)
        patch.setattr("crgnn.tasks.linking.candidates.CANDIDATES", 64)
        ranker, folder = LinkRanker(vectors=False).fit(graph), tmp_path_factory.mktemp("lists")
        Recommender.from_ranker(ranker, graph, names=names).save(folder)
    return folder


@pytest.fixture
def service(folder):
    return Recommender.load(folder)


def test_its_lists_and_reasons_are_the_command_s(run):
    ratings().assign(rating=lambda rows: 5 - 4 * (rows.index % 11 == 0)).to_csv(
        "r.csv", index=False
    )
    command = "links r.csv --types user,film --no-evaluate --dim 8 --epochs 0 -k 3 --reasons"
    assert run(f"{command} -o alone.csv")[0] == 0
    status, out, _ = run(f"{command} -o both.csv --save-recommender new/lists --json")
    assert (status, json.loads(out)["recommender"]) == (0, "new/lists")
    assert Path("alone.csv").read_text() == Path("both.csv").read_text()
    expected = pd.read_csv("alone.csv", dtype={"id": str, "partner": str})
    service = Recommender.load("new/lists")
    found = service.suggest(expected.id.unique(), k=3, reasons=True).to_frame()
    pd.testing.assert_frame_equal(found, expected[["id", "partner", "rank", "score", "reason"]])
    assert "0" not in service.suggest(0, k=200).partners  # Their one star.


def test_a_wrong_place_is_refused_before_any_work(run):
    ratings().to_csv("r.csv", index=False)
    Path("parts").mkdir()
    ratings().to_csv("parts/r.csv", index=False)
    for words, fault in {
        "r.csv --save-recommender r.csv": "it is a file",
        "parts --save-recommender parts/lists": "inside the input folder",
        "r.csv --save-recommender lists --method cosine": "needs the ranker",
        "none.csv --save-recommender lists": "no file",
    }.items():
        status, _, errors = run(f"links {words}")
        assert (status, fault in errors) == (1, True), errors
    assert sorted(map(str, Path().rglob("*"))) == ["parts", "parts/r.csv", "r.csv"]


def test_a_graph_of_one_type_with_any_ids(tmp_path):
    names = [f"Zoë {at}" for at in range(30)] + ["plumless", "buckeroo"]  # Those share a CRC-32.
    pairs = [(names[at], names[(at + step) % 32]) for at in range(32) for step in (1, 2)]
    graph = crgnn.load(pd.DataFrame(pairs, columns=["source", "target"]), directed=True)
    ranker = LinkRanker(vectors=False).fit(graph)
    Recommender.from_ranker(ranker, graph).save(tmp_path)
    service, links = Recommender.load(tmp_path), ranker.suggest(graph, 4)
    found = service.suggest(graph.ids, 4, reasons=True)
    assert (found.ids, found.partners) == tuple(graph.ids[[links.nodes, links.partners]].tolist())
    assert found.reasons == explain_links(links, graph).tolist()
    assert service.suggest(unicodedata.normalize("NFD", "Zoë 3"), 1).ids == ["Zoë 3"]
    assert {*service.suggest("Zoë 3", 50).partners} == {*names} - {"Zoë 3", "Zoë 4", "Zoë 5"}


def test_items_to_exclude_or_to_choose_among(service):
    whole = service.suggest(20, k=200)  # User 20 has the films 65 to 70.
    assert sorted(whole.partners) == [film for film in range(96) if not 65 <= film <= 70]
    assert {*whole.partners[:2]} == {64, 71}
    assert whole.ranks == list(range(1, 91))
    assert whole.scores == sorted(whole.scores, reverse=True)
    assert (sum(whole.scores), whole.scores[-1]) == (pytest.approx(1), 0)
    assert (
        service.suggest("20", 5, exclude=whole.partners[:80:2]).partners == whole.partners[1:10:2]
    )
    assert service.suggest(20, 5, exclude=whole.partners[:80]).partners == whole.partners[80:85]
    among = whole.partners[::9]
    assert service.suggest(20, 20, among=[*reversed(among), 66]).partners == among
    assert service.suggest(20, among=among, exclude=among[0]).partners == among[1:]
    assert service.suggest(20, among=[]).to_frame().shape == service.suggest([]).to_frame().shape


def test_someone_new_gets_the_rest_of_their_genre(service):
    found = service.suggest_for(["16", 17, 17], k=7, reasons=True)
    assert sorted(found.partners[:6]) == list(range(18, 24))
    assert (sum(found.scores), found.partners[6]) == (pytest.approx(1), 95)  # User 2 has it too.
    assert sorted(found.reasons[0].removeprefix("like its partners: ").split("; ")) == [
        "film 16",
        "film 17",
    ]
    row = {
        "id": [None],
        "partner": [95],
        "rank": [1],
        "score": [0],
        "reason": ["popular: 11 edges"],
    }
    assert service.suggest_for([], k=1, reasons=True).to_columns() == row
    assert service.suggest_for([16], among=[16, 20, 40, 95], exclude=[40]).partners == [20, 95]


def test_similar_items_are_those_that_the_same_users_have(service):
    found = service.similar([48, 56], k=2)
    assert (found.ids, found.partners) == ([48, 48, 56, 56], [49, 55, 57, 63])
    assert found.scores == pytest.approx([5 / 6 / 6**0.5] * 4)  # Five of six, who each count 6^−½.
    assert service.similar(48, exclude=[49], among=[49, 50, 48, 3]).partners == [50]


def test_an_item_without_edges_is_like_those_with_its_features():
    films = pd.DataFrame({"film": range(97), "genre": [f"g{at % 96 // FILMS}" for at in range(97)]})
    graph = crgnn.load(ratings(), types=("user", "film"), nodes={"film": films})
    z = np.vstack([np.ones((96, GENRES)), pd.get_dummies(films.genre)])
    service = Recommender.from_ranker(LinkRanker(vectors=False).fit(graph), graph, z=z)
    assert sorted(service.similar(96, 20).partners) == list(range(FILMS))
    assert sorted(service.suggest_for([96], FILMS).partners) == list(range(FILMS))


def test_an_unknown_id_is_an_error_that_names_it(service):
    assert (95 in service, "96" in service, "\ud800" in service) == (True, False, False)
    with pytest.raises(ValueError, match=r"no user with the id '96'.*suggest_for"):
        service.suggest([1, 96])
    for ask in (
        lambda **more: service.suggest(1, exclude=["x"], **more),
        lambda **more: service.suggest(1, among=[3, "x"], **more),
        lambda **more: service.suggest_for(["x", 3], **more),
    ):
        with pytest.raises(ValueError, match="no film with the id 'x'"):
            ask()
        assert ask(skip_unknown=True).partners
    with pytest.raises(ValueError, match="k must be at least 1"):
        service.suggest(1, 0)


def test_a_damaged_or_newer_file_is_refused(folder, tmp_path):
    data, path = (
        (folder / "recommender.safetensors").read_bytes(),
        tmp_path / "recommender.safetensors",
    )
    with pytest.raises(FileNotFoundError, match="no recommender file"):
        Recommender.load(tmp_path)
    for spoilt, fault in (
        (data[:-1], "cut off"),
        (data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (
            safetensors.torch.save({"x": torch.ones(1)}, {"crgnn_recommender_format": "99"}),
            "newer release",
        ),
        (
            safetensors.torch.save({"x": torch.ones(1)}, {"crgnn_format": "3"}),
            "a model, but not a crgnn recommender",
        ),
    ):
        path.write_bytes(spoilt)
        with pytest.raises(ValueError, match=fault):
            Recommender.load(tmp_path)


@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
def test_every_array_lies_in_the_file_which_may_be_replaced(service, tmp_path):
    service.save(tmp_path)
    service, before = Recommender.load(tmp_path), service.suggest(3).partners
    maps = [own for own in psutil.Process().memory_maps(False) if str(tmp_path) in own.path]
    spans = [range(*(int(end, 16) for end in own.addr.split("-"))) for own in maps]
    arrays, evidence = service._arrays, service._arrays.evidence
    matrices = arrays.taken, evidence.partners, evidence.nearest_targets
    mapped = [getattr(own, part) for own in matrices for part in ("data", "indices", "indptr")]
    mapped += [service._partners, service._scores, *arrays.ids._arrays]
    assert all(any(own.ctypes.data in span for span in spans) for own in mapped)
    service.save(tmp_path)
    assert service.suggest(3).partners == before


def test_threads_and_forked_web_workers_get_the_same_lists(service, folder):
    expected = [service.suggest(user % 96, 5, exclude=user % 7).to_columns() for user in range(400)]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda user: service.suggest(user % 96, 5, exclude=user % 7), range(400))
    assert [own.to_columns() for own in found] == expected
    with web_service.serving(folder, workers=2) as port:
        queries = [{"id": user % 96, "k": 5, "exclude": user % 7} for user in range(400)]
        assert [own.body for own in web_service.under_load(port, queries, clients=8)] == expected
        assert (
            web_service.ask(port, {"item": [1, 2]}).body == service.suggest_for([1, 2]).to_columns()
        )
        assert web_service.ask(port, {"id": "nobody"}).status == 400
