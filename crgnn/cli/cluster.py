"""crgnn cluster"""

from pathlib import Path
from typing import Annotated, Any

import typer

from crgnn.cli.flags import Flags, reasons_option, table_output, type_option
from crgnn.wording import counted

_K = "Run k-means with this many clusters."
_METHOD = "k-means on the vectors, or small or broad communities; auto chooses without labels."
_RESOLUTION = "Find communities at this resolution: higher gives smaller ones."
_REASONS = "Say what each cluster is: its size, central members and what sets it apart."
_MOST_PRINTED = 20
_SCORES = {"accuracy": "Accuracy", "nmi": "NMI", "macro_f1": "Macro-F1", "ami": "AMI"}


def cluster(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's cluster")] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", min=1, help=_K)] = None,
    method: Annotated[
        str, typer.Option(help=_METHOD, metavar="auto|kmeans|communities|broad")
    ] = "auto",
    resolution: Annotated[float | None, typer.Option(help=_RESOLUTION)] = None,
    node_type: Annotated[str | None, type_option("Group only the nodes of this type.")] = None,
    reasons: Annotated[bool, reasons_option(_REASONS)] = False,
) -> None:
    """Group the nodes, with k-means or as communities."""
    from crgnn.cli.job import Job
    from crgnn.tasks.clustering import node_clusters
    from crgnn.tasks.task_nodes import TaskNodes

    with Job(flags, output, node_type=node_type, plain=True) as job:
        method = node_clusters.check_method(method, k, resolution, len(job.nodes))
        job.check_before_training(TaskNodes.of(job.graph, node_type))
        z, seed = job.embed(), flags.run.seed
        if flags.run.vectors and z.any(axis=1).sum() <= len(job.nodes) < len(z):
            if method in ("communities", "broad"):
                raise ValueError("communities need every type's vectors: embed without --type")
            method = "kmeans"
        how: dict[str, Any] = {"k": k, "method": method, "resolution": resolution}
        result = node_clusters.cluster(
            z, job.graph, **how, type=node_type, random_state=seed, device=flags.run.device
        )
        line, row = counted(result.k, "cluster"), f"k-means, k = {result.k}"
        if result.method != "kmeans":
            broad = "broad " * (result.method == "broad")
            line += f": {broad}communities at resolution {result.resolution:g}"
            row = counted(result.k, "community", "communities")
        elif not k:
            line += ", chosen by silhouette" + ": the most that it tries" * result.at_limit
        job.say(line, **{name: getattr(result, name) for name in (*how, "at_limit")})
        tables = {}
        if result.accuracy is not None:
            found = {key: getattr(result, key) for key in _SCORES}
            scores = {_SCORES[key]: score for key, score in found.items() if score is not None}
            shown = ", ".join(f"{name} {score:.1%}" for name, score in scores.items())
            job.say(f"against the labels: {shown}", **found)
            job.say_caveats(result.caveats)
            tables["Clusters against the labels"] = {row: scores}
        columns = {"cluster": result.clusters}
        if reasons:
            described = result.describe()
            job.say(_in_lines(described), clusters=[own._asdict() for own in described])
            columns |= _by_node(described, result.clusters)
        job.write_by_node(columns)
        job.finish(clusters=result.clusters, tables=tables)


def _in_lines(described: list[Any]) -> str:
    lines = []
    for own in described[:_MOST_PRINTED]:
        lines.append(
            f"cluster {own.cluster}, {counted(own.size, 'node')}: {'; '.join(own.central)}"
        )
        lines += [f"    {trait}" for trait in own.traits]
    if rest := len(described[_MOST_PRINTED:]):
        lines.append(f"and {counted(rest, 'smaller cluster')}, which -o and --json describe too")
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _by_node(described: list[Any], clusters: Any) -> dict[str, Any]:
    import numpy as np

    rows = np.searchsorted([own.cluster for own in described], clusters)
    return {
        "size": np.array([own.size for own in described])[rows],
        "central": np.array(["; ".join(own.central) for own in described], object)[rows],
        "reasons": np.array([own.reasons for own in described], object)[rows],
    }
