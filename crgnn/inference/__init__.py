"""From a trained encoder to every node's vector."""
