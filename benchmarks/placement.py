"""What a command would put on a card, measured on a pretended one.

python -m benchmarks.placement embed cora -o z.npy --device cuda    # any command line of crgnn
python -m benchmarks.placement                                      # the table for arxiv's size

The share is the CPU time of the work on the card, in all CPU time apart from imports and files.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.graphs import load_graph
from benchmarks.pretended import Card
from benchmarks.pretended.profile import Profile, profiled
from benchmarks.report import Report, add_scale, print_table
from crgnn import cli

_CASES = {
    "embed": "`embed`",
    "embed-edges": "`embed`, on the edges alone",
    "links": "`links`, with its evaluation",
    "classify": "`classify`",
}
_CLASSES, _LABELLED = 40, 0.54  # As in ogbn-arxiv.


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lines", type=int, default=12, help="how many of each list to print")
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=_CASES, help="of the table")
    parser.add_argument("--json", type=Path, help="write the figures to this file too")
    add_scale(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    parser.set_defaults(device="cpu")
    options = parser.parse_args()
    if options.command:
        _measure(options)
    else:
        _tabulate(options)


def _measure(options: argparse.Namespace) -> None:
    sys.argv = ["crgnn", *options.command]
    with profiled() as (card, profile):
        try:
            cli.main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"crgnn ended with status {stop.code}") from stop
    figures = _figures(card, profile)
    if options.json:
        options.json.write_text(json.dumps(figures))
    print("", *(f"{name:>14}  {value:,.4g}" for name, value in figures.items()), sep="\n")
    print(f"\nThe peak was at {card.peak_at}.")

    def listed(title: str, counts: Counter[str], show: Callable[[Any], str]) -> None:
        if counts and options.lines:
            rows = (f"{show(n):>10}  {line}" for line, n in counts.most_common(options.lines))
            print(f"\n{title}", *rows, sep="\n")

    by_function = Counter[str]()
    for line, seconds in profile.lines.items():
        by_function[f"{line.split(':')[0]} {line.split()[-1]}"] += seconds
    listed("The host's seconds, by function", by_function, "{:.3f}".format)
    listed("The host's seconds, by line", profile.lines, "{:.3f}".format)
    listed("MB to the card", card.uploaded, lambda size: f"{size / 1e6:,.1f}")
    listed("MB from the card", card.downloaded, lambda size: f"{size / 1e6:,.1f}")
    listed("Waits for the card", card.waits, str)
    listed("Sums in no fixed order", card.unrepeatable, str)


def _figures(card: Card, profile: Profile) -> dict[str, float]:
    seconds = ("card", "float64", "host", "imports", "files", "overhead")
    return {
        "share": profile.share,
        **{f"{name}_s": getattr(profile, name) for name in seconds},
        "to_card_mb": card.uploaded.total() / 1e6,
        "from_card_mb": card.downloaded.total() / 1e6,
        "peak_mb": card.peak / 1e6,
        "waits": card.waits.total(),
        "launches": profile.launches,
    }


def _tabulate(options: argparse.Namespace) -> None:
    report = Report(options)
    with tempfile.TemporaryDirectory() as place:
        name, commands = _commands(Path(place), options.scale)
        figures = Path(place, "figures.json")
        for case in options.cases:
            own = ["-m", __spec__.name, "--lines", options.lines, "--json", figures]
            command = [sys.executable, *own, *commands[case], "--device", "cuda"]
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
            report.add(graph=name, command=case, **json.loads(figures.read_text()))
    cells = [
        "{card_s:.1f}, {host_s:.1f}",
        "{to_card_mb:,.0f}",
        "{from_card_mb:,.0f}",
        "{peak_mb:,.0f}",
    ]
    lines = [
        [_CASES[row["command"]], f"{100 * row['share']:.0f}", *(c.format(**row) for c in cells)]
        for row in report.rows
    ]
    headings = ["Command", "Share, %", "CPU seconds: the card's, the host's", "MB to the card"]
    print_table([*headings, "MB from the card", "Peak on the card, MB"], lines)


def _commands(folder: Path, scale: float) -> tuple[str, dict[str, list[object]]]:
    """Classes that follow the edges, and features that hint at them, as a real graph's do."""
    name, graph = load_graph("arxiv", scale)
    rng, adjacency = np.random.default_rng(0), graph.topology.undirected
    votes = rng.standard_normal((graph.num_nodes, _CLASSES), np.float32)
    for _ in range(6):
        votes = (adjacency @ votes + votes) / (np.diff(adjacency.indptr)[:, None] + 1)
    labels = (votes - votes.mean(axis=0)).argmax(axis=1)
    hints = 0.25 * rng.standard_normal((_CLASSES, graph.num_features), np.float32)
    edges, x, y = (folder / file for file in ("edges.npy", "x.npy", "labels.csv"))
    np.save(edges, graph.edge_index)
    np.save(x, np.asarray(graph.features) + hints[labels])
    known = np.flatnonzero(rng.random(len(labels)) < _LABELLED)
    y.write_text("id,label\n" + "".join(f"{node},c{labels[node]}\n" for node in known))
    given = [edges, "--features", x]
    return name, {
        "embed": ["embed", *given, "-o", folder / "z.npy"],
        "embed-edges": ["embed", edges, "-o", folder / "z.npy"],
        "links": ["links", *given, "-o", folder / "links.csv"],
        "classify": ["classify", *given, "--labels", y, "-o", folder / "classes.csv"],
    }


if __name__ == "__main__":
    main()
