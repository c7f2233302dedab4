"""What the manual shows: names, arguments, attributes, flags and the keys of JSON results."""

import contextlib
import inspect
import io
import json
import re
from functools import reduce
from pathlib import Path

import numpy as np
import typer

import crgnn
from crgnn.cli import app
from crgnn.io.generated import generated_graph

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
    return reduce(getattr, path.split(".")[1:], crgnn)


def documented_paths(docs):
    for page in sorted(Path(docs, "reference").glob("*.md")):
        for path in re.findall(r"^::: (.+)", page.read_text(), re.MULTILINE):
            yield re.sub(r"(\.\w+)\1$", r"\1", path)  # crgnn.ops.spmm.spmm is crgnn.ops.spmm.


def arguments(function):
    """As text without annotations, such as "*dim=None" for one that must be given by name."""
    marks = {"KEYWORD_ONLY": "*", "VAR_KEYWORD": "**", "POSITIONAL_ONLY": "/"}
    return [
        marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def documented(path):
    """The arguments of a function, or those of a class and its members. An attribute has None."""
    value = find(path)
    if not inspect.isclass(value):
        return {path: arguments(value)}
    text = f"{inspect.getdoc(value)}\n\n{value.__init__.__doc__}"
    found = {path: arguments(value) if "Args:" in text else None}  # Nobody builds a result.
    section = re.search(r"^Attributes:\n((?:    .*\n)+)", text, re.MULTILINE)
    for name in re.findall(r"^    (\w+):", section[1] if section else "", re.MULTILINE):
        found[f"{path}:{name}"] = None
    for owner in _own_classes(value):
        for name, member in vars(owner).items():
            is_code = callable(member) or hasattr(member, "func") or hasattr(member, "__func__")
            if name[0] != "_" and (is_code or isinstance(member, property)) and member.__doc__:
                member = getattr(value, name)
                found[f"{path}:{name}"] = arguments(member) if callable(member) else None
    return found


def has_attribute(kind, name):
    """Also one that only its objects have."""
    sources = (inspect.getsource(owner) for owner in _own_classes(kind))
    assigned = re.compile(rf"^    {name}: |self\.{name}\b.* = ", re.MULTILINE)
    return hasattr(kind, name) or any(map(assigned.search, sources))


def _own_classes(kind):
    return [owner for owner in kind.__mro__ if owner.__module__.startswith("crgnn")]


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
