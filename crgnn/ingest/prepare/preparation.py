"""crgnn.prepare"""

import json
import logging
import os
import shutil
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from crgnn.graph import Graph
from crgnn.ingest.builder import build
from crgnn.ingest.contents import Contents
from crgnn.ingest.keywords import Options, refuse_all
from crgnn.ingest.loading import given_options, input_files, ready_graph, with_model_apart
from crgnn.ingest.prepare.disk_storage import DiskStorage
from crgnn.ingest.prepare.folder_writer import contents_of, write_files
from crgnn.ingest.prepare.workspace import Workspace, bytes_in, import_duckdb
from crgnn.ingest.schema_inference import infer
from crgnn.io.files import check_apart, claimed_in_a_folder
from crgnn.io.prepared.manifest import MANIFEST, UNFINISHED, is_part_of_a_graph
from crgnn.io.prepared.opening import open_prepared
from crgnn.runtime.disks import NO_ROOM, writing
from crgnn.runtime.progress import repeating
from crgnn.runtime.run import Run
from crgnn.wording import listed, option

MOST_SHARDS = 4096
_SECONDS_BETWEEN_RELEASES = 0.1
_RECORD = "crgnn-working-files.json"

_log = logging.getLogger(__name__)


def prepare(
    source: Any,
    folder: str | os.PathLike[str],
    /,
    nodes: Any = None,
    *,
    memory: str | int | None = None,
    shards: int = 16,
    **options: Any,
) -> Graph:
    """Turns tables of any size into a folder that is embedded without loading it.

    `crgnn.load(folder)` then gives the nodes, edges and features that `crgnn.load(source, ...)`
    would. A prepared graph that is in the folder is replaced once the new one is whole. It needs
    `crgnn[prepare]`.

    Args:
        source: a `Graph`, or anything that `crgnn.load` takes. Edge and node tables are read in
            chunks, and any other source is loaded whole first.
        folder: a new or empty folder, or one that this function wrote.
        nodes: the node table, as in `crgnn.load`.
        memory: the most to use, as bytes or as in "2GB". By default half of what is free.
        shards: how many parts to cut the graph into. Each worker needs at least one.
        **options: the other arguments of `crgnn.load`.

    Returns:
        The graph in the folder.

    Raises:
        ValueError: as `crgnn.load` does, or if the folder holds other files.
        OSError: if the disk has too little room.
    """
    folder, given = Path(folder).expanduser(), given_options(nodes=nodes, **options)
    most = None if memory is None else bytes_in(memory)
    if not isinstance(shards, Integral) or not 1 <= shards <= MOST_SHARDS:
        raise ValueError(f"{option('shards', shards)}: give a number from 1 to {MOST_SHARDS:,}")
    import_duckdb()
    check_apart(folder, input_files(source, given))
    if folder.is_file():
        raise ValueError(f"cannot write {folder}: it is a file, and a prepared graph is a folder")
    with claimed_in_a_folder(folder / MANIFEST):
        old, unfinished = _replaceable(folder), folder.absolute() / UNFINISHED
        shutil.rmtree(unfinished, ignore_errors=True)  # A killed run's.
        try:
            _prepare(source, given, Workspace(unfinished, most), int(shards), old)
        except OSError as error:
            if error.errno not in NO_ROOM or "cannot write" in str(error):
                raise
            with writing(folder):
                raise
        except MemoryError as error:
            advice = f"raise {option('memory')}"
            raise MemoryError(
                f"{error}; {advice}" if option("memory") not in str(error) else error
            ) from None
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    return open_prepared(folder)


def _replaceable(folder: Path) -> list[str]:
    """All that the folder holds, which a manifest or a killed run's record must show to be ours."""
    ours = {*_listed_in(folder / MANIFEST), *_listed_in(record := folder / UNFINISHED / _RECORD)}
    ours |= {name.partition("/")[0] for name in ours}
    if record.is_file() or (record.parent.is_dir() and not any(record.parent.iterdir())):
        ours.add(UNFINISHED)
    held = [*folder.glob("[!.]*"), *folder.glob("shard-*/*")]
    names = [path.relative_to(folder).as_posix() for path in held if path.name != ".DS_Store"]
    if others := {*names} - ours:
        raise ValueError(
            f"cannot write {folder}: it holds {listed(sorted(others))}; name a new folder"
        )
    return [name for name in names if name != UNFINISHED]


def _listed_in(path: Path) -> list[str]:
    """It reads no more of a manifest than this, so that a damaged graph can be replaced."""
    try:
        names = [MANIFEST, *json.loads(path.read_bytes())["sizes"].keys()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    return [name for name in names if name and is_part_of_a_graph(Path(name))]


def _record(names: Iterable[str], workspace: Workspace) -> None:
    """It marks the working folder as ours, and outlasts the manifest while files are moved."""
    with writing(workspace.folder.parent):
        workspace.folder.mkdir(exist_ok=True)
        (workspace.folder / _RECORD).write_text(json.dumps({"sizes": dict.fromkeys(names)}))


def _prepare(
    source: Any, options: Options, workspace: Workspace, shards: int, old: list[str]
) -> None:
    made, folder = workspace.folder / "graph", workspace.folder.parent
    _record(old, workspace)
    with writing(folder):
        made.mkdir(parents=True)
    storage = DiskStorage(workspace)
    with repeating(storage.release, _SECONDS_BETWEEN_RELEASES):
        contents = _contents(source, options, storage, workspace.run)
        manifest = write_files(contents, made, shards, workspace)
    manifest.write(made)
    _record([*_replaceable(folder), *manifest.sizes], workspace)  # A file may have come since.
    _put_in_place(made, folder, workspace)


def _put_in_place(made: Path, folder: Path, workspace: Workspace) -> None:
    """Without a manifest the folder is no graph, so that goes first and comes last."""
    old = [p for p in folder.iterdir() if p.name != UNFINISHED and is_part_of_a_graph(Path(p.name))]
    moves = [(p, workspace.new_file(p.name)) for p in sorted(old, key=lambda p: p.name != MANIFEST)]
    moves += [
        (p, folder / p.name) for p in sorted(made.iterdir(), key=lambda p: p.name == MANIFEST)
    ]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists():
                target.rename(source)
        raise


def _contents(source: Any, options: Options, storage: DiskStorage, run: Run) -> Contents:
    if isinstance(source, Graph):
        refuse_all(options, "does not go with a Graph")
        return contents_of(source)
    options, model = with_model_apart(options)
    ready = ready_graph(source, options)
    sources = None if ready else infer(source, options, storage, model, run)
    for nodes in sources.nodes.values() if sources else ():
        nodes.fitted = None  # A folder keeps the cells, which any model encodes in its own way.
    if not sources or sources.whole:
        _log.warning("only tables are read in chunks, so this graph is loaded whole")
    return build(sources) if sources else contents_of(ready.open(run))  # type: ignore[union-attr]
