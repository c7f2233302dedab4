"""Each field and tensor of a stored file in turn is taken away, spoilt, or joined by a new one."""

import copy
import json
import re
import shutil
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import crgnn
from crgnn import Embedder, Graph
from crgnn.io.model_file import checksum
from crgnn.nn import LC
from crgnn.training import checkpoint
from tests.release.runs import FIXTURES

NODES = np.arange(12)
EDGES = np.stack([NODES, (5 * NODES + 1) % 12])
# What the user gave. A model opens whatever it is, and a checkpoint compares it with this run's.
AS_GIVEN = ("arguments", "model_options", "run", "schema")
# Groups of tensors, whose names are no fields.
WEIGHTS = ("module", "round_start", "learner", "step")
OPTIONAL = {"skips_placeholders", "alignment", "ml_was_default", "schema", "notice", "origin"}


def table_graph():
    columns = {"age": NODES**1.5, "city": ["a", "b", "c"] * 4, "bio": ["x y z", "y w v"] * 6}
    nodes = pd.DataFrame({"id": NODES, **columns})
    return crgnn.load(pd.DataFrame(EDGES.T, columns=["source", "target"]), nodes)


class Stored:
    """A whole file, and the call that opens whatever lies in its place."""

    def __init__(self, path, open_it):
        self.path, self._open = path, open_it
        self.tensors = {n: t.clone() for n, t in safetensors.torch.load_file(path).items()}
        with safetensors.safe_open(path, "pt") as file:
            self.metadata = file.metadata()
        self.description = json.loads(self.metadata["description"])

    def error(self, description=None, tensors=None, signed=True, **metadata):
        """What is said after the file's name, or "" if it opens."""
        text = json.dumps(self.description if description is None else description)
        metadata = self.metadata | {"description": text} | metadata
        tensors = self.tensors if tensors is None else tensors
        if signed and "checksum" in metadata:
            metadata["checksum"] = checksum(metadata, tensors)
        written = safetensors.torch.save(tensors, {k: v for k, v in metadata.items() if v})
        self.path.write_bytes(written)
        try:
            self._open()
        except ValueError as error:
            name, _, cause = str(error).partition(" ")
        else:
            return ""
        assert (name, self.path.read_bytes()) == (str(self.path), written), cause
        return cause

    def fields(self):
        """For each, a new copy of the description, the field's object in that, and its path."""
        for place in _places(self.description):
            description = copy.deepcopy(self.description)
            yield description, reduce(getitem, place[:-1], description), place


def _places(value, place=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in inner:
        if isinstance(value, dict) and not key.startswith("crgnn:"):
            yield (*place, key)
        if isinstance(item, dict | list) and key not in (*AS_GIVEN, *WEIGHTS, "origin"):
            yield from _places(item, (*place, key))


@pytest.fixture(scope="module", params=["table", "structural", "checkpoint"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    graph = Graph(EDGES) if request.param == "structural" else table_graph()
    embedder = Embedder(LC(rounds=1), dim=8, epochs=2, patience=5, random_state=0, device="cpu")
    if request.param == "checkpoint":
        embedder.set_params(checkpoint=folder).fit(graph)
        whole = Stored(folder / checkpoint.FILE_NAME, lambda: embedder.fit(graph))
    else:
        embedder.fit(graph).save(path := folder / "m.safetensors")
        whole = Stored(path, lambda: Embedder.load(path).set_params(device="cpu").transform(graph))
    assert whole.error() == ""
    return whole


def test_the_checksum_finds_a_changed_value(stored):
    for name, tensor in stored.tensors.items():
        if tensor.numel():
            changed = tensor.clone()
            changed.view(-1).view(torch.uint8)[-1] ^= 1
            error = stored.error(tensors=stored.tensors | {name: changed}, signed=False)
            assert error.startswith("is damaged: its content does not match its checksum"), name
    description = copy.deepcopy(stored.description)
    description.get("setup", description)["recipe"]["own_weight"] = 0.5
    assert "checksum" in stored.error(description, signed=False)


def test_a_file_cannot_pass_for_one_from_before_the_checksums(stored):
    (key,) = stored.metadata.keys() - {"description", "checksum"}
    for change in ({"checksum": ""}, {key: "2"}, {key: "2", "checksum": ""}):
        assert stored.error(signed=False, **change).startswith("is damaged"), change


def test_a_missing_field_is_named(stored):
    for description, parent, place in stored.fields():
        name = place[-1]
        if name not in OPTIONAL:
            del parent[name]
            error = stored.error(description)
            assert error.startswith("is damaged: "), place
            assert name in error or "does not fit" in error, place


@pytest.mark.parametrize("wrong", ["text", [None]])
def test_a_field_of_another_type_is_named(stored, wrong):
    for description, parent, place in stored.fields():
        name = place[-1]
        if wrong == "text" and isinstance(parent[name], str | None):
            continue
        parent[name] = wrong
        error = stored.error(description)
        assert error.startswith("is damaged: "), place
        assert name in error, place


def test_a_setting_out_of_its_range_is_named(stored):
    description = copy.deepcopy(stored.description)
    description.get("setup", description)["recipe"]["epochs"] = -1
    assert re.match("is damaged: .*epochs must be", stored.error(description))


def test_an_unknown_field_is_from_a_newer_release(stored):
    for description, parent, place in stored.fields():
        if place[-1] == next(iter(parent)):
            parent["novel"] = 1
            error = stored.error(description)
            assert error.startswith("is from a newer release"), place
            assert error.endswith("novel': upgrade crgnn")


def test_an_unknown_argument_or_option_is_from_a_newer_release(stored):
    given = (stored.description.keys() & AS_GIVEN) - {"schema"}  # Only reading a source uses it.
    assert given
    for name in given:
        description = copy.deepcopy(stored.description)
        description[name]["novel"] = 1
        assert stored.error(description).endswith("'novel': upgrade crgnn")


def test_a_higher_format_or_an_unknown_kind_or_tensor_is_from_a_newer_release(stored):
    (key,) = stored.metadata.keys() - {"description", "checksum"}
    assert stored.error(**{key: "99"}).endswith("format 99: upgrade crgnn")
    assert stored.error(**{key: "one"}).startswith("is damaged: there is no")
    for group in {"", *(name.rpartition(".")[0] + "." for name in stored.tensors)}:
        error = stored.error(tensors=stored.tensors | {f"{group}novel": torch.ones(1)})
        assert error.startswith("is from a newer release"), group
    for description, parent, place in stored.fields():
        if place[-1] == "kind":
            parent["kind"] = "hologram"
            error = stored.error(description)
            assert (
                "newer release, for this one does not know the kind of column 'hologram'" in error
            )


def test_a_missing_or_misshapen_tensor_is_named(stored):
    for name, tensor in stored.tensors.items():
        others = {other: t for other, t in stored.tensors.items() if other != name}
        for changed in ({}, {name: tensor[None]}, {name: tensor.to(torch.int16)}):
            error = stored.error(tensors=others | changed)
            assert error.startswith("is damaged: "), name
            assert name.rpartition(".")[2] in error


@pytest.mark.parametrize("name", ["947ccd6/structural", "017a80e/typed"])
def test_a_file_of_an_earlier_format_opens_or_is_named(name, tmp_path):
    path = shutil.copy(FIXTURES / f"{name}.model.safetensors", tmp_path / "m.safetensors")
    stored = Stored(path, lambda: Embedder.load(path))
    for description, parent, place in stored.fields():
        parent[place[-1]] = [None]
        assert stored.error(description), place
        del parent[place[-1]]
        assert stored.error(description) or place[0] != "settings" or place[1] == "bfloat16"
    for name in stored.tensors:
        assert stored.error(tensors={n: t for n, t in stored.tensors.items() if n != name}), name


@pytest.mark.parametrize("description", [[], 7])
def test_a_description_that_is_no_object_is_damage(stored, description):
    assert "not an object" in stored.error(description)
