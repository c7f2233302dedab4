"""The folder that `crgnn prepare` writes, as a graph. docs/prepared.md describes its files."""
