"""Pins a release: `python -m tests.release.record FOLDER`, with that release installed.

Give each release a new folder in tests/fixtures, and never write to an earlier one.
"""

import contextlib
import io
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.release import runs, surface


class Interrupting(io.StringIO):
    def write(self, text):
        if text.startswith("epoch 6/"):
            signal.raise_signal(signal.SIGINT)


def record(folder):
    paths = surface.public_paths()
    pinned = {
        "signatures": {n: s for path in paths for n, s in surface.signatures(path).items()},
        "attributes": surface.attributes(),
        "flags": surface.flags(),
        "json": {command: surface.json_keys(command) for command in surface.COMMANDS},
    }
    sections = (
        f'"{section}": {{\n' + ",\n".join(json.dumps({n: v})[1:-1] for n, v in rows.items()) + "\n}"
        for section, rows in pinned.items()
    )
    (folder / "surface.json").write_text("{" + ",\n".join(sections) + "}\n")
    for name in runs.RUNS:
        graph, embedder = runs.graph_and_embedder(name)
        np.save(folder / f"{name}.vectors.npy", embedder.fit_transform(graph))
        embedder.save(folder / f"{name}.model.safetensors")
        with contextlib.redirect_stderr(Interrupting()), contextlib.suppress(KeyboardInterrupt):
            embedder.set_params(checkpoint=name, verbose=True).fit(graph)
        shutil.copy(f"{name}/checkpoint.safetensors", folder / f"{name}.checkpoint.safetensors")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(target)
