"""The manual's examples run and print what it shows, and its API reference is complete.

With CRGNN_REWRITE_DOCS=1, the tests write what was printed and drawn into the manual instead.
"""

import importlib
import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.shown_output import agrees, excerpt

ROOT = Path(__file__).parents[1]
GUIDES = sorted(page.stem for page in (ROOT / "docs/guides").glob("*.md"))
PACKAGES = ["crgnn", "crgnn.nn", "crgnn.objectives", "crgnn.ops", "crgnn.tasks"]
REWRITES = bool(os.environ.get("CRGNN_REWRITE_DOCS"))
BLOCK = re.compile(r"(<!-- ranking -->\n)?```(python|sh|text)\n(.*?)```", re.DOTALL)


@pytest.fixture(autouse=True)
def _few_rounds_of_ranking():
    """Unlike other tests, these need the ranker that a reader gets."""


@pytest.fixture
def follow(run, capsys):
    """Runs a page's code in this process, which spares each command the imports.

    A `text` block shows a part of what the code before it printed.
    """

    def run_line(line):
        program, arguments = line.split(maxsplit=1)
        if program == "python":
            runpy.run_path(str(ROOT / arguments), run_name="__main__")
            return capsys.readouterr().out
        assert program == "crgnn"
        status, output, errors = run(arguments)
        assert status == 0, errors
        return errors + output

    def follow_page(page):
        text, names, printed, stale = page.read_text(), {}, "", []
        for block in BLOCK.finditer(text):
            is_ranking, language, body = block.groups()
            if language == "python":
                exec(body, names)
                printed = capsys.readouterr().out
            elif language == "sh":
                printed = "".join(map(run_line, body.replace("\\\n", " ").splitlines()))
            elif REWRITES:
                text = text.replace(block[0], block[0].replace(body, excerpt(body, printed)))
                page.write_text(text)
            elif not agrees(body, found := excerpt(body, printed), bool(is_ranking)):
                stale.append(f"{page.name} shows\n{body}but its code printed\n{found}")
        assert not stale, "\n".join(stale)
        for figure in Path().glob("*.png") if REWRITES else ():
            shutil.copy(figure, ROOT / "docs/figures")

    return follow_page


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
    for _, language, example in BLOCK.findall((ROOT / page).read_text()):
        if language == "python":
            exec(example, names)
    assert len(names["z"]) == names["graph"].num_nodes


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_shows_what_its_code_prints(guide, follow):
    follow(ROOT / f"docs/guides/{guide}.md")


@pytest.mark.slow
@pytest.mark.usefixtures("load_real")
def test_the_readme_shows_what_its_code_prints(follow):
    for name in ("ratings.csv", "movies.csv"):
        shutil.copy((ROOT / os.environ["CRGNN_DATA"] / "movielens" / name), name)
    follow(ROOT / "README.md")
    if REWRITES:
        runpy.run_path(str(ROOT / "examples/film_map.py"))
        shutil.copy("films.png", ROOT / "docs/figures")


@pytest.mark.parametrize(
    ("printed", "is_ranking", "is_current"),
    [
        ("77 nodes in 9.5 s\nAUC 81.9%\nann bo cy di 0.51\n", False, True),
        ("78 nodes in 1.5 s\nAUC 80.0%\nann bo cy di 0.50\n", False, False),
        ("77 nodes in 1.5 s\nAUC 70.0%\nann bo cy di 0.50\n", False, False),
        ("77 nodes in 1.5 s\nAUC 80.0%\nann bo cy di 0.60\n", False, False),
        ("77 nodes in 1.5 s\nann bo cy di 0.50\n", False, False),
        ("77 nodes in 1.5 s\nAUC 80.0%\nbo ann cy ed 0.50\n", False, False),
        ("77 nodes in 1.5 s\nAUC 80.0%\nbo ann cy ed 0.50\n", True, True),
        ("77 nodes in 1.5 s\nAUC 80.0%\ned flo gus hal 0.50\n", True, False),
    ],
)
def test_stale_output_is_told_from_another_machines(printed, is_ranking, is_current):
    shown = "77 nodes in 1.5 s\n...\nAUC 80.0%\nann bo cy di 0.50\n"
    found = excerpt(shown, f"reading\n{printed}done\n")
    assert agrees(shown, found, is_ranking) == is_current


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
