"""The evidence in words, for a fit's summary."""

from crgnn.features.blend import Shares
from crgnn.features.evidence import ColumnEvidence

_MUCH, _SOME = 0.3, 0.05
_PARTS = {
    "encoder": "the encoder",
    "own": "a node's own columns",
    "hops": "its neighbours' columns",
    "position": "its position",
    "role": "degrees",
}


def findings(columns: ColumnEvidence | None, cohesion: float | None, shares: Shares) -> list[str]:
    """The `cohesion` is None if it was not measured."""
    lines = []
    if columns:
        amount = columns.agreement
        said = "much" if amount >= _MUCH else "something" if amount >= _SOME else "little"
        lines.append(f"the columns say {said} about the edges (agreement {amount:.2f} of 1)")
        if amount < _SOME and columns.redundancy < _MUCH:
            lines.append("the columns say little about each other")
    if cohesion is not None:
        said = "form communities" if cohesion >= _MUCH else "form hardly any communities"
        lines.append(f"the edges {said} (cohesion {cohesion:.2f} of 1)")
    sizes = {words: getattr(shares, name) for name, words in _PARTS.items()}
    total = sum(sizes.values())
    parts = [f"{words} {size / total:.0%}" for words, size in sizes.items() if size]
    return [*lines, f"weights in the vectors: {', '.join(parts)}"]
