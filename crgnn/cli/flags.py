"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from crgnn.cli.startup import import_the_library

_COLUMNS = "Columns: each by name, or by position from 1"
_TABLES = "Edge tables, a folder or pattern of them, a .toml schema, or any other graph of embed's."

Tables = Annotated[list[str], typer.Argument(help=_TABLES)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _in_panel(panel: str, **defaults: Any) -> Callable[..., Any]:
    def option(description: str, *names: str, **more: Any) -> Any:
        return typer.Option(*names, help=description, rich_help_panel=panel, **defaults | more)

    return option


_input = _in_panel("Input", show_default=False)
_table = _in_panel("Input", show_default=False, metavar="[TYPE=]PATH")
_column = _in_panel(_COLUMNS, show_default=False, metavar="COLUMN")
_columns = _in_panel(_COLUMNS, show_default=False, metavar="A,B")
_training = _in_panel("Training: the preset fills in the rest", show_default=False)
_run = _in_panel("Options")


@dataclass
class InputFlags:
    """As `crgnn.load`'s keywords."""

    nodes: Annotated[list[str] | None, _table("A table of ids and their features.")] = None
    features: Annotated[list[str] | None, _table("A .npy, .npz, .mat or .mtx matrix.")] = None
    labels: Annotated[list[str] | None, _table("A table of ids and labels for some nodes.")] = None
    directed: Annotated[bool | None, _input("Keep the directions of the edges.")] = None
    format: Annotated[
        str | None, _input("Of the graph, if its suffix does not say.", metavar="adjlist|sif|...")
    ] = None
    types: Annotated[
        list[str] | None,
        _input("Of an edge's endpoints; one name keeps them one.", metavar="user,film"),
    ] = None
    weights: Annotated[bool | None, _input("Use the edges' weights, if they have any.")] = None
    unknown_nodes: Annotated[
        str | None, _input("Drop or add nodes that --nodes lacks.", metavar="error|drop|add")
    ] = None
    repeated: Annotated[
        str | None, _input("Add up an edge's rows, or take the largest weight.", metavar="sum|max")
    ] = None
    odd_ids: Annotated[
        str | None, _input("Ids such as NULL, 100.0 or 1.23E+18.", metavar="error|drop|keep")
    ] = None
    all_edges: Annotated[bool | None, _input("Rows whose label is 0 are edges too.")] = None
    as_of: Annotated[str | None, _input("Leave out the rows after this.", metavar="DATE")] = None
    ratings: Annotated[bool | None, _input("Take a low rating for a dislike.")] = None
    rating_threshold: Annotated[float | None, _input("The lowest rating that is a like.")] = None
    edge_columns: Annotated[bool | None, _input("Summarise each node's rows.")] = None
    missing_labels: Annotated[
        list[str] | None, _input("Values that stand for no label.", metavar="unknown,-1")
    ] = None
    label_separator: Annotated[str | None, _input("Between a cell's labels: , ; | or none.")] = None
    header: Annotated[bool | None, _input("Whether the edge table has a header.")] = None
    nodes_header: Annotated[bool | None, _input("The same for --nodes.")] = None
    labels_header: Annotated[bool | None, _input("The same for --labels.")] = None
    separator: Annotated[str | None, _input("Of the cells: , ; | :: tab or space.")] = None
    decimal: Annotated[str | None, _input("The decimal mark.", metavar=".|,")] = None
    day_first: Annotated[bool | None, _input("Whether 01/02/2024 is in February.")] = None
    source_column: Annotated[str | None, _column("Of the edge table.")] = None
    target_column: Annotated[str | None, _column("By default the two that share ids.")] = None
    weight_column: Annotated[str | None, _column("By default one named weight.")] = None
    relation_column: Annotated[str | None, _column("With the kind of each edge.")] = None
    time_column: Annotated[str | None, _column("With the time of each edge.")] = None
    rating_column: Annotated[str | None, _column("By default one named rating.")] = None
    ignore_edge_columns: Annotated[list[str] | None, _columns("Of the edge table.")] = None
    keep_edge_columns: Annotated[list[str] | None, _columns("Even if like labels.")] = None
    is_edge_column: Annotated[str | None, _column("With 0 for a pair without an edge.")] = None
    id_column: Annotated[str | None, _column("Of the node table; by default the first.")] = None
    label_column: Annotated[str | None, _column("For classify, by default one named label.")] = None
    label_time_column: Annotated[str | None, _column("With the date of each label.")] = None
    feature_columns: Annotated[list[str] | None, _columns("Use only these as features.")] = None
    ignore_columns: Annotated[list[str] | None, _columns("Use all but these.")] = None
    categorical_columns: Annotated[list[str] | None, _columns("Read these as categories.")] = None
    text_columns: Annotated[list[str] | None, _columns("Read these as free text.")] = None
    list_columns: Annotated[list[str] | None, _columns("Read these as lists, like a|b.")] = None


@dataclass
class TrainingFlags:
    """As `Embedder`'s arguments."""

    model: Annotated[
        str | None, _training("auto (the default), or a GCN trained by ml, lc or co.")
    ] = None
    balance: Annotated[
        float | None, _training("Above 1, the edges count for more beside the columns.")
    ] = None
    preset: Annotated[str | None, _training("default or paper.")] = None
    dim: Annotated[int | None, _training("Width of the embeddings.")] = None
    layers: Annotated[int | None, _training("Depth of the GCN.")] = None
    epochs: Annotated[int | None, _training("Exactly this many, unless --patience.")] = None
    lr: Annotated[float | None, _training("Learning rate.")] = None
    reg_weight: Annotated[float | None, _training("Weight of Contrast-Reg; 0 is off.")] = None
    patience: Annotated[int | None, _training("Epochs to wait for a lower loss.")] = None
    batch_size: Annotated[
        int | None, _training("Hidden edges a step, or a GCN's seeds, where 0 is the whole graph.")
    ] = None
    fanouts: Annotated[
        str | None, _training("Neighbours to draw at each layer, or all.", metavar="10,10,15")
    ] = None
    steps_per_epoch: Annotated[int | None, _training("The most mini-batches an epoch.")] = None
    dtype: Annotated[str | None, _training("Of training: float32 or bfloat16.")] = None
    text_model: Annotated[
        str | None,
        _training("A sentence-transformers model for text, not TF-IDF.", metavar="NAME|FOLDER"),
    ] = None
    checkpoint: Annotated[Path | None, _run("Save training in this folder, and resume it.")] = None


@dataclass
class RunFlags:
    graph: Annotated[
        list[str],
        typer.Argument(
            help="Edge tables (CSV, TSV, text, Parquet or JSON), adjacency lists, or a folder or "
            "pattern of them; a SQLite or DuckDB file, or a postgresql:// URL; "
            "a .graphml, .gml, .gexf, .npy, .npz, .mat or .mtx file; or one of "
            "cora, citeseer, pubmed, wiki, computers, photo, blogcatalog, reddit, ogbn-arxiv, "
            "ogbn-products and generated, or a folder in Reddit's or OGB's layout; or a .toml "
            "schema of several tables; or a folder that crgnn prepare wrote."
        ),
    ]
    save_model: Annotated[Path | None, _run("Write the model to this file.")] = None
    from_model: Annotated[Path | None, _run("Use this saved model, and do not train.")] = None
    vectors: Annotated[Path | None, _run("Use the vectors that embed wrote to this file.")] = None
    report: Annotated[Path | None, _run("Write an HTML page on the run.")] = None
    seed: Annotated[int, _run("Random seed.", min=0, max=2**32 - 1)] = 0
    device: Annotated[str, _run("auto, cpu, cuda or cuda:N.")] = "auto"
    as_json: AsJson = False


@dataclass
class Flags:
    run: RunFlags
    input: InputFlags
    training: TrainingFlags


def with_job_flags(command: Callable[..., None]) -> Callable[..., None]:
    return _with_flags(command, Flags, RunFlags, InputFlags, TrainingFlags)


def with_input_flags(command: Callable[..., None]) -> Callable[..., None]:
    return _with_flags(command, lambda flags: flags, InputFlags)


def _with_flags(
    command: Callable[..., None], join: Callable[..., Any], *groups: Any
) -> Callable[..., None]:
    """Shows Typer the shared flags in place of a command's first argument, which gets them."""

    def run(**values: Any) -> None:
        given = [g(**{f.name: values.pop(f.name) for f in fields(g)}) for g in groups]
        import_the_library()
        command(join(*given), **values)

    own = list(inspect.signature(command).parameters.values())[1:]
    shared = [p for group in groups for p in inspect.signature(group).parameters.values()]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own + shared]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def type_option(description: str) -> Any:
    return typer.Option("--type", help=description, show_default=False)


def reasons_option(description: str) -> Any:
    return typer.Option("--reasons", help=description)


def table_output(contents: str) -> Any:
    return typer.Option("--output", "-o", help=f"A .csv, .tsv or .parquet file for {contents}.")
