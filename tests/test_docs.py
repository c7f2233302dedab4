"""The manual's examples run, and its API reference is complete."""

import importlib
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
GUIDES = sorted(page.stem for page in (ROOT / "docs/guides").glob("*.md"))
PACKAGES = ["crgnn", "crgnn.nn", "crgnn.objectives", "crgnn.ops", "crgnn.tasks"]


def examples_in(page):
    """Each block of code, with its language."""
    return re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{n}.md" for n in ("usage", "pytorch", "large", "prepared", "types", "schemas")),
        "docs/events.md",
    ],
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/make_tables.py"))
    names = {}
    for language, example in examples_in(page):
        if language == "python":
            exec(example, names)
    assert len(names["z"]) == names["graph"].num_nodes


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_runs_from_top_to_bottom(guide, run):
    """The commands run in this process, which spares each of them the imports."""
    names = {}
    for language, example in examples_in(f"docs/guides/{guide}.md"):
        if language == "python":
            exec(example, names)
            continue
        for line in example.replace("\\\n", " ").splitlines():
            program, arguments = line.split(maxsplit=1)
            if program == "python":
                runpy.run_path(str(ROOT / arguments), run_name="__main__")
            else:
                assert program == "crgnn"
                status, _, errors = run(arguments)
                assert status == 0, errors


@pytest.mark.slow
def test_the_shell_example_runs(tmp_path, run):
    """The script's `crgnn` notes its arguments, and the commands then run in this process."""
    (noting := tmp_path / "crgnn").write_text('#!/bin/sh\necho "$@" >>commands\n')
    noting.chmod(0o755)
    path = os.pathsep.join(map(str, [tmp_path, Path(sys.executable).parent, os.environ["PATH"]]))
    subprocess.run([ROOT / "examples/from_files.sh"], env=os.environ | {"PATH": path}, check=True)
    for arguments in Path("commands").read_text().splitlines():
        status, _, errors = run(arguments)
        assert status == 0, errors
    rows = {name: len(pd.read_csv(tmp_path / f"{name}.csv")) for name in ("z", "classes", "links")}
    assert rows == {"z": 300, "classes": 300, "links": 1500}
    assert pd.read_parquet(tmp_path / "next-z.parquet").shape == (330, 65)


def public_names(package):
    module = importlib.import_module(package)
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


@pytest.mark.parametrize("package", PACKAGES)
def test_the_reference_lists_every_public_name(package):
    page = (ROOT / f"docs/reference/{package.split('.')[-1]}.md").read_text()
    assert set(re.findall(r"^::: .*\.(\w+)$", page, re.MULTILINE)) >= set(public_names(package))


@pytest.mark.parametrize("package", PACKAGES)
def test_docstrings_describe_every_argument(package):
    missing = []
    for name, value in public_names(package).items():
        described = {name: (value, value.__doc__)}
        if inspect.isclass(value):
            # A record's fields are its attributes, and nobody calls its constructor.
            is_record = hasattr(value, "_fields") or hasattr(value, "__dataclass_fields__")
            if is_record or "__init__" not in vars(value):
                described = {name: (lambda: None, value.__doc__)}
            for member, method in vars(value).items():
                if inspect.isfunction(getattr(method, "__func__", method)) and member[0] != "_":
                    bound = getattr(value, member)  # An override may inherit its docstring.
                    described[f"{name}.{member}"] = bound, inspect.getdoc(bound)
        for place, (function, text) in described.items():
            arguments = set(inspect.signature(function).parameters) - {"self"}
            listed = set(re.findall(r"^ +\**(\w+): ", text or "", re.MULTILINE))
            if not text or arguments - listed:
                missing.append((place, sorted(arguments - listed)))
    assert not missing
