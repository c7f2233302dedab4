"""Building a graph on disk, as a prepared folder. Start at `preparation.py`."""
