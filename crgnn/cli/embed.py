"""crgnn embed"""

import json
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import crgnn


def _from_preset(description: str) -> Any:
    return typer.Option(help=description, show_default="the preset's")


def embed(
    graph: Annotated[
        str,
        typer.Argument(help="cora, citeseer, pubmed, wiki, computers, photo or generated."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .npy file to write: a row for each node.")
    ],
    model: Annotated[str, typer.Option(help="ml, lc or co.")] = "ml",
    preset: Annotated[str, typer.Option(help="default or paper.")] = "default",
    dim: Annotated[int | None, _from_preset("Width of the embeddings.")] = None,
    layers: Annotated[int | None, _from_preset("Depth of the GCN.")] = None,
    epochs: Annotated[int | None, _from_preset("Exactly this many, unless --patience.")] = None,
    lr: Annotated[float | None, _from_preset("Learning rate.")] = None,
    reg_weight: Annotated[float | None, _from_preset("Weight of Contrast-Reg; 0 is off.")] = None,
    patience: Annotated[int | None, _from_preset("Epochs to wait for a lower loss.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Random seed.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Train on a graph and write its node embeddings."""
    import numpy as np

    from crgnn.io.files import atomic_write, check_writable

    if output.suffix.lower() != ".npy":
        raise ValueError(f"cannot write {output}: the output must be a .npy file")
    check_writable(output)
    loaded = crgnn.load(graph)
    sizes = {"nodes": loaded.num_nodes, "edges": loaded.num_edges, "features": loaded.num_features}
    print(f"{graph}: " + ", ".join(f"{n:,} {name}" for name, n in sizes.items()), file=sys.stderr)

    embedder = crgnn.Embedder(
        model,
        preset=preset,
        dim=dim,
        layers=layers,
        epochs=epochs,
        lr=lr,
        reg_weight=reg_weight,
        patience=patience,
        random_state=seed,
        device=device,
        verbose=True,
    )
    start = time.perf_counter()
    z = embedder.fit_transform(loaded)
    seconds = time.perf_counter() - start
    with atomic_write(output) as file:
        np.save(file, z)

    losses = embedder.loss_curve_
    if as_json:
        run = {"dim": z.shape[1], "epochs": len(losses), "loss": losses[-1] if losses else None}
        print(
            json.dumps({"graph": graph, "output": str(output), **sizes, **run, "seconds": seconds})
        )
    else:
        print(f"wrote {output}: {len(z):,} x {z.shape[1]}, {len(losses)} epochs in {seconds:.1f} s")
