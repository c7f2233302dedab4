"""The compiled module, or a message that says how to get it."""

from pathlib import Path

try:
    import crgnn._C as _C
except ModuleNotFoundError as error:
    raise ImportError(
        f"crgnn's kernels are not built in {Path(__file__).parents[1]}. To work in a checkout, run "
        "`pip install -e .` there; to use an installed crgnn, start Python in another folder."
    ) from error

__all__ = ["_C"]
