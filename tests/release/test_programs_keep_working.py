import json
from pathlib import Path

import pytest

import crgnn
from tests.paper.conftest import miniature  # noqa: F401
from tests.release import surface

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("*/surface.json")), ids=lambda path: path.parent.name)
def pinned(request):
    return json.loads(request.param.read_text())


def accepts(now, then):
    """Whether every call that fitted the arguments `then` means the same with those `now`."""
    positional, kept = ([a for a in arguments if a[0] != "*"] for arguments in (then, now))
    named = {a.lstrip("*") for a in then if not a.startswith("**")}
    added = {a.lstrip("*") for a in now} - named
    return (
        kept[: len(positional)] == positional
        and named <= {a.lstrip("*") for a in now}
        and all("=" in a or f"**{a}" in now for a in added)
    )


def test_a_changed_signature_is_noticed():
    then = ["a", "b=1", "*c=2"]
    assert accepts(["a", "b=1", "d=0", "*c=2", "*e=None"], then)
    for now in (["b=1", "a", "*c=2"], ["a", "b=2", "*c=2"], ["a", "b=1"], [*then, "*d"]):
        assert not accepts(now, then)


def test_names_and_arguments(pinned):
    paths = {name.partition(":")[0] for name in pinned["signatures"]}
    now = {name: s for path in paths for name, s in surface.signatures(path).items()}
    assert not pinned["signatures"].keys() - now.keys()
    assert not [name for name, then in pinned["signatures"].items() if not accepts(now[name], then)]


def test_the_keywords_of_load():
    """947ccd6 took them as **options, so its signature does not list them."""
    names = "nodes features labels source_column target_column weight_column id_column label_column"
    names += " header nodes_header labels_header separator decimal"
    lists = "feature_columns ignore_columns categorical_columns text_columns"
    defaults = dict.fromkeys(names.split()) | dict.fromkeys(lists.split(), ())
    defaults |= {"directed": False, "weights": True, "unknown_nodes": "error"}
    assert crgnn.load("generated", **defaults).num_nodes == 3000


@pytest.mark.parametrize("section", ["attributes", "flags"])
def test_attributes_and_flags(pinned, section):
    now = getattr(surface, section)()
    for owner, names in pinned[section].items():
        assert not set(names) - set(now[owner]), owner


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_json_keys(pinned, command, tmp_path, monkeypatch, request):
    if command == "reproduce":
        request.getfixturevalue("miniature")
    monkeypatch.chdir(tmp_path)
    assert not set(pinned["json"][command]) - set(surface.json_keys(command))
