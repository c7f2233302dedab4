"""Scores as the commands print them."""

import math
from collections.abc import Mapping

Table = Mapping[str, Mapping[str, float]]  # Scores in [0, 1], by row and column.


def score_lines(rows: Table, width: int) -> list[str]:
    def cell(column: str, score: float) -> str:
        return f"{column} {'-' if math.isnan(score) else format(score, '.1%'):>6}"

    return [f"  {n:<{width}} {'  '.join(map(cell, row, row.values()))}" for n, row in rows.items()]
