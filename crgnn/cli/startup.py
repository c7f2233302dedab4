"""Imports, which are most of a short command's time."""

import functools
import gc
import importlib
import os
import sys


@functools.cache
def import_the_library() -> None:
    """The cycle collector would walk torch's objects again and again, and once more at the exit."""
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):  # They spare torch most page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.disable()
    try:
        import_arrow_without_pandas()
        importlib.import_module("crgnn.cli.job")
    finally:
        gc.freeze()
        gc.enable()


def import_arrow_without_pandas() -> None:
    """Arrow looks for pandas once, at its first conversion, and would import it for 0.25 s.

    A command hands Arrow no data frame, so that look may as well find nothing.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([0], from_pandas=True).to_numpy()
    finally:
        sys.meta_path.remove(finder)


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
