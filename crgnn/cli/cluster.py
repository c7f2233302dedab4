"""crgnn cluster"""

from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import Flags, table_output, type_option
from crgnn.wording import counted

_K = "Run k-means with this many clusters."
_METHOD = "k-means on the vectors, or communities of the edges; auto chooses without labels."
_RESOLUTION = "Find communities at this resolution: higher gives smaller ones."


def cluster(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's cluster")] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", min=1, help=_K)] = None,
    method: Annotated[str, typer.Option(help=_METHOD, metavar="auto|kmeans|communities")] = "auto",
    resolution: Annotated[float | None, typer.Option(help=_RESOLUTION)] = None,
    node_type: Annotated[str | None, type_option("Group only the nodes of this type.")] = None,
) -> None:
    """Group the nodes, with k-means or as communities."""
    from crgnn.cli.job import Job
    from crgnn.tasks import clustering

    with Job(flags, output, node_type=node_type) as job:
        method = clustering.check_method(method, k, resolution, len(job.nodes))
        result = clustering.cluster(
            job.embed(),
            job.graph,
            k=k,
            method=method,
            resolution=resolution,
            type=node_type,
            random_state=flags.run.seed,
        )
        line, row = counted(result.k, "cluster"), f"k-means, k = {result.k}"
        if result.method == "communities":
            line += f": communities at resolution {result.resolution:g}"
            row = counted(result.k, "community", "communities")
        elif not k:
            line += ", chosen by silhouette" + ": the most that it tries" * result.at_limit
        how = {name: getattr(result, name) for name in ("k", "method", "resolution", "at_limit")}
        job.say(line, **how)
        tables = {}
        if result.accuracy is not None:
            scores = {"Accuracy": result.accuracy, "NMI": result.nmi, "Macro-F1": result.macro_f1}
            scores |= {} if result.ami is None else {"AMI": result.ami}
            job.say(
                "against the labels: "
                + ", ".join(f"{n} {score:.1%}" for n, score in scores.items()),
                accuracy=result.accuracy,
                nmi=result.nmi,
                macro_f1=result.macro_f1,
                ami=result.ami,
            )
            tables["Clusters against the labels"] = {row: scores}
        job.write_by_node({"cluster": result.clusters})
        job.finish(clusters=result.clusters, tables=tables)
