"""Classes and numbers for nodes, from labels on some: with dates or without."""
