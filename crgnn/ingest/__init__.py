"""From any source to a graph: infer a schema, then build from it. Start at `loading.py`."""
