"""Other libraries' ways from files to vectors, as their users would write them.

Each is a script that takes a file of edges, the .npy to write, a width and a random seed. It
writes the rows' ids beside the vectors, as `crgnn embed` does.
"""
