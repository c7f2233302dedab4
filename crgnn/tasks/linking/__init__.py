"""Suggesting links in two stages: a node's candidates, then a scorer that the graph has taught."""
