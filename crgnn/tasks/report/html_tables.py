"""The report's tables, as HTML."""

from collections.abc import Iterable, Mapping
from html import escape

import numpy as np

from crgnn.tasks.clustering.descriptions import ClusterDescription
from crgnn.tasks.prediction.node_classes import Classification
from crgnn.tasks.prediction.node_values import Regression
from crgnn.tasks.prediction.reasons import in_words
from crgnn.tasks.report.svg_figures import precision_recall

_MOST_CLASSES, _MOST_CONFUSED = 30, 15
_MOST_CLUSTERS = 1000
_MOST_LETTERS_ACROSS = 60
_TITLES = {"macro_f1": "Macro-F1", "micro_f1": "Micro-F1", "auc": "AUC"}
_RARE, _LIKELIEST = 0.25, 25  # The largest share of a rare class, and how many nodes are listed.

Scores = Mapping[str, Mapping[str, float]]


def score_table(rows: Scores) -> str:
    """Scores in [0, 1], by row and column. A row may lack some."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = [(name, [_share(row.get(c)) for c in columns]) for name, row in rows.items()]
    return _table(columns, cells)


def caveat_lines(caveats: Iterable[str]) -> str:
    return "".join(f"<p><strong>Note:</strong> {escape(line)}.</p>" for line in caveats)


def classification_section(result: Classification) -> str:
    methods = {"crgnn": result.scores} | {n.capitalize(): s for n, s in result.baselines.items()}
    titled = {name: {_title(key): s for key, s in own.items()} for name, own in methods.items()}
    return (
        f"<h2>Classification</h2><p>Each row is scored on the same {result.held_out:,} held-out "
        f"labels.</p>{score_table(titled)}{caveat_lines(result.caveats)}"
        f"{_per_class(result.per_class)}{_confusion(result)}{_rare_class(result)}"
    )


def regression_section(result: Regression) -> str:
    scores = result.scores
    methods = {"crgnn": scores} | {n.capitalize(): s for n, s in result.baselines.items()}
    rows = [(n, _cells(f"{s['r2']:.3f}", in_words(s["mae"]))) for n, s in methods.items()]
    return (
        f"<h2>Regression</h2><p>Each row is scored on the same {result.held_out:,} held-out "
        f"labels. The 90% intervals cover {scores['coverage']:.1%} of them, and are "
        f"{in_words(scores['width'])} wide on average.</p>"
        f"{_table(['R²', 'Mean absolute error'], rows)}{caveat_lines(result.caveats)}"
    )


def cluster_section(described: list[ClusterDescription], names: np.ndarray) -> str:
    shown, rows = _largest(np.array([own.size for own in described]), _MOST_CLUSTERS), []
    for own in (described[at] for at in shown):
        lists = ("<br>".join(map(escape, texts)) or "–" for texts in (own.central, own.traits))
        rows.append(
            (names[own.cluster], [*_cells(f"{own.size:,}"), *map("<td>{}</td>".format, lists)])
        )
    note = f" These are the {len(shown):,} largest of {len(described):,} clusters."
    return (
        "<h2>Each cluster</h2><p>A trait is listed if it sets a cluster apart by more than chance."
        f"{note * (len(shown) < len(described))}</p>"
        f'<div class="words">{_table(["Nodes", "Most central", "What sets it apart"], rows)}</div>'
    )


def _rare_class(result: Classification) -> str:
    """The rarest, if it is far from having its even share."""
    (y, probabilities), sizes = result.scored, result.per_class["held_out"]
    at = int(np.where(sizes > 0, sizes, np.inf).argmin())
    if sizes[at] > 2 * _RARE * len(y) / len(sizes):
        return ""
    name, nodes, found = str(result.classes[at]), result.nodes, result.probabilities[:, at]
    is_open = (
        np.diff(nodes.labels.matrix.indptr) == 0 if nodes.labels else np.ones(len(found), bool)
    )
    among = np.flatnonzero(is_open | (not is_open.any()))
    first = among[np.argsort(-found[among], kind="stable")[:_LIKELIEST]]
    keys = {title: own[first] for title, own in nodes.keys().items()}
    ids, head = keys.pop("id"), [*map(str.capitalize, keys), "Probability", "Reasons"]
    columns = *keys.values(), [f"{p:.1%}" for p in found[first]], result.explain(first)
    rows = [(row[0], _cells(*row[1:])) for row in zip(ids, *columns, strict=True)]
    which = (
        "that have no label" if is_open.any() else "of all, whose labels the classifier has seen"
    )
    curve = precision_recall(y[:, at], probabilities[:, at], f"Precision for {name}")
    return (
        f"<h2>The rare class {escape(name)}</h2><p>Go down the held-out labels, from the "
        "likeliest. Recall is the share of the class found so far, and precision the share of "
        f"those seen that are in it. Guessing has a precision of {y[:, at].mean():.1%}.</p>"
        f'<div class="curves" style="max-width:30rem">{curve}</div>'
        f"<p>These are the likeliest nodes {which}.</p>{_table(head, rows)}"
    )


def _cells(*texts: object) -> list[str]:
    return [f"<td>{escape(str(text))}</td>" for text in texts]


def _per_class(columns: Mapping[str, np.ndarray]) -> str:
    keys, sizes = ("precision", "recall", "average_precision"), columns["held_out"]
    shown, rows = _largest(sizes, _MOST_CLASSES), []
    for at in shown:
        cells = [*(_share(columns[key][at]) for key in keys), f"<td>{sizes[at]:,}</td>"]
        rows.append((columns["class"][at], cells))
    note = f"<p>These are the {len(shown)} largest of {len(sizes):,} classes.</p>"
    table = _table([*map(_title, keys), "Held out"], rows)
    return f"<h2>Each class</h2>{note * (len(shown) < len(sizes))}{table}"


def _confusion(result: Classification) -> str:
    if (counts := result.confusion) is None:
        return ""
    totals = counts.sum(axis=1)
    shown, rows = _largest(totals, _MOST_CONFUSED), []
    partial = len(shown) < len(counts)
    for at in shown:
        own = [*counts[at, shown], *[totals[at] - counts[at, shown].sum()] * partial]
        cells = [
            f'<td style="background:rgba(78,121,167,{0.6 * n / max(1, totals[at]):.2f})">{n:,}</td>'
            for n in own
        ]
        rows.append((result.classes[at], cells))
    head = [*map(str, result.classes[shown]), *["other"] * partial]
    style = "confusion" + " upright" * (sum(map(len, head)) > _MOST_LETTERS_ACROSS)
    note = f" These are the {len(shown)} largest of {len(counts):,} classes." * partial
    return (
        "<h2>Confusion matrix</h2><p>A row is a true class, and a column is the class that its "
        f'held-out nodes were given.{note}</p><div class="{style}">{_table(head, rows)}</div>'
    )


def _largest(sizes: np.ndarray, most: int) -> np.ndarray:
    return np.argsort(-np.asarray(sizes), kind="stable")[:most]


def _title(key: str) -> str:
    return _TITLES.get(key) or key.replace("_", " ").capitalize()


def _share(score: float | None) -> str:
    return "<td>–</td>" if score is None or np.isnan(score) else f"<td>{score:.1%}</td>"


def _table(columns: Iterable[str], rows: Iterable[tuple[object, list[str]]]) -> str:
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = "".join(f"<tr><th>{escape(str(name))}</th>{''.join(cells)}</tr>" for name, cells in rows)
    table = f"<table><thead><tr><th></th>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="wide">{table}</div>'
