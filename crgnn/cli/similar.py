"""crgnn similar. It reads no graph, and imports neither torch nor scikit-learn."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crgnn.cli.flags import AsJson, table_output, type_option
from crgnn.cli.startup import import_arrow_without_pandas
from crgnn.wording import counted

if TYPE_CHECKING:
    import numpy as np

    from crgnn.io.vector_files import VectorFile

_IDS = "The nodes to ask about. Write film:7 if several types have the id 7."
_NODES = "A node table with the names to show; with types, one for each type that has names."
_NAME = "Its column of names; by default one called name or title."


def similar(
    vectors: Annotated[Path, typer.Argument(help="A file that embed wrote.")],
    ids: Annotated[list[str], typer.Argument(help=_IDS)],
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="Partners for each id.")] = 10,
    output: Annotated[Path | None, table_output("the partners")] = None,
    node_type: Annotated[str | None, type_option("List only partners of this type.")] = None,
    nodes: Annotated[list[str] | None, typer.Option(help=_NODES, metavar="[TYPE=]PATH")] = None,
    name_column: Annotated[str | None, typer.Option(help=_NAME, metavar="COLUMN")] = None,
    id_column: Annotated[
        str | None, typer.Option(help="Its ids; by default the first column.", metavar="COLUMN")
    ] = None,
    nodes_header: Annotated[bool | None, typer.Option(help="Whether it has a header.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the nodes whose saved vectors are nearest to those of some ids."""
    import_arrow_without_pandas()
    import numpy as np

    from crgnn.io import files, outputs, vector_files, vector_search

    tables = [_type_and_path(table) for table in nodes or ()]
    if not tables and (name_column, id_column, nodes_header) != (None, None, None):
        raise ValueError("--name-column, --id-column and --nodes-header need a table: pass --nodes")
    if output:
        outputs.check_format(output, outputs.TABLE_FORMATS)
        files.check_outputs([output], inputs=[vectors, *(path for _, path in tables)])
    file = vector_files.read_vectors(vectors, typed=bool(node_type or any(t for t, _ in tables)))
    among = None if node_type is None else vector_search.rows_of_type(file, node_type)
    rows = vector_search.find_rows(file, list(dict.fromkeys(ids)), node_type)
    found = vector_search.nearest(file.values, rows, k, among)

    columns: dict[str, list[Any]] = {}
    for key, prefix, own in (("id", "", found.rows), ("partner", "partner_", found.partners)):
        if file.types is not None:
            columns[f"{prefix}type"] = [file.types[row].as_py() for row in own.tolist()]
        columns[key] = [file.ids[row].as_py() for row in own.tolist()]
    columns |= {"rank": found.ranks.tolist(), "score": found.scores.astype(float).round(6).tolist()}
    if tables:
        names = _names(file, tables, node_type, id_column, name_column, nodes_header)
        columns["name"] = names[found.rows].tolist()
        columns["partner_name"] = names[found.partners].tolist()

    if output:
        kinds: dict[str, Any] = {"rank": int, "score": float}
        arrays = {name: np.array(own, kinds.get(name, object)) for name, own in columns.items()}
        with files.claimed(output):
            outputs.write_table(output, arrays)
    if as_json:
        records = zip(*columns.values(), strict=True)
        pairs = [dict(zip(columns, record, strict=True)) for record in records]
        print(json.dumps({"output": output and str(output), "similar": pairs}))
    elif output:
        print(f"wrote {output}: {counted(len(found.rows), 'row')} of {', '.join(columns)}")
    else:
        print(_aligned(columns))


def _type_and_path(table: str) -> tuple[str | None, Path]:
    name, equals, path = table.partition("=")
    return (name, Path(path)) if equals and not Path(table).exists() else (None, Path(table))


def _names(
    file: VectorFile, tables: list[tuple[str | None, Path]], node_type: str | None, *reading: Any
) -> np.ndarray:
    """Of every row, and empty where no table has one."""
    import numpy as np

    from crgnn.ingest.node_names import read_names
    from crgnn.io.vector_search import rows_of_type

    names = np.full(len(file.ids), "", object)
    for type_name, path in tables:
        if type_name := type_name or node_type:
            rows = rows_of_type(file, type_name)
        elif file.types is not None and len(file.types.unique()) > 1:
            raise ValueError(f"say which type's names {path} has: --nodes TYPE={path}")
        else:
            rows = np.arange(len(names))
        own = read_names(path, file.ids.take(rows), *reading)
        names[rows] = own.fill_null("").to_numpy(zero_copy_only=False)
    return names


def _aligned(columns: dict[str, list[Any]]) -> str:
    """With no control codes for a terminal to obey."""
    padded = []
    for name, values in columns.items():
        cells = [name, *(f"{value:.4f}" if name == "score" else str(value) for value in values)]
        cells = ["".join(c if c.isprintable() else " " for c in cell) for cell in cells]
        width = max(map(len, cells))
        pad = str.rjust if name in ("rank", "score") else str.ljust
        padded.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
