"""crgnn links"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crgnn.cli.flags import Flags, table_output

if TYPE_CHECKING:
    from crgnn.cli.job import Job

_K = "Partners for each node, and the k of Hits@k."
_EVALUATE = "Train once more, without a tenth of the edges, and score those."


def links(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's partners")] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help=_K)] = 10,
    evaluate: Annotated[bool, typer.Option(help=_EVALUATE)] = True,
) -> None:
    """Suggest new edges, and measure how well held-out ones are found."""
    from crgnn.cli.job import Job
    from crgnn.tasks import partners

    run = flags.run
    if not output and (run.from_model or not evaluate):
        raise ValueError("with no evaluation there is nothing to do: pass --output")
    with Job(flags, output) as job:
        tables = {}
        if output:
            partners.check_links(k, job.graph.num_nodes)
        if evaluate and run.from_model:
            job.say("no evaluation: the saved model may have seen any edge", evaluation=None)
        elif evaluate:
            tables = _evaluate(job, k)
        if output or run.save_model or run.report:
            z, ids = job.embed(), job.graph.ids
        if output:
            nodes, others, ranks, scores = partners.links(z, job.graph, k=k)
            job.write_table(
                {"id": ids[nodes], "partner": ids[others], "rank": ranks, "score": scores}
            )
        job.finish(tables=tables)


def _evaluate(job: "Job", k: int) -> dict[str, dict[str, dict[str, float]]]:
    from crgnn.tasks import evaluate_links
    from crgnn.tasks.edge_split import CannotSplit

    print("training without a tenth of the edges, to evaluate", file=sys.stderr)
    try:
        with job.embedding():
            result = evaluate_links(job.graph, job.embedder, k=k, random_state=job.flags.seed)
    except CannotSplit as error:
        raise ValueError(f"{error}; --no-evaluate skips the evaluation") from None
    heading = f"{result.held_out:,} held-out edges against as many other pairs"
    scores = {name: getattr(result, name)._asdict() for name in ("embeddings", "adamic_adar")}
    job.say(f"{heading}:", evaluation=result._asdict() | scores)
    rows = {
        name: dict(zip(("AUC", "AP", f"Hits@{result.k}"), values, strict=True))
        for name, values in (("crgnn", result.embeddings), ("Adamic-Adar", result.adamic_adar))
    }
    for name, row in rows.items():
        job.say(f"  {name:<12} " + "  ".join(f"{n} {score:6.1%}" for n, score in row.items()))
    return {heading: rows}
