"""crgnn schema"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import InputFlags, Tables
from crgnn.cli.inputs import load_options

_OUTPUT = "A .toml file, which every command then takes as its graph. By default it is printed."


def schema(
    flags: InputFlags,
    graph: Tables,
    output: Annotated[Path | None, typer.Option("--output", "-o", help=_OUTPUT)] = None,
) -> None:
    """Show how a graph's files are read, as a schema that you can edit and pass back."""
    from crgnn.ingest.loading import complete_schema, input_files
    from crgnn.ingest.schema_file import as_toml
    from crgnn.io.files import atomic_write, check_outputs, claimed

    source, options = graph if graph[1:] else graph[0], load_options(flags)
    if output and output.suffix.lower() != ".toml":
        raise ValueError(f"a schema is TOML: end {output} in .toml")
    check_outputs([output], input_files(source, options))
    with claimed(output):
        found, notes = complete_schema(source, options)
        print("\n".join(notes), file=sys.stderr)
        text = as_toml(found, output.parent if output else Path())
        if output:
            with atomic_write(output) as file:
                file.write(text.encode())
    print(f"wrote {output}" if output else text.rstrip())
