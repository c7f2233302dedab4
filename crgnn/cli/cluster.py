"""crgnn cluster"""

from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import Flags, table_output, type_option

_K = "The number of clusters; by default the one with the best silhouette."


def cluster(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's cluster")] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", min=1, help=_K)] = None,
    node_type: Annotated[str | None, type_option("Group only the nodes of this type.")] = None,
) -> None:
    """Group the nodes with k-means."""
    from crgnn.cli.job import Job
    from crgnn.tasks import clustering

    with Job(flags, output, node_type=node_type) as job:
        clustering.check_k(k, len(job.nodes))
        result = clustering.cluster(
            job.embed(), job.graph, k=k, type=node_type, random_state=flags.run.seed
        )
        job.say(f"{result.k} clusters" + ("" if k else ", chosen by silhouette"), k=result.k)
        tables = {}
        if result.accuracy is not None:
            scores = {"Accuracy": result.accuracy, "NMI": result.nmi, "Macro-F1": result.macro_f1}
            job.say(
                "against the labels: "
                + ", ".join(f"{n} {score:.1%}" for n, score in scores.items()),
                accuracy=result.accuracy,
                nmi=result.nmi,
                macro_f1=result.macro_f1,
            )
            tables["Clusters against the labels"] = {f"k-means, k = {result.k}": scores}
        job.write_by_node({"cluster": result.clusters})
        job.finish(clusters=result.clusters, tables=tables)
