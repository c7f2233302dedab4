"""A graph whose text columns a sentence-transformers model encodes."""

import os

from crgnn.features.node_table import NodeTable
from crgnn.features.text_model import TextModel
from crgnn.graph import DataByType, Graph, changed
from crgnn.runtime.run import Run
from crgnn.wording import option


def with_text_model(graph: Graph, name: str | os.PathLike[str], run: Run) -> Graph:
    """A copy whose text columns a sentence-transformers model has encoded, as its summary says."""
    by_type = graph.node_data.by_type
    tables = {n: own for n, own in by_type.items() if isinstance(own, NodeTable) and own.has_text}
    if not tables:
        raise ValueError(
            f"{option('text_model')} needs a node table with a column of text, and the graph has "
            f"none: see {option('nodes')} and {option('text_columns')}"
        )
    model = run.workers.from_first(lambda: TextModel.find(name))
    by_type = by_type | {n: table.with_text_model(model, run) for n, table in tables.items()}
    return changed(graph, node_data=DataByType(graph.node_data.types, by_type))
