"""Times ops.summarize_rows against pandas and DuckDB, and against itself on a tenth of the rows."""

import importlib.util
import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import race, wall_clock
from benchmarks.report import Report, new_parser
from crgnn import ops
from crgnn.wording import markdown

LOGS = ["in-order", "shuffled", "one-hub"]
_SPAN = 365 * 86_400
HALF_LIVES = {"plain": (), "decayed": (0.003 * _SPAN, 0.02 * _SPAN, 0.15 * _SPAN)}
_ROWS_A_NODE, _PARTNERS_A_NODE, _MISSING = 20, 16, 0.05

Columns = dict[str, Any]


def payments(kind: str, rows: int) -> pd.DataFrame:
    """A year in seconds. Accounts differ widely in activity, and their rows are not grouped."""
    rng, nodes = np.random.default_rng(0), rows // _ROWS_A_NODE
    node = rng.permutation(nodes)[(nodes * rng.random(rows) ** 3).astype(int)]
    node[:: 2 if kind == "one-hub" else rows] = 0
    time = rng.integers(_SPAN, size=rows)
    return pd.DataFrame(
        {
            "node": node,
            "time": time if kind == "shuffled" else np.sort(time),
            "amount": np.where(rng.random(rows) < _MISSING, np.nan, rng.lognormal(size=rows)),
            "partner": (7919 * node + rng.geometric(1 / _PARTNERS_A_NODE, rows)) % nodes,
        }
    )


def kernel_call(
    log: pd.DataFrame, half_lives: tuple[float, ...], device: torch.device, dated: bool = False
) -> partial[ops.RowSummaries]:
    """With `dated`, every tenth row is a query for its node at its own time."""
    node, time, amount, partner = (torch.tensor(log[c].to_numpy(), device=device) for c in log)
    return partial(
        ops.summarize_rows,
        *(node, time, amount[:, None]),
        num_nodes=len(log) // _ROWS_A_NODE,
        partners=partner,
        queries=node[::10].clone() if dated else None,
        cutoffs=time[::10].clone() if dated else _SPAN,
        half_lives=(math.inf, *half_lives),
    )


def with_pandas(log: pd.DataFrame, half_lives: tuple[float, ...]) -> Columns:
    """The peers leave out the last value, and the decayed means and deviations."""
    weighted: Columns = {}
    for at, half_life in enumerate(half_lives):
        weights = np.exp2((log["time"] - _SPAN) / half_life)
        weighted |= {f"count{at}": weights, f"sum{at}": weights * log["amount"]}
    groups = log.assign(**weighted).groupby("node", sort=False)
    amounts, times, sums = groups["amount"], groups["time"], groups[[*weighted]].sum()
    return {
        "node": sums.index,
        "count": groups.size(),
        "distinct": groups["partner"].nunique(),
        "since_first": _SPAN - times.min(),
        "since_last": _SPAN - times.max(),
        "time_std": times.std(ddof=0),
        **{name: amounts.agg(name) for name in ("min", "max", "sum", "mean")},
        "std": amounts.std(ddof=0),
        **sums,
    }


def with_duckdb(database: Any, half_lives: tuple[float, ...]) -> Columns:
    weights, sums = "", ""
    for at, half_life in enumerate(half_lives):
        weights += f", exp((time - {_SPAN}) * {math.log(2) / half_life}::DOUBLE) AS w{at}"
        sums += f", sum(w{at}) AS count{at}, coalesce(sum(w{at} * amount), 0) AS sum{at}"
    return database.sql(f"""
        SELECT node, count(*) AS count, count(DISTINCT partner) AS "distinct",
            {_SPAN} - min(time) AS since_first, {_SPAN} - max(time) AS since_last,
            stddev_pop(time) AS time_std, min(amount) AS min, max(amount) AS max,
            coalesce(sum(amount), 0) AS sum, avg(amount) AS mean, stddev_pop(amount) AS std {sums}
        FROM (SELECT * {weights} FROM log) GROUP BY node
    """).fetchnumpy()


def check_same(ours: ops.RowSummaries, theirs: Columns) -> None:
    columns = {name: x.reshape(len(x), -1)[:, 0] for name, x in ours._asdict().items()}
    for at in range(1, ours.sum.shape[1]):
        columns |= {f"count{at - 1}": ours.decayed_count[:, at], f"sum{at - 1}": ours.sum[:, at, 0]}
    nodes = np.asarray(theirs.pop("node"))
    for name, column in theirs.items():
        wanted: np.ndarray = np.ma.filled(np.ma.asarray(column, float), np.nan)
        found = columns[name].cpu().numpy()[nodes]
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-12, err_msg=name)


def main() -> None:
    parser = new_parser(__doc__, LOGS)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contender")
    options = parser.parse_args()
    report = Report(options, "pandas", "duckdb")
    device, clock = report.device, wall_clock(report.device, 1)
    lines = []
    for kind in options.graphs:
        log, tenth = payments(kind, options.rows), payments(kind, options.rows // 10)
        peers = {"pandas": partial(with_pandas, log)}
        if importlib.util.find_spec("duckdb"):
            import duckdb

            database = duckdb.connect(config={"threads": torch.get_num_threads()})
            database.from_df(log).create("log")
            peers["DuckDB"] = partial(with_duckdb, database)
        for name, half_lives in (*HALF_LIVES.items(), ("dated", HALF_LIVES["decayed"])):
            ours = kernel_call(log, half_lives, device, name == "dated")
            runs: dict[str, Any] = {
                "crgnn": ours,
                "crgnn, a tenth of the rows": kernel_call(
                    tenth, half_lives, device, name == "dated"
                ),
            }
            if name != "dated":
                for peer, summarise in peers.items():
                    runs[peer] = partial(summarise, half_lives)
                    check_same(ours(), runs[peer]())
            timings = race(runs, options.rounds, clock, warm=True)
            absent = {} if "DuckDB" in peers else {"DuckDB": "not installed"}
            report.add_timings(timings, absent=absent, log=kind, summaries=name)
            own, smaller, *others = (timing.median for timing in timings.values())
            ratios = [*(f"{other / own:.1f}" for other in others), "", ""][:2]
            lines.append(
                [
                    kind.replace("-", " ").capitalize(),
                    name,
                    f"{own:,.0f}",
                    *ratios,
                    f"{own / smaller:.1f}",
                ]
            )
    titles = ["crgnn, ms", "pandas, ×", "DuckDB, ×", "Over a tenth of the rows, ×"]
    print(f"\n{markdown(['Log', 'Summaries', *titles], lines)}")


if __name__ == "__main__":
    main()
