"""crgnn reproduce"""

import json
from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import AsJson

_EXPERIMENTS = (
    "Any of table2, table3, table4, table5, table6, curriculum, default, ablation, figures and "
    "theorem; by default all."
)
_GRAPHS = "Only these; the large ones run only if named."
_METHODS = "Only these methods."
_DEVICE = "For crgnn's models: auto, cpu, cuda or cuda:N."
_RUNS = "Seeds for each cell; by default the paper's number. Earlier runs are shown too."
_OUTPUT = "A folder for the figures, and for the finished runs, which are not repeated."


def reproduce(
    experiments: Annotated[list[str] | None, typer.Argument(help=_EXPERIMENTS)] = None,
    graphs: Annotated[list[str] | None, typer.Option(help=_GRAPHS, metavar="A,B")] = None,
    methods: Annotated[list[str] | None, typer.Option(help=_METHODS, metavar="A,B")] = None,
    runs: Annotated[int | None, typer.Option(min=1, max=1000, help=_RUNS)] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help=_OUTPUT)] = Path("reproduction"),
    device: Annotated[str, typer.Option(help=_DEVICE)] = "auto",
    as_json: AsJson = False,
) -> None:
    """Run the paper's experiments, and print the results beside the paper's."""
    from crgnn.paper.experiments import reproduce
    from crgnn.paper.summary import LEGEND

    results = reproduce(experiments or [], graphs or [], methods or [], output, runs, device)
    texts = [f"{result['title']}\n\n{result.pop('text')}" for result in results]
    texts += [LEGEND] * any("cells" in result for result in results)
    print(json.dumps({"results": results}) if as_json else "\n\n".join(texts))
