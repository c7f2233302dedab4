"""Prints a pin of the oldest version that pyproject.toml allows of each requirement.

python tests/hosts/pins.py run      the dependencies and the extras but `text`
python tests/hosts/pins.py build    the build's requirements
"""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path


def requirements(kind: str) -> list[str]:
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    project = settings["project"]
    # The minimum of `text` is the version that `make test` installs.
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "text"]
    return {
        "run": [*project["dependencies"], *chain(*extras)],
        "build": settings["build-system"]["requires"],
    }[kind]


def pin_to_minimum(requirement: str) -> str:
    parts = re.fullmatch(r"([\w.-]+)>=([\d.]+)(,[<!][^;]*)?(;.*)?", requirement)
    if not parts:
        raise ValueError(f"pyproject.toml gives {requirement!r} no minimum: write NAME>=VERSION")
    return f"{parts[1]}=={parts[2]}{parts[4] or ''}"


if __name__ == "__main__":
    print(*map(pin_to_minimum, requirements(sys.argv[1])), sep="\n")
