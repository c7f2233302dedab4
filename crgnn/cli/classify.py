"""crgnn classify"""

from pathlib import Path
from typing import Annotated

from crgnn.cli.flags import Flags, table_output, type_option

_TYPE = "Classify the nodes of this type; by default the one that has the labels."


def classify(
    flags: Flags,
    output: Annotated[Path | None, table_output("each node's class")] = None,
    node_type: Annotated[str | None, type_option(_TYPE)] = None,
) -> None:
    """Give every node a class, from labels on a few."""
    import numpy as np

    from crgnn.cli.job import Job
    from crgnn.tasks import classification
    from crgnn.tasks.labels import labelled_type, of_type

    with Job(flags, output, node_type=node_type) as job:
        job.node_type = node_type or labelled_type(job.graph)
        part = of_type(job.graph, job.node_type)
        known = classification.check_classes(part, part.num_nodes)
        result = classification.classify(
            job.embed(), job.graph, type=job.node_type, random_state=flags.run.seed
        )
        job.say(
            f"accuracy {result.accuracy:.1%} and macro-F1 {result.macro_f1:.1%}, on "
            f"{result.held_out:,} held-out nodes",
            accuracy=result.accuracy,
            macro_f1=result.macro_f1,
            held_out=result.held_out,
        )
        job.write_by_node(
            {
                "class": result.predicted,
                "probability": result.probability,
                "given_label": np.ma.array(known.classes[known.numbers], mask=known.numbers < 0),
            }
        )
        job.finish()
