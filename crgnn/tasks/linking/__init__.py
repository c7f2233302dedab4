"""Suggesting new edges, and evaluating the suggestions. Start reading at ranker.py."""
