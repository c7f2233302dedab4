"""Models and checkpoints: a safetensors file, with a format version and JSON in its metadata."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from crgnn.io.descriptions import Description, Unknown
from crgnn.io.files import atomic_write
from crgnn.wording import quoted

# The key that holds each kind's version, and the version that is written. 2 only added fields.
FORMATS = {"model": ("crgnn_format", 2), "checkpoint": ("crgnn_checkpoint_format", 2)}


def as_json(description: dict[str, Any]) -> str:
    return json.dumps(description, default=lambda value: value.tolist())  # NumPy's values


def tensors_under(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    prefix = f"{group}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def write_model(
    path: Path, weights: dict[str, Tensor], description: dict[str, Any], kind: str = "model"
) -> None:
    # Copies, because safetensors refuses tied and strided weights.
    copies = {name: w.clone(memory_format=torch.contiguous_format) for name, w in weights.items()}
    key, version = FORMATS[kind]
    metadata = {key: str(version), "description": as_json(description)}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(copies, metadata))


def read_model(
    path: Path, kind: str = "model", remedy: str = ""
) -> tuple[dict[str, Tensor], Description]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    path.open("rb").close()  # safetensors says of a file that it may not read that there is none.
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut off, damaged or not a {kind} file ({error})") from None
    key, version = FORMATS[kind]
    if key not in metadata:
        found = [f"a {other}" for other, (its_key, _) in FORMATS.items() if its_key in metadata]
        raise ValueError(f"{path} is {[*found, 'a safetensors file'][0]}, but not a crgnn {kind}")
    with Description({}, path, remedy).reading():
        if metadata[key].isdecimal() and int(metadata[key]) > version:
            raise Unknown(f"{kind} format {metadata[key]}")
        if metadata[key] not in map(str, range(1, version + 1)):
            raise ValueError(f"there is no {kind} format {quoted(metadata[key])}")
        text = metadata["description"]
    return weights, Description.parse(text, path, remedy)
