"""A graph's nodes as the index of a data frame."""

from typing import Any

import numpy as np

from crgnn.graph.graph import Graph, chosen_nodes
from crgnn.optional import is_instance
from crgnn.wording import counted, quoted


def index_of(graph: Graph, type_name: str | None = None) -> Any:
    """Their ids, under their types if there are several."""
    import pandas as pd

    nodes, types = chosen_nodes(graph, type_name), graph.node_types
    if not types.several:
        return pd.Index(graph.ids[nodes], name="id", tupleize_cols=False)
    return pd.MultiIndex.from_arrays(
        [types.of_nodes[nodes], graph.ids[nodes]], names=["type", "id"]
    )


def rows_in(index: Any, graph: Graph) -> np.ndarray:
    """Where each node is in a frame's index. The id 7 may be a number or text in either."""
    count = graph.num_nodes
    unnamed = is_instance(index, "pandas", "RangeIndex") and index.name is None
    if unnamed and index.equals(type(index)(count)):
        return np.arange(count)  # It has no ids: pd.DataFrame(z).
    rows = places_by_text(index, own := index_of(graph))
    if (rows >= 0).all():
        return rows
    kind = "types and ids" if own.nlevels > 1 else "ids"
    raise ValueError(
        f"the frame's index lacks {counted(int((rows < 0).sum()), 'node')}, such as "
        f"{quoted(own[rows.argmin()])}: it must hold the nodes' {kind}"
    )


def places_by_text(index: Any, wanted: Any) -> np.ndarray:
    """−1 for each of the `wanted` that the index lacks."""
    spelled = [_as_text(keys) for keys in (index, wanted)]
    if not spelled[0].is_unique:
        twice = spelled[0][spelled[0].duplicated()][0]
        raise ValueError(f"the index has the id {quoted(twice)} more than once")
    return spelled[0].get_indexer(spelled[1])


def _as_text(index: Any) -> Any:
    first, *others = (index.get_level_values(at).map(str) for at in range(index.nlevels))
    return first.str.cat(others, sep=" ") if others and len(first) else first
