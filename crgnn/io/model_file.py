"""Models, checkpoints and recommenders: a dataclass as a safetensors file, with JSON inside.

The JSON has the dataclass's fields. In place of a tensor it has a reference to it, and the tensor
is named after its path, as `features.components.basis` is. The tensors that are read are mapped
from the file, not copied.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import safetensors
import safetensors.torch
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.features.shapes import check_shape
from crgnn.features.table_encoder import COLUMN_ENCODERS, TableEncoder
from crgnn.io import migrations
from crgnn.io.files import atomic_write
from crgnn.io.migrations import IDS, TABLE, TENSOR
from crgnn.io.stored_json import Unknown, check_known, json_object, reading, validated
from crgnn.tables.table import TEXT
from crgnn.wording import quoted

FORMAT, _FIRST_WITH_CHECKSUM = 3, 3
_VERSION_KEYS = {"model": "crgnn_format", "checkpoint": "crgnn_checkpoint_format"}
_VERSION_KEYS["recommender"] = "crgnn_recommender_format"
_VERSION_KEYS["forecaster"] = "crgnn_forecaster_format"
_MATRIX, _PARTS = "crgnn:matrix", ("data", "indices", "indptr")


def write_model(path: Path, record: object, kind: str = "model") -> None:
    tensors: dict[str, Tensor] = {}
    description = as_json(_to_json(record, "", tensors))
    metadata = {_VERSION_KEYS[kind]: str(FORMAT), "description": description}
    metadata["checksum"] = checksum(metadata, tensors)
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def read_model(path: Path, record_type: Any, kind: str = "model", remedy: str = "") -> Any:
    """What `write_model` was given, from a file of any format so far."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    path.open("rb").close()  # safetensors says of a file that it may not read that there is none.
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut off, damaged or not a {kind} file ({error})") from None
    if (version := metadata.get(_VERSION_KEYS[kind])) is None:
        found = [f"a {other}" for other, key in _VERSION_KEYS.items() if key in metadata]
        raise ValueError(f"{path} is {[*found, 'a safetensors file'][0]}, but not a crgnn {kind}")
    with reading(path, remedy):
        if not version.isdecimal() or not int(version):
            raise ValueError(f"there is no {kind} format {quoted(version)}")
        if int(version) > FORMAT:
            raise Unknown(f"{kind} format {version}")
        signed = int(version) >= _FIRST_WITH_CHECKSUM or "checksum" in metadata
        if signed and metadata["checksum"] != checksum(metadata, tensors):
            raise ValueError("its content does not match its checksum")
        description = json_object(metadata["description"])
        tensors, description = migrations.upgraded(kind, int(version), tensors, description)
        record = validated(record_type, _from_json(description, tensors), complete=True)
        check_known("tensor", tensors, ())
        return record


def is_a(kind: str, path: Path) -> bool:
    """False also for a file that cannot be read, of which `read_model` says more."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _VERSION_KEYS[kind] in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    """CRC-32 of the other metadata, and of each tensor's name, type, shape and bytes."""
    crc = zlib.crc32(json.dumps(sorted(p for p in metadata.items() if p[0] != "checksum")).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        flat = tensor.contiguous().as_strided([tensor.numel()], [1])
        crc = zlib.crc32(flat.view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _to_json(value: Any, place: str, tensors: dict[str, Tensor]) -> Any:
    """Moves the value's tensors to `tensors`."""
    if isinstance(value, TableEncoder):
        return {TABLE: value.describe()}
    if isinstance(value, pa.Array):  # Millions of ids are too long for the metadata.
        text = bytearray(json.dumps(value.to_pylist(), separators=(",", ":")).encode())
        tensors[place] = torch.frombuffer(text, dtype=torch.uint8)
        return {IDS: place}
    if isinstance(value, Tensor):  # safetensors refuses tied and strided tensors.
        is_tied = any(_storage_of(own) == _storage_of(value) for own in tensors.values())
        tensors[place] = value.to("cpu", copy=is_tied).contiguous()
        return {TENSOR: place}
    if isinstance(value, sp.csr_array):
        parts = {name: torch.from_numpy(getattr(value, name)) for name in _PARTS}
        return {_MATRIX: _to_json(parts | {"shape": value.shape}, place, tensors)}
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        prefix = place and f"{place}."
        return {name: _to_json(inner, f"{prefix}{name}", tensors) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(inner, f"{place}.{at}", tensors) for at, inner in enumerate(value)]
    return value


def _storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _from_json(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Takes what the value refers to out of `tensors`."""
    if isinstance(value, list):
        return [_from_json(inner, tensors) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {TENSOR}:
        return tensors.pop(value[TENSOR])
    if value.keys() == {_MATRIX}:
        parts = _from_json(value[_MATRIX], tensors)
        matrix = sp.csr_array(tuple(parts[name].numpy() for name in _PARTS), tuple(parts["shape"]))
        matrix.check_format()
        return matrix
    if value.keys() == {TABLE}:
        return _table_encoder(value[TABLE])
    if value.keys() == {IDS}:
        check_shape(value[IDS], text := tensors.pop(value[IDS]), None, dtype=torch.uint8)
        try:
            return pa.array(json.loads(text.numpy().tobytes()), TEXT)
        except (ValueError, TypeError):
            raise ValueError(f"the tensor {quoted(value[IDS])} is no list of ids") from None
    return {name: _from_json(inner, tensors) for name, inner in value.items()}


def _table_encoder(described: dict[str, Any]) -> TableEncoder:
    columns: list[Any] = []
    for column in validated(list[dict[str, Any]], described["columns"], "columns"):
        kind = validated(str, column.pop("kind"), "kind")
        check_known("kind of column", [kind], COLUMN_ENCODERS)
        columns.append(validated(COLUMN_ENCODERS[kind], column, "columns", len(columns)))
    return validated(TableEncoder, described | {"columns": columns})


def as_json(description: dict[str, Any]) -> str:
    return json.dumps(description, default=lambda value: value.tolist())  # NumPy's values


def tensors_under(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    prefix = f"{group}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def check_tensors(
    found: Mapping[str, Tensor], wanted: Mapping[str, Tensor], group: str = ""
) -> None:
    """The same names, and for each the same type and shape."""
    for name, like in wanted.items():
        if name not in found:
            raise ValueError(f"it lacks the tensor {quoted(group + name)}")
        check_shape(group + name, found[name], *like.shape, dtype=like.dtype)
    check_known("tensor", (group + name for name in found), (group + name for name in wanted))
