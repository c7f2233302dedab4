import json
from pathlib import Path

import pytest

import crgnn
from tests.paper.conftest import miniature  # noqa: F401
from tests.release import surface

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("*/surface.json")), ids=lambda path: path.parent.name)
def pinned(request):
    """With the two changed defaults of arguments, whose upgrade steps are in CHANGELOG.md."""
    text = request.param.read_text().replace("\"model='ml'", "\"model='auto'")
    return json.loads(text.replace("vectors=True", "vectors='auto'"))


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
    for name, then in pinned["names"].items():
        path, _, member = name.partition(":")
        value = surface.find(path)
        assert not member or surface.has_attribute(value, member), name
        if then is not None:
            assert accepts(surface.arguments(getattr(value, member, value)), then), name


def test_the_keywords_of_load():
    """947ccd6 took them as **options, so its signature does not list them."""
    names = "nodes features labels source_column target_column weight_column id_column label_column"
    names += " header nodes_header labels_header separator decimal"
    lists = "feature_columns ignore_columns categorical_columns text_columns"
    defaults = dict.fromkeys(names.split()) | dict.fromkeys(lists.split(), ())
    defaults |= {"directed": False, "weights": True, "unknown_nodes": "error"}
    assert crgnn.load("generated", **defaults).num_nodes == 3000


def test_flags(pinned):
    now = surface.flags()
    for command, flags in pinned["flags"].items():
        assert not set(flags) - set(now[command]), command


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_json_keys(pinned, command, tmp_path, monkeypatch, request):
    if command == "reproduce":
        request.getfixturevalue("miniature")
    monkeypatch.chdir(tmp_path)
    assert not set(pinned["json"][command]) - set(surface.json_keys(command))
