"""A graph: its edges, and what was given about its nodes. Nothing here is fitted."""

from crgnn.graph.graph import Graph, NodeData, Split, changed, part_of, with_features
from crgnn.graph.topology import Topology

__all__ = ["Graph", "NodeData", "Split", "Topology", "changed", "part_of", "with_features"]
