"""Public graphs with several types, from the folder that CRGNN_DATA names."""

import os
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

import crgnn
from crgnn.graph import Split

GRAPHS = ["acm-typed", "freebase", "imdb", "movielens"]
_SCHEMAS = Path(__file__).parents[1] / "examples" / "schemas"
_EDGE_FILES = {
    "acm-typed": ("paper", {"author": "pa", "subject": "ps"}),
    "freebase": ("film", {"actor": "ma", "director": "md", "writer": "mw"}),
}


def example_schema(name: str) -> dict[str, Any]:
    schema = tomllib.loads((_SCHEMAS / f"{name}.toml").read_text())
    for section in (*schema["nodes"].values(), *schema.get("edges", [])):
        section["table"] = Path(os.environ["CRGNN_DATA"], section["table"])
    return schema


def load_typed(name: str) -> crgnn.Graph:
    """The labelled type comes first."""
    if name not in _EDGE_FILES:
        return crgnn.load(example_schema(name))
    folder, (centre, files) = Path(os.environ["CRGNN_DATA"], name), _EDGE_FILES[name]
    graph = crgnn.load(
        {(centre, other): folder / f"{file}.txt" for other, file in files.items()},
        features={centre: folder / "p_feat.npz"} if name == "acm-typed" else None,
        labels={centre: folder / "labels.npy"},
    )
    graph.split = Split(*(np.load(folder / f"{part}_20.npy") for part in ("train", "val", "test")))
    return graph
