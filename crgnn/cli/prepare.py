"""crgnn prepare"""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import AsJson, InputFlags, Tables
from crgnn.cli.inputs import load_options

_MEMORY = "The most to use, such as 2GB. By default half of what is free."
_SHARDS = "How many parts to cut the graph into. Each worker needs at least one."


def prepare(
    flags: InputFlags,
    graph: Tables,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    memory: Annotated[str | None, typer.Option(help=_MEMORY, metavar="SIZE")] = None,
    shards: Annotated[int, typer.Option(help=_SHARDS)] = 16,
    as_json: AsJson = False,
) -> None:
    """Turn tables of any size into a folder that every command takes as its graph."""
    import crgnn
    from crgnn.io.prepared.manifest import Manifest
    from crgnn.wording import counted

    start = time.perf_counter()
    options = load_options(flags)
    source = graph if graph[1:] else graph[0]
    prepared = crgnn.prepare(source, output, memory=memory, shards=shards, **options)
    print(prepared.summary, file=sys.stderr)
    manifest, seconds = Manifest.read(output.expanduser()), time.perf_counter() - start
    size, shards = sum(manifest.sizes.values()), len(manifest.bounds) - 1
    result: dict[str, object] = {"graph": source, "output": str(output), "shards": shards}
    result |= {name: getattr(prepared, f"num_{name}") for name in ("nodes", "edges", "features")}
    result |= {"bytes": size, "seconds": seconds, "summary": prepared.summary.splitlines()}
    line = f"wrote {output}: {counted(shards, 'shard')}, {size / 1e9:,.2f} GB in {seconds:.1f} s"
    print(json.dumps(result) if as_json else line)
