"""A graph: its edges, and what was given about its nodes. Nothing here is fitted."""

from crgnn.graph.edge_rows import EdgeRows
from crgnn.graph.graph import Graph, Split, changed, chosen_nodes, in_run, part_of, with_features
from crgnn.graph.memory_topology import MemoryTopology
from crgnn.graph.node_data import DataByType, NodeData
from crgnn.graph.node_types import NodeTypes
from crgnn.graph.relations import EdgeTimes, Relation
from crgnn.graph.topology import Topology

__all__ = [
    "DataByType",
    "EdgeRows",
    "EdgeTimes",
    "Graph",
    "MemoryTopology",
    "NodeData",
    "NodeTypes",
    "Relation",
    "Split",
    "Topology",
    "changed",
    "chosen_nodes",
    "in_run",
    "part_of",
    "with_features",
]
