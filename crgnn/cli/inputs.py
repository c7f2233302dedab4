"""The input flags, as `crgnn.load` takes them."""

import csv
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from crgnn.cli.flags import InputFlags
from crgnn.wording import option

BY_TYPE = ("nodes", "features", "labels")


def given_in(flags: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(flags).items() if value not in (None, [])}


def load_options(flags: InputFlags) -> dict[str, Any]:
    options = given_in(flags)
    for name, values in options.items():
        if name in BY_TYPE:
            options[name] = _by_type(name, values)
        elif name.endswith("_columns") and isinstance(values, list):
            options[name] = [cell.strip() for row in csv.reader(values) for cell in row]
        elif name == "missing_labels":
            options[name] = [cell.strip() for value in values for cell in value.split(",")]
        elif name == "types":
            options[name] = ",".join(values)
    return options


def _by_type(name: str, values: list[str]) -> Path | dict[str, Path]:
    """From FILE, or from TYPE=FILE for some types. A folder of partitions has an = too."""
    typed = [v.partition("=") for v in values if "=" in v and not Path(v).exists()]
    found = {key.strip(): Path(path) for key, _, path in typed if os.sep not in key}
    if max(len(found), 1) < len(set(values)):
        raise ValueError(f"give {option(name)} once, or once for each type as TYPE=FILE")
    return found or Path(values[0])
