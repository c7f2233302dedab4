"""Telling a failure from the lack of a package. It imports nothing of crgnn's."""

import importlib.util
import re

_OWN = {"crgnn", "benchmarks", "tests"}


def missing_package(log: str) -> str | None:
    """The package that a traceback says could not be imported, if it is indeed not installed."""
    for name in re.findall(r"(?:No module named '?|import of )(\w+)", log):
        if name not in _OWN and importlib.util.find_spec(name) is None:
            return str(name)
    return None
