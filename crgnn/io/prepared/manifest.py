"""The names of a prepared graph's files, and the manifest that describes them."""

import base64
import json
import re
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from crgnn.graph import NodeTypes
from crgnn.io.files import atomic_write
from crgnn.io.stored_json import Unknown, json_object, reading, validated
from crgnn.tables.file_sets import is_path, names_files

FORMAT = 2
MANIFEST, UNFINISHED = "crgnn-graph.json", "_unfinished"
LABELS, NODE_TIMES = "labels.npz", "node-times.npy"
TIMES = "times.parquet"  # Of the edges, in folders that have no rows.
REMEDY = "run crgnn prepare again"
_VERSION = "crgnn_prepared_format"
_SHARD = re.compile(r"shard-\d{4}")
_ROWS = re.compile(r"rows-\d+\.arrow")
_IN_A_SHARD = re.compile(r"(edges|features-\d+)\.\w+\.npy|ids-\d+\.arrow|cells-\d+\.parquet")


def shard_name(shard: int) -> str:
    return f"shard-{shard:04d}"


def rows_name(relation: int) -> str:
    return f"rows-{relation}.arrow"


def shards_of(rank: int, workers: int, shards: int) -> range:
    return range(shards * rank // workers, shards * (rank + 1) // workers)


def is_part_of_a_graph(path: Path) -> bool:
    """The path starts inside the folder."""
    first, *rest = path.parts
    if _SHARD.fullmatch(first):
        return not rest or bool(_IN_A_SHARD.fullmatch("/".join(rest)))
    return first in (MANIFEST, UNFINISHED, LABELS, TIMES, NODE_TIMES) or bool(
        _ROWS.fullmatch(first)
    )


def prepared_folder(source: Any) -> Path | None:
    """If the source is one, be it whole or not."""
    if not names_files(source) or len(paths := [source] if is_path(source) else source) > 1:
        return None
    path = Path(paths[0]).expanduser()
    if path.name == MANIFEST:
        return path.parent
    found = path.is_dir() and any(
        entry.name in (MANIFEST, UNFINISHED) or (entry / "edges.indptr.npy").is_file()
        for pattern in (MANIFEST, UNFINISHED, "shard-*")
        for entry in path.glob(pattern)
    )
    return path if found else None


@dataclass(frozen=True)
class StoredTable:
    """How a node table was read. Its cells lie in the shards."""

    source: str
    header: list[str] | None
    decimal: str | None
    day_first: bool | None
    index_levels: int
    kinds: dict[str, str]  # By the column's place.
    encoder: dict[str, Any] | None
    notes: list[str]
    formats: dict[str, str] = field(default_factory=dict)  # How cells are parsed, by column name.


@dataclass(frozen=True)
class StoredType:
    name: str
    count: int
    width: int
    nonzeros: int | None  # Of the features, if they are sparse.
    table: StoredTable | None


@dataclass(frozen=True)
class StoredSets:
    """Two bipartite sets that only the edges showed."""

    names: list[str]
    bits: str  # One for each node, deflated, in base 64.

    @classmethod
    def of(cls, sets: NodeTypes) -> Self:
        packed = zlib.compress(np.packbits(sets.numbers.astype(bool)).tobytes())
        return cls(list(sets.names), base64.b64encode(packed).decode())

    def of_nodes(self, count: int) -> NodeTypes:
        packed = np.frombuffer(zlib.decompress(base64.b64decode(self.bits)), np.uint8)
        return NodeTypes(tuple(self.names), np.unpackbits(packed)[:count].astype(np.int32))


@dataclass(frozen=True)
class StoredRows:
    """As the fields of `EdgeRows`."""

    key: tuple[str, str, str]
    has_dates: bool
    of_keys: bool


@dataclass(frozen=True)
class Manifest:
    digest: str  # Of the edges, features and ids.
    bounds: list[int]  # The first node of each shard, and then the number of nodes.
    directed: bool
    weighted: bool
    entries: int  # As `Topology` counts them.
    isolated: int
    types: list[StoredType]  # They follow each other.
    sides: StoredSets | None
    relations: list[list[str]]
    relation_sizes: list[int]
    label_column: str | None
    notes: list[str]
    notes_on_edges: list[str]
    sizes: dict[str, int]  # The bytes of every other file,
    checksums: dict[str, int]  # and its CRC-32.
    schema: dict[str, Any] | None = None  # How the graph was read. Format 1 has none.
    rows: list[StoredRows] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        with atomic_write(folder / MANIFEST) as file:
            fields = {_VERSION: FORMAT} | asdict(self)
            fields = json.loads(json.dumps(fields, default=lambda value: value.tolist()))
            file.write(json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / MANIFEST).is_file():
            if (folder / UNFINISHED).exists():
                raise ValueError(f"crgnn prepare has not finished writing {folder}: {REMEDY}")
            raise FileNotFoundError(f"{folder} has shards of a prepared graph, but no {MANIFEST}")
        with reading(path, REMEDY):
            fields = json_object(path.read_bytes())
            if (version := validated(int, fields[_VERSION], _VERSION)) > FORMAT:
                raise Unknown(f"prepared format {version}")
            signed = version != 1 or "checksum" in fields or "schema" in fields
            if signed and fields.pop("checksum") != _checksum(fields):
                raise ValueError("its content does not match its checksum")
            del fields[_VERSION]
            self: Self = validated(cls, fields)
            if self.bounds != sorted({0, *self.bounds[:-1], sum(own.count for own in self.types)}):
                raise ValueError("'bounds' does not fit the numbers of nodes")
            if any(len(key) != 3 for key in self.relations):
                raise ValueError("a relation lacks its name or a type")
        return self


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields).encode())
