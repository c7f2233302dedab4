"""crgnn embed"""

from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import Flags, type_option

_OUTPUT = "A .csv, .tsv or .parquet table, .npy with an id file, or word2vec text (.txt, .vec)."


def embed(
    flags: Flags,
    output: Annotated[Path, typer.Option("--output", "-o", help=_OUTPUT)],
    node_type: Annotated[str | None, type_option("Write only the nodes of this type.")] = None,
) -> None:
    """Write a vector for each node."""
    from crgnn.cli.job import Job
    from crgnn.io import outputs

    with Job(flags, output, outputs.EMBEDDING_FORMATS, shared=True, node_type=node_type) as job:
        z: outputs.Rows = job.vectors()
        if not job.writes:
            return
        z, (ids, types) = z if node_type is None else outputs.SomeRows(z, job.nodes), job.keys
        outputs.write_embeddings(output, ids, z, types)
        run = "the saved model" if flags.run.from_model else f"{job.result['epochs']} epochs"
        job.say(
            f"wrote {output}: {z.shape[0]:,} x {z.shape[1]}, {run} in {job.result['seconds']:.1f} s"
        )
        if id_file := outputs.id_file_of(output):
            job.say(
                f"wrote {id_file}: the {'type and ' * bool(types)}id of each row", ids=str(id_file)
            )
        job.finish()
