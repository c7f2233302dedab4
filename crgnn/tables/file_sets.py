"""The files that a path, a folder, a pattern or a list of them stands for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from crgnn.tables.databases.urls import without_password

# Their data files include rows that were deleted, or never committed.
_NOT_PLAIN = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
    "_temporary/*": "an export that has not finished",
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def names_files(source: Any) -> bool:
    """Whether it is a path, or a list of paths."""
    several = isinstance(source, list | tuple) and len(source) > 0
    return is_path(source) or (several and all(map(is_path, source)))


def name_of(source: Any) -> str:
    paths = [source] if is_path(source) else source
    return ", ".join(map(str, paths)) if len(paths) <= 3 else f"{paths[0]}, ... {paths[-1]}"


def files_of(source: Any) -> list[Path]:
    """Each file once. A path that names none is returned, for its reader to refuse."""
    paths = [source] if is_path(source) else source
    found = (file for path in paths for file in _expand(Path(path).expanduser()))
    return list({file.resolve(): file for file in found}.values())


def _expand(path: Path) -> list[Path]:
    if (address := without_password(str(path))).secrets and not path.exists():
        _refuse(f"there is no file {address.public}: a database is given alone, by its URL")
    if path.is_dir():
        return _files_in(path) or _refuse(f"the folder {path} holds no files")
    if path.exists() or not glob.has_magic(str(path)):
        return [path]
    found = map(Path, glob.glob(str(path), recursive=True))
    matches = _in_order(m for m in found if not any(map(_is_hidden, {*m.parts} - {*path.parts})))
    files = [file for m in matches for file in (_files_in(m) if m.is_dir() else [m])]
    return files or _refuse(f"no file matches {path}")


def _refuse(message: str) -> list[Path]:
    raise FileNotFoundError(message)


def _files_in(folder: Path) -> list[Path]:
    for pattern, what in _NOT_PLAIN.items():
        if any(folder.glob(pattern)):
            raise ValueError(f"{folder} is {what}: export its rows as plain Parquet or CSV first")
    entries = _in_order(entry for entry in folder.iterdir() if not _is_hidden(entry.name))
    return [file for e in entries for file in (_files_in(e) if e.is_dir() else [e])]


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """With part-2 before part-10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _is_hidden(name: str) -> bool:
    """As _SUCCESS, checksums and manifests are, but not the partition _day=1."""
    endings = (".crc", ".metadata", "manifest", "_$folder$")
    return (
        name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(endings)
    )


def are_named_alike(a: Path, b: Path) -> bool:
    """Whether they differ only in their numbers, hashes and partitions, as an export's parts do."""
    shapes = (re.sub(r"=[^/\\]*|[0-9a-f-]*\d[0-9a-f-]*", "0", str(path)) for path in (a, b))
    return len(set(shapes)) == 1


def partitions_of(path: Path) -> dict[str, str]:
    """The columns that Hive's layout keeps in the names of folders, such as country=FR."""
    found = {}
    for folder in path.parents:
        name, equals, value = folder.name.partition("=")
        if not equals:
            break
        found[unquote(name)] = "" if value == _NULL_PARTITION else unquote(value)
    return dict(reversed(found.items()))
