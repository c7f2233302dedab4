"""crgnn classify and crgnn regress"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import Flags, reasons_option, table_output, type_option

_PROBABILITIES = "Add a column with each class's probability."
_AS_CLASSES = "Take the labels as classes, even if they look like measured numbers."
_NEITHER = "Use neither the known labels' neighbourhoods nor the raw columns."
_HORIZON = "How long after its date a label is known."

Type = Annotated[
    str | None, type_option("Predict for the nodes of this type; by default the one with labels.")
]
Reasons = Annotated[bool, reasons_option("Add a column that says what moved each prediction.")]
VectorsOnly = Annotated[bool, typer.Option("--vectors-only", help=_NEITHER)]
Horizon = Annotated[float | None, typer.Option(help=_HORIZON, metavar="DAYS", show_default=False)]


@dataclass
class PredictionFlags:
    node_type: str | None
    reasons: bool
    vectors_only: bool
    horizon: float | None
    probabilities: bool = False
    as_classes: bool = False


def classify(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's class")] = None,
    node_type: Type = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help=_PROBABILITIES)] = False,
    reasons: Reasons = False,
    vectors_only: VectorsOnly = False,
    as_classes: Annotated[bool, typer.Option("--as-classes", help=_AS_CLASSES)] = False,
    horizon: Horizon = None,
) -> None:
    """Give every node a class, from labels on a few."""
    from crgnn.cli.prediction_job import ClassJob

    own = PredictionFlags(node_type, reasons, vectors_only, horizon, probabilities, as_classes)
    with ClassJob(flags, output, own) as job:
        job.predict()


def regress(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's value and interval")] = None,
    node_type: Type = None,
    reasons: Reasons = False,
    vectors_only: VectorsOnly = False,
    horizon: Horizon = None,
) -> None:
    """Give every node a number with a 90% interval, from the numbers of a few."""
    from crgnn.cli.prediction_job import ValueJob

    with ValueJob(flags, output, PredictionFlags(node_type, reasons, vectors_only, horizon)) as job:
        job.predict()
