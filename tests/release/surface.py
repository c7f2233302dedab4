"""What a program can rely on: names, arguments, flags and the keys of JSON results."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json

import numpy as np
import typer

import crgnn
from crgnn.cli import app
from crgnn.io.generated import generated_graph

MODULES = ["crgnn", "crgnn.io", "crgnn.nn", "crgnn.ops", "crgnn.ops.reference", "crgnn.tasks"]
# Pickled modules and tuples name these, and so do imports that an editor wrote.
PATHS = ["crgnn.embedder.Embedder", "crgnn.graph.Graph", "crgnn.graph.Split", "crgnn.cli.main"]
PATHS += ["crgnn.nn.gcn.GCN", "crgnn.nn.models.LC", "crgnn.nn.contrast_reg.ContrastReg"]
SMALL = "g.npz --dim 8 --epochs 1"
COMMANDS = {
    "embed": f"{SMALL} -o z.npy --save-model m.safetensors --report r.html",
    "classify": SMALL,
    "cluster": f"{SMALL} -k 3",
    "links": SMALL,
    "reproduce": "table2 --graphs cora --methods ml --runs 1",
    "doctor": "",
}


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def public_paths():
    yield from PATHS
    for name in MODULES:
        module = importlib.import_module(name)
        own = [n for n, value in vars(module).items() if getattr(value, "__module__", "") == name]
        yield from (f"{name}.{n}" for n in getattr(module, "__all__", own) if n[0] != "_")


def arguments(function):
    """As text without annotations, such as "*dim=None" for one that must be given by name."""
    marks = {"KEYWORD_ONLY": "*", "VAR_KEYWORD": "**", "POSITIONAL_ONLY": "/"}
    return [
        marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def signatures(path):
    """Of a function, or of a class and each public member that crgnn gives it."""
    value = find(path)
    found = {path: arguments(value) if callable(value) else []}
    for owner in getattr(value, "__mro__", []):
        for name in vars(owner) if owner.__module__.startswith("crgnn") else []:
            if not name.startswith("_") and not name.startswith("set_"):
                member = getattr(value, name)
                found[f"{path}:{name}"] = arguments(member) if callable(member) else []
    return found


def attributes():
    """Those of objects, which their classes do not show."""
    graph = crgnn.load("generated")
    fitted = crgnn.Embedder(dim=8, epochs=1).fit(graph)
    objects = {"Graph": graph, "Embedder": fitted, "LC": crgnn.nn.LC(), "ML": crgnn.nn.ML()}
    found = {kind: [n for n in dir(o) if n[0] != "_"] for kind, o in objects.items()}
    inherited = dir(crgnn.nn.ContrastModel.__mro__[-2]())
    found = {kind: [n for n in names if n not in inherited] for kind, names in found.items()}
    return found | {"settings_": sorted(dataclasses.asdict(fitted.settings_))}


def flags():
    return {
        name: [
            f"{spelling}={parameter.default!r}"
            for parameter in command.params
            for spelling in (*parameter.opts, *parameter.secondary_opts)
        ]
        for name, command in typer.main.get_command(app).commands.items()
    }


def json_keys(command):
    """Runs it in the working folder. A nested key is a path with dots."""
    graph = generated_graph(num_nodes=60, num_classes=3, num_features=30)
    np.savez("g.npz", edge_index=graph.edge_index, x=graph.features.toarray(), y=graph.labels)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app([command, *COMMANDS[command].split(), "--json"], standalone_mode=False)
    return sorted(set(_keys(json.loads(printed.getvalue()))))


def _keys(value, prefix=""):
    if isinstance(value, list) and value:
        yield from _keys(value[0], prefix)
    for key, inner in value.items() if isinstance(value, dict) else []:
        yield prefix + key
        yield from _keys(inner, f"{prefix}{key}.")
