"""Pieces of the sentences in summaries and errors."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_MOST_LISTED = 30
_LONGEST_QUOTED = 60

ONE_TYPE = "node"  # What the only type of a plain graph is called.
UNNAMED = "to"  # And a relation that was given no name, as in PyG.
SEE_PREPARE = "run `crgnn prepare` first, whose folder is embedded without loading it"

_as_flags = False  # Whether this process is the command line. Only that ever sets it.


@contextmanager
def spelling_options(as_flags: bool) -> Iterator[None]:
    global _as_flags
    before, _as_flags = _as_flags, as_flags
    try:
        yield
    finally:
        _as_flags = before


def spells_flags() -> bool:
    return _as_flags


def option(name: str, value: object = ...) -> str:
    """As a keyword in Python, and as a flag on the command line."""
    if not _as_flags:
        return f"{name}=..." if value is ... else f"{name}={value!r}"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag}" if value is ... else f"--{flag} {shlex.quote(str(value))}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def quoted(text: object) -> str:
    """A user's text on one line, with no control codes for a terminal to obey."""
    text = str(text)
    return repr(text if len(text) <= _LONGEST_QUOTED else text[:_LONGEST_QUOTED] + "...")


def listed(names: Sequence[object]) -> str:
    return abridged(names, quoted)


def abridged(items: Sequence[object], spell: Callable[[object], str] = str) -> str:
    if len(items) <= _MOST_LISTED:
        return ", ".join(map(spell, items))
    return f"{abridged(items[:3], spell)}, ... {spell(items[-1])} ({len(items):,} in all)"


def markdown(headings: list[str], rows: list[list[str]]) -> str:
    """Padded, so that it reads in a terminal too."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
