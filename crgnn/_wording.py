"""Pieces of the sentences in summaries and errors."""

from collections.abc import Sequence

_MOST_LISTED = 30
_LONGEST_QUOTED = 60


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def quoted(text: object) -> str:
    """A user's text on one line, with no control codes for a terminal to obey."""
    text = str(text)
    return repr(text if len(text) <= _LONGEST_QUOTED else text[:_LONGEST_QUOTED] + "...")


def listed(names: Sequence[object]) -> str:
    if len(names) <= _MOST_LISTED:
        return ", ".join(map(quoted, names))
    return f"{listed(names[:3])}, ... {quoted(names[-1])} ({len(names):,} in all)"
