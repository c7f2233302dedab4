"""Saved models: one safetensors file, with a format version and JSON settings in its metadata."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from crgnn.io.files import atomic_write

FORMAT_VERSION = 1


def write_model(path: Path, weights: dict[str, Tensor], description: dict[str, Any]) -> None:
    # Copies, because safetensors refuses tied and strided weights.
    copies = {name: w.clone(memory_format=torch.contiguous_format) for name, w in weights.items()}
    text = json.dumps(description, default=lambda number: number.item())  # NumPy's scalars
    metadata = {"crgnn_format": str(FORMAT_VERSION), "description": text}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(copies, metadata))


def read_model(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no model file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut off, damaged or not a model file ({error})") from None
    if "crgnn_format" not in metadata or "description" not in metadata:
        raise ValueError(f"{path} is a safetensors file, but not a crgnn model")
    if metadata["crgnn_format"] != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has model format {metadata['crgnn_format']}, and this crgnn reads format "
            f"{FORMAT_VERSION}: upgrade crgnn"
        )
    return weights, json.loads(metadata["description"])
