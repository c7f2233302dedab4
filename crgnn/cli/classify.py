"""crgnn classify"""

from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import Flags, table_output, type_option

_TYPE = "Classify the nodes of this type; by default the one that has the labels."
_PROBABILITIES = "Add a column with each class's probability."
_VECTORS_ONLY = "Use neither the known labels' neighbourhoods nor the raw columns."


def classify(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's class")] = None,
    node_type: Annotated[str | None, type_option(_TYPE)] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help=_PROBABILITIES)] = False,
    vectors_only: Annotated[bool, typer.Option("--vectors-only", help=_VECTORS_ONLY)] = False,
) -> None:
    """Give every node a class, from labels on a few."""
    from crgnn.cli import class_job
    from crgnn.cli.job import Job

    if probabilities and not output:
        raise ValueError("--probabilities needs --output")
    with Job(flags, output, saves_later=True, node_type=node_type, guesses_label=True) as job:
        class_job.run(job, probabilities, vectors_only)
