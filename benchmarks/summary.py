"""The rows of the epochs and the kernels as tables, and the epochs' chart."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from crgnn.wording import markdown

Row = dict[str, Any]
Race = dict[str, Row]  # By contender.

_KERNEL_PEERS = {
    "spmm": [
        "torch CSR",
        "torch CSR, output reused",
        "embedding_bag",
        "torch-sparse",
        "torch-scatter",
    ],
    "layer": [""],
    "nce": [""],
    "contrast_reg": [""],
    "entropy": [""],
}


def races(rows: list[Row], *keys: str) -> dict[tuple[Any, ...], Race]:
    found: dict[tuple[Any, ...], Race] = defaultdict(dict)
    for row in rows:
        if "median_ms" in row and row.get("timed") != "kernel":
            found[tuple(row[key] for key in keys)][row["contender"]] = row
    return found


def best(race: Race, peer: str = "", by: str = "median_ms") -> float | None:
    """The named peer's value, or the lowest of any peer."""
    peers = (r for n, r in race.items() if peer in ("", n) and not n.startswith("crgnn"))
    return min((row[by] for row in peers), default=None)


def epoch_tables(rows: list[Row]) -> Iterator[str]:
    epochs = races(rows, "model", "graph")
    lines, ratios = [], defaultdict(list)
    for (model, graph), race in sorted(
        epochs.items(), key=lambda item: (item[0][0] != "ml", item[0][0] == "co")
    ):
        ours, fastest = race["crgnn"], best(race)
        assert fastest is not None
        plain = race.get("crgnn, no buffer reuse") or race["crgnn, no CUDA graph"]
        row = [
            race["PyG"]["times_crgnns"],
            fastest / ours["median_ms"],
            fastest / plain["median_ms"],
            race.get("crgnn, one thread", {}).get("times_crgnns", np.nan),
        ]
        ratios[model].append(row)
        memory = " / ".join(
            f"{mb:,.0f}"
            for mb in (ours["peak_mb"], race["PyG"]["peak_mb"], best(race, by="peak_mb"))
        )
        lines.append([f"{model.upper()}, {graph}", _spread(ours), *map(_times, row), memory])
    for model, found in ratios.items():
        means = np.exp(np.log(found).mean(axis=0))
        lines.append([f"**{model.upper()}, geometric mean**", "", *map(_times, means), ""])
    against = ["GCNConv, ×", "PyG's best, ×", "PyG's best against no reuse, ×", "One thread, ×"]
    memory = "Memory in MB: crgnn / GCNConv / PyG's least"
    yield markdown(["Epoch", "crgnn, ms", *against, memory], lines)
    narrow = [
        [graph, _spread(own), _times(1 / own["times_crgnns"]), f"{own['peak_mb']:,.0f}"]
        for (_, graph), race in epochs.items()
        if (own := race.get("crgnn, bfloat16"))
    ]
    if narrow:
        yield markdown(["ML in bfloat16", "Time, ms", "float32, ×", "Memory, MB"], narrow)


def kernel_tables(rows: list[Row]) -> Iterator[str]:
    kernels = races(rows, "kernel", "graph", "width")
    widths, lines = sorted({width for *_, width in kernels}), []
    for kernel, named in _KERNEL_PEERS.items():
        own = {case[1:]: race for case, race in kernels.items() if case[0] == kernel}
        for peer in named if own else []:
            name = f"{kernel} against {peer or 'the best stock form'}"
            peers = {case: ms for case, race in own.items() if (ms := best(race, peer))}
            if not peers:
                lines.append([name, "missing", *[""] * (len(widths) + 2)])
                continue
            ratios = {case: ms / own[case]["crgnn"]["median_ms"] for case, ms in peers.items()}
            unpooled = [
                ms / own[case].get("crgnn, no buffer reuse", own[case]["crgnn"])["median_ms"]
                for case, ms in peers.items()
            ]
            by_width = [[r for (_, w), r in ratios.items() if w == width] for width in widths]
            means = [
                geometric_mean(part or [np.nan]) for part in (ratios.values(), unpooled, *by_width)
            ]
            graph, width = worst = min(ratios, key=ratios.__getitem__)
            lines.append(
                [name, *map(_times, means), f"{_times(ratios[worst])}, {graph} at {width}"]
            )
    yield markdown(["Kernel", "All", "No reuse", *(f"Width {w}" for w in widths), "Worst"], lines)

    graphs = list(dict.fromkeys(graph for _, graph, _ in kernels))
    shares = []
    for kernel in dict.fromkeys(kernel for kernel, *_ in kernels):
        widest = [kernels.get((kernel, graph, widths[-1]), {}).get("crgnn") for graph in graphs]
        cells = [_share(row) if row else "" for row in widest]
        shares.append([f"{kernel}, width {widths[-1]}", *cells])
    yield markdown(["Time, and share of the limit", *graphs], shares)


def _share(row: Row) -> str:
    ms = row["median_ms"]
    return f"{ms:{',.0f' if ms >= 100 else '.3g'}} ms, {row['share_of_limit']:.0%}"


def _spread(row: Row) -> str:
    digits = int(row["median_ms"] < 100)
    return "{:,.{d}f} ({:,.{d}f}–{:,.{d}f})".format(
        row["median_ms"], row["q1_ms"], row["q3_ms"], d=digits
    )


def _times(ratio: float) -> str:
    return "" if np.isnan(ratio) else f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}"


def draw(rows: list[Row], path: Path) -> None:
    epochs = races(rows, "model", "graph")
    models = list(dict.fromkeys(model for model, _ in epochs))
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, model in zip(
        figure.subplots(1, len(models) or 1, sharey=True, squeeze=False)[0], models, strict=False
    ):
        own = {graph: race for (m, graph), race in epochs.items() if m == model}
        plain = [race["PyG"]["times_crgnns"] for race in own.values()]
        fastest = [best(race, by="times_crgnns") or np.nan for race in own.values()]
        places = np.arange(len(own))
        for shift, ratios, label in ((-0.2, plain, "GCNConv"), (0.2, fastest, "PyG's best")):
            axes.bar_label(
                axes.bar(places + shift, ratios, 0.4, label=label), fmt="%.1f", fontsize=8
            )
        axes.set_xticks(places, list(own), fontsize=8)
        axes.set_title(model.upper())
        axes.margins(y=0.1)
    figure.axes[0].set_ylabel("The peer's epoch over crgnn's")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=110)
