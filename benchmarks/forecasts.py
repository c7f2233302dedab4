"""Predictions as of a date: their scores on later years, what each input adds, and their cost."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

import crgnn
from benchmarks.report import Report, new_parser, print_grid
from crgnn.tasks import forecast_classes, forecast_values, regress
from examples.make_churn import make_churn
from examples.make_racing import make_racing

MEASURES = {"dnf": "auc", "top3": "auc", "position": "mae", "imdb": "r2"}
_SCORERS: dict[str, Callable[..., float]] = {
    "auc": roc_auc_score,
    "mae": mean_absolute_error,
    "r2": r2_score,
}
_TASKS = {
    "dnf": "Not finishing: AUC",
    "top3": "Top three: AUC",
    "position": "Place: mean absolute error",
    "imdb": "Film's score: R²",
}
_FORMATS = {"auc": ".1%", "mae": ".2f", "r2": ".3f"}
_HORIZONS = {"dnf": 30, "top3": 30, "position": 60, "imdb": 1}  # In days, and in years.
_AFTER_RELEASE = ("voted", "reviews", "likes", "gross")
_KEYS = {"director_name": "director", "plot_keywords": "keyword"}
_KEYS |= {f"actor_{place}_name": "actor" for place in (1, 2, 3)}


def forecast(graph: crgnn.Graph, measure: str, seed: int, **options: Any) -> Any:
    return (forecast_classes if measure == "auc" else forecast_values)(
        graph, random_state=seed, **options
    )


def scores_of(
    result: Any, y: np.ndarray, measure: str, rows: Any = slice(None)
) -> dict[str, float]:
    if measure == "auc":
        return {"score": roc_auc_score(y, result.probabilities[:, 1])}
    covered = (result.low[rows] <= y) & (y <= result.high[rows])
    return {"score": _SCORERS[measure](y, result.value[rows]), "coverage": covered.mean()}


def by_trees(x: pd.DataFrame, y: np.ndarray, is_test: np.ndarray, measure: str) -> float:
    kind = HistGradientBoostingClassifier if measure == "auc" else HistGradientBoostingRegressor
    x = x.loc[:, x[~is_test].notna().any()]
    trees = kind(max_depth=4, learning_rate=0.05, random_state=0).fit(x[~is_test], y[~is_test])
    found = trees.predict_proba(x[is_test])[:, 1] if measure == "auc" else trees.predict(x[is_test])
    return _SCORERS[measure](y[is_test], found)


def plain_means(database: Path, labels: pd.DataFrame) -> pd.DataFrame:
    """Of a driver's results, qualifying and standings so far, with their count and recency."""
    asked, parts = labels.assign(date=pd.to_datetime(labels["date"])).reset_index(), []
    for name in ("results", "qualifying", "driver_standings"):
        with closing(sqlite3.connect(database)) as connection:
            query = f"SELECT own.*, date FROM {name} own JOIN races USING (raceId) ORDER BY date"
            rows = pd.read_sql(query, connection, parse_dates="date")
        numbers = (
            rows.filter(regex="(?<!Id)$").drop(columns="date").apply(pd.to_numeric, errors="coerce")
        )
        if name == "results":
            numbers["finished"] = rows["statusId"] == 1
        means = numbers.groupby(rows["driverId"]).expanding().mean().droplevel(0).add_prefix(name)
        means[f"{name} count"] = rows.groupby("driverId").cumcount()
        known = rows[["driverId", "date"]].join(means).assign(last=rows["date"])
        found = pd.merge_asof(asked.sort_values("date"), known, on="date", by="driverId")
        found[f"{name} days"] = (found["date"] - found["last"]).dt.days
        parts.append(found.set_index("index").sort_index()[[*means, f"{name} days"]])
    return pd.concat(parts, axis=1)


def racing(report: Report, task: str, folder: Path, seeds: range) -> None:
    data, measure = Path(os.environ["CRGNN_DATA"], "racing"), MEASURES[task]
    if not (database := folder / "racing.db").exists():
        make_racing(data, database)
    labels = pd.read_csv(data / "tasks" / f"{task}.csv")
    y, is_test = labels["label"].to_numpy(), (labels["date"] >= "2010").to_numpy()

    def load(table: pd.DataFrame) -> crgnn.Graph:
        return crgnn.load(database, labels={"drivers": table}, label_time_column="date")

    report.add(
        task=task,
        method="Trees without crgnn",
        score=by_trees(plain_means(database, labels), y, is_test, measure),
    )
    compare(
        report, task, load(labels.assign(label=labels["label"].mask(is_test))), y[is_test], seeds
    )
    ladder(report, task, load(labels))


def imdb(report: Report, seeds: range) -> None:
    films = pd.read_csv(Path(os.environ["CRGNN_DATA"], "imdb", "movie_metadata.csv"))
    films = films.dropna(subset="title_year").drop_duplicates("movie_imdb_link", ignore_index=True)
    films = films[[c for c in films if not any(word in c for word in (*_AFTER_RELEASE, "link"))]]
    y, is_test = films["imdb_score"].to_numpy(), (films["title_year"] >= 2012).to_numpy()
    flat = films.select_dtypes("number").drop(columns="imdb_score")
    words = pd.get_dummies(films[["color", "language", "country", "content_rating"]])
    flat = pd.concat([flat, films["genres"].str.get_dummies(), words], axis=1)
    report.add(task="imdb", method="Trees without crgnn", score=by_trees(flat, y, is_test, "r2"))

    def load(table: pd.DataFrame, **dates: str) -> crgnn.Graph:
        section = {"table": table, "label_column": "imdb_score", "keys": _KEYS}
        return crgnn.load({"nodes": {"film": section | dates}})

    hidden = films.assign(imdb_score=films["imdb_score"].mask(is_test))
    compare(report, "imdb", load(hidden, label_time_column="title_year"), y[is_test], seeds)
    z = crgnn.Embedder(random_state=0).fit_transform(graph := load(hidden))
    found = scores_of(regress(z, graph, type="film"), y[is_test], "r2", is_test)
    report.add(task="imdb", method="`regress` without dates", **found)
    ladder(report, "imdb", load(films, label_time_column="title_year"))


def compare(report: Report, task: str, graph: crgnn.Graph, y: np.ndarray, seeds: range) -> None:
    runs = [scores_of(forecast(graph, MEASURES[task], seed), y, MEASURES[task]) for seed in seeds]
    report.add(task=task, method="crgnn", **pd.DataFrame(runs).mean().to_dict())


def ladder(report: Report, task: str, graph: crgnn.Graph) -> None:
    """The command's own scores, on the last fifth of all the labels."""
    result = forecast(graph, MEASURES[task], 0, horizon=_HORIZONS[task])
    for name, scores in (result.baselines | {"crgnn": result.scores}).items():
        report.add(
            task=task,
            inputs=name.capitalize().replace("Crgnn", "crgnn"),
            score=scores[MEASURES[task]],
        )


def cost(report: Report, folder: Path) -> None:
    """The made-up shop at two sizes, and with every label at an instant of its own."""
    for customers, is_scattered in (400, False), (400, True), (4000, False), (4000, True):
        make_churn(folder, customers)
        labels = pd.read_csv(folder / "churn.csv", parse_dates=["date"])
        shifts = np.random.default_rng(0).permutation(len(labels)) * is_scattered
        labels["date"] += pd.to_timedelta(shifts, "s")
        start = time.process_time()
        graph = crgnn.load(
            folder / "shop.db", labels={"customers": labels}, label_time_column="date"
        )
        forecast_classes(graph)
        seconds = time.process_time() - start
        size = f"{sum(map(len, graph.edge_rows)):,} and {len(labels):,}"
        dates = "Each at an instant of its own" if is_scattered else "Monthly"
        report.add(task="cost", size=size, dates=dates, cpu_seconds=seconds)


def print_tables(rows: list[dict[str, Any]]) -> None:
    def cell(row: dict[str, Any]) -> str:
        text = format(row["score"], _FORMATS[MEASURES[row["task"]]])
        return f"{text} ({row['coverage']:.0%})" if "coverage" in row else text

    for key in ("method", "inputs"):
        print_grid(key.title(), ((r[key], _TASKS[r["task"]], cell(r)) for r in rows if key in r))
    costs = ((r["size"], r["dates"], f"{r['cpu_seconds']:.1f}") for r in rows if "size" in r)
    print_grid("Rows and labels", costs)


def main() -> None:
    parser = new_parser(__doc__, [*MEASURES, "cost"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    report, seeds = Report(options), range(options.seeds)
    with TemporaryDirectory() as folder:
        for task in options.graphs:
            if task == "cost":
                cost(report, Path(folder))
            elif task == "imdb":
                imdb(report, seeds)
            else:
                racing(report, task, Path(folder), seeds)
    print_tables(report.rows)


if __name__ == "__main__":
    main()
