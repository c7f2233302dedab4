import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{n}.md" for n in ("guide", "usage", "pytorch", "large", "types"))],
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/make_tables.py"))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(example, names)
    assert len(names["z"]) == names["graph"].num_nodes


@pytest.mark.slow
def test_the_shell_example_runs(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([ROOT / "examples/from_files.sh"], cwd=tmp_path, env=environment, check=True)
    rows = {name: len(pd.read_csv(tmp_path / f"{name}.csv")) for name in ("z", "classes", "links")}
    assert rows == {"z": 300, "classes": 300, "links": 1500}
    assert pd.read_parquet(tmp_path / "next-z.parquet").shape == (330, 65)
