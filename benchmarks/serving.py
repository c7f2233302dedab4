"""A recommender's time for one list of 10, and the quality of the lists that are not the ranker's.

movielens, gowalla   each kind of request against the same of implicit's ALS, taking turns
scale                Gowalla against a generated graph of --nodes
web                  examples/serve.py with Gowalla, under load on loopback
quality              lists for new users, and choices among 100 items, against ALS and popularity

It reads the graphs in $CRGNN_DATA. With --folder it keeps the recommenders for the next run.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

import crgnn
from benchmarks import links_quality, links_speed, web_service
from benchmarks.report import Report, new_parser, print_grid, print_table
from crgnn.tasks import LinkRanker, Recommender
from crgnn.tasks.linking.link_edges import Edges

_K, _REQUESTS, _TURNS, _FEW_ITEMS, _CHOICES = 10, 1_000, 10, 5, 100
_WEB_REQUESTS, _WORKERS, _CLIENTS = 5_000, 2, 8
_SMALL_GRAPH = 30_000
_GRAPHS = {"movielens": "MovieLens", "gowalla": "Gowalla"}


@cache
def graph_of(name: str) -> crgnn.Graph:
    if name == "gowalla":
        return links_quality.gowalla()[0]
    ratings = links_quality.data_folder() / "movielens/ratings.csv"
    return crgnn.load(ratings, types=("user", "film"), ratings=False, edge_columns=False)


def saved(name: str, folder: Path) -> Path:
    """The ranker's kinds of data do not change a request's work, so it goes without vectors."""
    if not (folder := folder / name).exists():
        if name.isdecimal():
            sizes = _SMALL_GRAPH, int(name)
            small, graph = (crgnn.Graph(links_speed.generated(n)[0], repeated="max") for n in sizes)
        else:
            small = graph = graph_of(name)
        Recommender.from_ranker(LinkRanker(vectors=False).fit(small), graph).save(folder)
    return folder


def matrix_of(edges: Edges) -> sp.csr_matrix:
    return sp.csr_matrix(edges.partners[edges.sources][:, edges.targets])


def fitted_als(matrix: sp.csr_matrix, **settings: Any) -> Any:
    model = AlternatingLeastSquares(use_gpu=False, random_state=0, **settings)
    with threadpool_limits(1, "blas"):
        model.fit(matrix, show_progress=False)
    return model


def row_of(items: np.ndarray, width: int) -> sp.csr_matrix:
    return sp.csr_matrix((np.ones(len(items), np.float32), items, [0, len(items)]), (1, width))


def milliseconds(calls: dict[str, Callable[[int], Any]]) -> dict[str, np.ndarray]:
    """The median and the 99th percentile of each. Request i is asked once of each contender."""
    times = {name: np.empty(_REQUESTS) for name in calls}
    for turn in np.array_split(np.arange(_REQUESTS), _TURNS):
        for name, call in calls.items():
            for request in turn.tolist():
                start = time.perf_counter()
                call(request)
                times[name][request] = time.perf_counter() - start
    return {name: 1e3 * np.percentile(own, [50, 99]) for name, own in times.items()}


def time_requests(report: Report, name: str, folder: Path) -> None:
    """ALS has its quicker, default width. It gets its rows cut out, and positions for ids."""
    graph, ours, rng = (
        graph_of(name),
        Recommender.load(saved(name, folder)),
        np.random.default_rng(0),
    )
    matrix = matrix_of(edges := Edges.of(graph))
    als, (height, width) = fitted_als(matrix, iterations=3), matrix.shape
    users = rng.integers(height, size=_REQUESTS)
    rows = [matrix[user] for user in users]
    few = [np.sort(rng.permutation(row.indices)[:_FEW_ITEMS]) for row in rows]
    many = [np.sort(rng.choice(width, _CHOICES, replace=False)) for _ in users]
    new = [row_of(own, width) for own in few]
    ids, items = graph.ids[edges.sources][users].tolist(), graph.ids[edges.targets]
    few_ids, many_ids = ([items[own].tolist() for own in lists] for lists in (few, many))
    requests: dict[str, tuple[Callable[[int], Any], Callable[[int], Any]]] = {
        "a known user": (
            lambda i: ours.suggest(ids[i], _K),
            lambda i: als.recommend(users[i], rows[i], _K),
        ),
        "as a data frame": (
            lambda i: ours.suggest(ids[i], _K).to_frame(),
            lambda i: als.recommend(users[i], rows[i], _K),
        ),
        "with reasons": (
            lambda i: ours.suggest(ids[i], _K, reasons=True),
            lambda i: als.recommend(users[i], rows[i], _K),
        ),
        "without 100 items": (
            lambda i: ours.suggest(ids[i], _K, exclude=many_ids[i]),
            lambda i: als.recommend(users[i], rows[i], _K, filter_items=many[i]),
        ),
        "among 100 items": (
            lambda i: ours.suggest(ids[i], _K, among=many_ids[i]),
            lambda i: als.recommend(users[i], rows[i], _K, items=many[i]),
        ),
        "someone new with 5 items": (
            lambda i: ours.suggest_for(few_ids[i], _K),
            lambda i: als.recommend(0, new[i], _K, recalculate_user=True),
        ),
        "similar items": (
            lambda i: ours.similar(few_ids[i][0], _K),
            lambda i: als.similar_items(few[i][0], _K),
        ),
    }
    for request, (own, theirs) in requests.items():
        with threadpool_limits(1, "blas"):
            found = milliseconds({"crgnn": own, "implicit": theirs})
        row = {
            f"{who}_{what}_ms": float(found[who][at])
            for who in found
            for at, what in enumerate(("median", "p99"))
        }
        report.add(
            graph=name,
            request=request,
            **row,
            times_implicits=row["crgnn_median_ms"] / row["implicit_median_ms"],
        )


def time_scale(report: Report, nodes: int, folder: Path) -> None:
    rng, graph = np.random.default_rng(0), graph_of("gowalla")
    small, large = (Recommender.load(saved(name, folder)) for name in ("gowalla", str(nodes)))
    users, places = (graph.ids[graph.nodes_of_type(name)] for name in ("user", "place"))
    shapes = (_REQUESTS,), (_REQUESTS, _FEW_ITEMS)
    for method, known, shape in zip(
        ("suggest", "suggest_for"), (users, places), shapes, strict=True
    ):
        asked = [rng.choice(own, shape).tolist() for own in (known, nodes)]
        calls = [getattr(own, method) for own in (small, large)]
        found = milliseconds(
            {"small": each_of(calls[0], asked[0]), "large": each_of(calls[1], asked[1])}
        )
        (median, tail), (least, _) = found["large"].tolist(), found["small"].tolist()
        size = sum(own.stat().st_size for own in (folder / str(nodes)).iterdir())
        report.add(
            nodes=nodes,
            gb=size / 1e9,
            request=method,
            median_ms=median,
            p99_ms=tail,
            times_gowallas=median / least,
        )


def each_of(call: Callable[[Any], Any], arguments: list[Any]) -> Callable[[int], Any]:
    return lambda at: call(arguments[at])


def time_web(report: Report, folder: Path) -> None:
    graph, ours = graph_of("gowalla"), Recommender.load(place := saved("gowalla", folder))
    users = np.random.default_rng(0).choice(graph.ids[graph.nodes_of_type("user")], _WEB_REQUESTS)
    with web_service.serving(place, _WORKERS) as port:
        for clients in (1, _CLIENTS):
            start = time.perf_counter()
            answers = web_service.under_load(port, [{"id": user} for user in users], clients)
            rate = len(answers) / (time.perf_counter() - start)
            pairs = zip(users, answers, strict=True)
            wrong = sum(own.body != ours.suggest(user).to_columns() for user, own in pairs)
            median, tail = np.percentile([1e3 * own.seconds for own in answers], [50, 99]).tolist()
            report.add(clients=clients, a_second=rate, median_ms=median, p99_ms=tail, wrong=wrong)


def score_quality(report: Report, name: str) -> None:
    """A fifth of the users, up to 1,000, are new. As many others each lose one item."""
    graph, rng = graph_of(name), np.random.default_rng(1)
    whole = matrix_of(edges := Edges.of(graph))
    busy = rng.permutation(np.flatnonzero(np.diff(whole.indptr) >= 2 * _FEW_ITEMS))
    new, known = np.split(busy[: 2 * min(len(busy) // 5, _REQUESTS)], 2)
    lost = np.array([rng.choice(whole[user].indices) for user in known])
    hidden = edges.pairs[:, np.isin(edges.pairs[0], edges.sources[new])]
    train = graph.without_edges(np.hstack([hidden, [edges.sources[known], edges.targets[lost]]]))
    ours, matrix = (
        Recommender.from_ranker(LinkRanker().fit(train), train),
        matrix_of(Edges.of(train)),
    )
    als, width = fitted_als(matrix, **links_quality.TUNED_ALS[name]), matrix.shape[1]
    users, items, counts = graph.ids[edges.sources], graph.ids[edges.targets], matrix.getnnz(axis=0)
    popular, precisions, hits = (-counts).argsort(kind="stable"), [], []
    for user in new:
        given = np.sort(rng.choice(whole[user].indices, _FEW_ITEMS, replace=False))
        theirs = als.recommend(0, row_of(given, width), _K, recalculate_user=True)[0]
        lists = [items[theirs], items[popular[~np.isin(popular, given)][:_K]]]
        wanted = set(items[whole[user].indices])
        own = ours.suggest_for(items[given], _K).partners
        precisions.append([len(wanted & {*found}) / _K for found in (own, *lists)])
    for user, item in zip(known, lost, strict=True):
        others = rng.choice(
            np.setdiff1d(np.arange(width), whole[user].indices), _CHOICES - 1, False
        )
        among = np.sort([item, *others])
        theirs = als.recommend(user, matrix[user], _K, items=among)[0]
        lists = [items[theirs], items[among[(-counts[among]).argsort(kind="stable")[:_K]]]]
        own = ours.suggest(users[user], _K, among=items[among]).partners
        hits.append([items[item] in found for found in (own, *lists)])
    for score, values in (("Precision@10 of new users", precisions), ("Hits@10 among 100", hits)):
        means = (100 * np.mean(values, axis=0)).tolist()
        report.add(
            graph=_GRAPHS[name],
            score=score,
            **dict(zip(("crgnn", "als", "popularity"), means, strict=True)),
        )


def _request_cells(row: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for who in ("crgnn", "implicit"):
        times = f"{row[f'{who}_median_ms']:.2f}, {row[f'{who}_p99_ms']:.2f}"
        yield row["request"].capitalize(), f"{_GRAPHS[row['graph']]}, {who}", times


def main() -> None:
    parser = new_parser(__doc__, [*_GRAPHS, "scale", "web", "quality"])
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        folder = options.folder or Path(place)
        report = Report(options, "implicit")
        for name in (name for name in _GRAPHS if name in options.graphs):
            time_requests(report, name, folder)
        print_grid("Request", (cell for row in report.rows for cell in _request_cells(row)))
        if "scale" in options.graphs:
            time_scale(Report(options), options.nodes, folder)
        if "web" in options.graphs:
            time_web(Report(options, "flask", "gunicorn"), folder)
        if "quality" in options.graphs:
            report = Report(options, "implicit")
            for name in _GRAPHS:
                score_quality(report, name)
            cells = "{score}", "{graph}", "{crgnn:.1f}", "{als:.1f}", "{popularity:.1f}"
            lines = sorted([cell.format(**row) for cell in cells] for row in report.rows)
            print_table(["Score", "Graph", "crgnn", "ALS", "Popularity"], lines)


if __name__ == "__main__":
    main()
