"""Pins a release: `python -m tests.release.record FOLDER`, with that release installed.

Give each release a new folder in tests/fixtures, and never write to an earlier one.
"""

import contextlib
import io
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import crgnn
from tests.release import runs, surface


class Interrupting(io.StringIO):
    def write(self, text):
        if text.startswith("epoch 6/"):
            signal.raise_signal(signal.SIGINT)


def record_surface(folder):
    paths = surface.documented_paths(Path(crgnn.__file__).resolve().parents[1] / "docs")
    pinned = {
        "names": {name: s for path in paths for name, s in surface.documented(path).items()},
        "flags": surface.flags(),
        "json": {command: surface.json_keys(command) for command in surface.COMMANDS},
    }
    write_surface(folder, pinned)


def write_surface(folder, pinned):
    sections = (
        f'"{section}": {{\n' + ",\n".join(json.dumps({n: v})[1:-1] for n, v in rows.items()) + "\n}"
        for section, rows in pinned.items()
    )
    (folder / "surface.json").write_text("{" + ",\n".join(sections) + "}\n")


def record_runs(folder):
    crgnn.prepare(runs.weighted_edges(), folder / "folder.graph", nodes=runs.people(), shards=2)
    crgnn.prepare(runs.weighted_edges(), folder / "bare-folder.graph", weights=False, shards=1)
    for name in (name for name in runs.RUNS if not name.startswith("v1")):
        graph, embedder = runs.graph_and_embedder(name)
        np.save(folder / f"{name}.vectors.npy", embedder.fit_transform(graph)[:64])
        embedder.save(folder / f"{name}.model.safetensors")
        if name == "text":  # A checkpoint knows its features' bits, which differ between machines.
            continue
        with contextlib.redirect_stderr(Interrupting()), contextlib.suppress(KeyboardInterrupt):
            embedder.set_params(checkpoint=name, verbose=True).fit(graph)
        for file in Path(name).iterdir():
            shutil.copy(file, folder / f"{name}.checkpoint.{file.name.removeprefix('checkpoint.')}")


def record_vector_files(folder):
    for name in ("table", "paper-typed"):
        embedder = crgnn.Embedder.load(folder / f"{name}.model.safetensors")
        for file in runs.VECTOR_FILES:
            embedder.transform_to(runs.RUNS[name][0](), folder / f"{name}.{file}")


def record_tasks(folder):
    runs.write_tables()
    for name, (fit, apply) in runs.TASKS.items():
        model, output = folder / f"{name}.task.safetensors", folder / f"{name}.output.csv"
        for line in (f"{fit} --save-model {model}", f"{apply} --from-model {model} -o {output}"):
            subprocess.run([sys.executable, "-m", "crgnn", *line.split()], check=True)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for record in (record_surface, record_runs, record_vector_files, record_tasks):
            record(target)
