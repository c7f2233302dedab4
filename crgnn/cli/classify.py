"""crgnn classify"""

from pathlib import Path
from typing import Annotated

from crgnn.cli.flags import Flags, table_output


def classify(
    flags: Flags, output: Annotated[Path | None, table_output("each node's class")] = None
) -> None:
    """Give every node a class, from labels on a few."""
    import numpy as np

    from crgnn.cli.job import Job
    from crgnn.tasks import classification

    with Job(flags, output) as job:
        known = classification.check_classes(job.graph, job.graph.num_nodes)
        result = classification.classify(job.embed(), job.graph, random_state=flags.run.seed)
        job.say(
            f"accuracy {result.accuracy:.1%} and macro-F1 {result.macro_f1:.1%}, on "
            f"{result.held_out:,} held-out nodes",
            accuracy=result.accuracy,
            macro_f1=result.macro_f1,
            held_out=result.held_out,
        )
        job.write_table(
            {
                "id": job.graph.ids,
                "class": result.predicted,
                "probability": result.probability,
                "given_label": np.ma.array(known.classes[known.numbers], mask=known.numbers < 0),
            }
        )
        job.finish()
