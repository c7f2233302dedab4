"""Classes for nodes, from labels on a few. Start reading at node_classes.py."""
