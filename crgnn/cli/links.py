"""crgnn links"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from crgnn.cli.flags import Flags, table_output
from crgnn.wording import option

_K = "Partners for each node, and the k of the scores."
_EVALUATE = "Hide some edges, train without them, and see how many are found."
_METHOD = "Rank by a learned scorer (the default), or take the closest vectors (with --vectors)."
_WHAT = "What to suggest in a typed graph: for this type, or of this relation."
_RELATION = typer.Option("--type", "--relation", help=_WHAT, metavar="NAME|FROM,TO")
_REASONS = "Add a column with the most direct evidence for each suggestion."
_REPEATS = "Offer earlier partners too, as for reorders and contacts."
_SAVE = "Store what crgnn.tasks.Recommender needs to answer requests for lists."
_NEW_SHARE = "The most of the places that go to items with features and no edges; 0.05 by default."
_TEST_EDGES = "Evaluate on these edges, in the graph's format."
_TEST_SHARE = "The share of the edges to hide, 0.1 by default; with --time-column the latest."
_Method = Literal["ranker", "cosine"]


def links(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's partners")] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help=_K)] = 10,
    method: Annotated[_Method | None, typer.Option(help=_METHOD, case_sensitive=False)] = None,
    relation: Annotated[str | None, _RELATION] = None,
    repeats: Annotated[bool, typer.Option("--repeats", help=_REPEATS)] = False,
    new_share: Annotated[float | None, typer.Option(min=0, max=1, help=_NEW_SHARE)] = None,
    reasons: Annotated[bool, typer.Option("--reasons", help=_REASONS)] = False,
    save_recommender: Annotated[Path | None, typer.Option(help=_SAVE, metavar="FOLDER")] = None,
    evaluate: Annotated[bool, typer.Option(help=_EVALUATE)] = True,
    test_edges: Annotated[Path | None, typer.Option(help=_TEST_EDGES)] = None,
    test_share: Annotated[float | None, typer.Option(help=_TEST_SHARE)] = None,
) -> None:
    """Suggest new edges, and measure how well hidden ones are found."""
    from crgnn.cli.job import Job
    from crgnn.cli.link_job import LinkJob
    from crgnn.io.files import claimed_in_a_folder
    from crgnn.tables.file_sets import files_of
    from crgnn.tasks.linking.recommender import file_in

    run = flags.run
    if test_edges and test_share is not None:
        raise ValueError("--test-share has no effect with --test-edges")
    if not evaluate and (test_edges or test_share is not None):
        raise ValueError("--no-evaluate contradicts --test-edges and --test-share")
    if reasons and not output:
        raise ValueError("--reasons needs --output")
    if run.vectors and method == "ranker":
        raise ValueError(
            "the ranker learns from edges that its vectors have not seen, so "
            " --vectors needs --method cosine"
        )
    method = method or ("cosine" if run.vectors else "ranker")
    ranked = {"repeats": repeats, "new_share": new_share is not None}
    ranked["save_recommender"] = bool(save_recommender)
    if method == "cosine" and (flag := next((name for name in ranked if ranked[name]), None)):
        raise ValueError(f"{option(flag)} needs the ranker, and does not go with the cosine")
    unfair = (run.from_model or run.vectors) and not test_edges
    if not (output or run.save_model or save_recommender) and (unfair or not evaluate):
        raise ValueError("with no evaluation there is nothing to do: pass --output")
    inputs = [test_edges, *files_of(test_edges)] if test_edges else []
    served = save_recommender and file_in(save_recommender)
    with (
        claimed_in_a_folder(served) if served else nullcontext(),
        Job(
            flags, output, saves_later=True, inputs=inputs, more_outputs=[served], plain=True
        ) as job,
    ):
        task, tables = LinkJob(job, flags, method, relation, k, repeats, new_share), {}
        if evaluate and unfair:
            saved = "vectors" if run.vectors else "model"
            job.say(f"no evaluation: the saved {saved} may have seen any edge", evaluation=None)
        elif evaluate:
            tables = task.evaluate(0.1 if test_share is None else test_share, test_edges)
        if run.save_model or run.report:
            task.save_model()
        if save_recommender:
            task.save_recommender(save_recommender)
        if output:
            task.write(reasons)
        job.finish(tables=tables)
