"""crgnn embed"""

from pathlib import Path
from typing import Annotated

import typer

from crgnn.cli.flags import Flags, type_option

_OUTPUT = "A .csv, .tsv or .parquet table, .npy with an id file, or word2vec text (.txt, .vec)."
_ALIGN_TO = "Train anew, in the space of this earlier file of vectors or model."


def embed(
    flags: Flags,
    output: Annotated[Path, typer.Option("--output", "-o", help=_OUTPUT)],
    node_type: Annotated[str | None, type_option("Write only the nodes of this type.")] = None,
    align_to: Annotated[Path | None, typer.Option(help=_ALIGN_TO, show_default=False)] = None,
) -> None:
    """Write a vector for each node."""
    from crgnn.cli.job import Job
    from crgnn.inference.writing import write_vectors
    from crgnn.io import outputs, vector_records

    if align_to and flags.run.from_model:
        raise ValueError("--align-to trains anew, so it does not go with --from-model")
    earlier = vector_records.files_of_vectors(align_to) if align_to else []
    formats = outputs.EMBEDDING_FORMATS
    with Job(flags, output, formats, shared=True, node_type=node_type, inputs=earlier) as job:
        z, types = job.vectors(align_to), job.graph.node_types
        rows = write_vectors(output, z, job.graph, node_type) if job.writes or job.in_parts else 0
        if not job.writes:
            return
        if job.in_parts:
            job.save_model()  # Only now, since the others would not wait for it.
            job.result["parts"] = z.partition.workers.count
        run = "the saved model" if flags.run.from_model else f"{job.result['epochs']} epochs"
        shape = f"{rows:,} x {z.shape[1]}" + f" in {z.partition.workers.count} parts" * job.in_parts
        job.say(f"wrote {output}: {shape}, {run} in {job.result['seconds']:.1f} s")
        if id_file := vector_records.id_file_of(output):
            keys = "type and id" if types.several else "id"
            job.say(f"wrote {id_file}: the {keys} of each row", ids=str(id_file))
        if record := vector_records.record_file_of(output):
            job.say(f"wrote {record}: what the vectors were made from", record=str(record))
        job.finish()
