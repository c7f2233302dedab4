"""The report's pictures, as SVG. Importing matplotlib alone would take longer than a small fit."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve

# Tableau's palette, without its grey.
_COLOURS = (
    "#4e79a7", "#f28e2b", "#e15759", "#76b7b2", "#59a14f", "#edc948",
    "#b07aa1", "#ff9da7", "#9c755f", "#17becf", "#1b3a5c", "#8c2d04",
)  # fmt: skip
_GREY = "#c4c4c4"
_SIDE, _MARGIN = 720, 12
_MOST_CURVE_POINTS = 500
_MOST_CAPTIONS, _LONGEST_CAPTION = 40, 26
_LETTER, _LINE = 7, 15  # About the size of a caption's letters.


def curve(values: Sequence[float], title: str) -> str:
    """A value for each epoch."""
    epochs = _spaced(len(values))
    shown = np.nan_to_num(np.asarray(values, float)[epochs], posinf=0, neginf=0)
    low, span = shown.min(), np.ptp(shown)
    levels = [(share, f"{low + share * span:.3g}") for share in ((0, 0.5, 1) if span else (0,))]
    xs, ys = epochs / max(1, len(values) - 1), (shown - low) / (span or 1)
    alt = f"{title}: from {values[0]:.3g} to {values[-1]:.3g} over {len(values)} epochs"
    return _chart(title, alt, xs, ys, levels, "epoch 1", f"{len(values):,}" * (len(values) > 1))


def precision_recall(y: np.ndarray, scores: np.ndarray, title: str) -> str:
    """Beside the precision of guessing, which is the class's share."""
    precision, recall, _ = precision_recall_curve(y, scores, drop_intermediate=True)
    # Its last point is for no threshold. A step keeps a precision up to the next recall.
    shown = _spaced(len(recall) - 1)
    xs, ys = np.append(recall[shown], 0).repeat(2)[1:-1], precision[shown].repeat(2)
    levels = [(0, ""), (y.mean(), f"{y.mean():.1%}"), (0.5, "50%"), (1, "100%")]
    return _chart(title, "A precision-recall curve", xs, ys, levels, "recall 0%", "100%")


def _spaced(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _MOST_CURVE_POINTS).round().astype(int))


def _chart(title: str, alt: str, xs: Any, ys: Any, levels: list[Any], first: str, last: str) -> str:
    """A line in the unit square, with labelled levels, and a text below each end of the x axis."""
    left, right, top, bottom = 62, 310, 12, 180
    parts = [_text(left, bottom + 18, first), _text(right, bottom + 18, last, "end")]
    for share, text in levels:
        y = bottom - (bottom - top) * share
        parts.append(f'<line x1="{left}" x2="{right}" y1="{y:.1f}" y2="{y:.1f}"/>')
        parts.append(_text(left - 6, y + 4, text, "end"))
    places = zip(left + (right - left) * xs, bottom - (bottom - top) * ys, strict=True)
    points = [f"{x:.1f},{y:.1f}" for x, y in places]
    line = " ".join([points[0], *points])  # So that a single point is a dot.
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 320 205" role="img" '
        f'aria-label="{alt}">{"".join(parts)}<polyline points="{line}"/></svg></figure>'
    )


def node_map(
    points: np.ndarray,
    ids: Sequence[str],
    groups: np.ndarray,
    names: Sequence[str],
    captions: Sequence[str],
) -> str:
    """With the largest groups in colour; −1 is none. The first captions that fit are written."""
    points = points - (points.max(axis=0) + points.min(axis=0)) / 2
    points = _SIDE / 2 + points * (_SIDE / 2 - _MARGIN) / (np.abs(points).max() or 1)
    sizes = np.bincount(groups[groups >= 0], minlength=len(names))
    largest = np.sort(np.argsort(-sizes, kind="stable")[: min(len(_COLOURS), np.sum(sizes > 0))])
    colours = dict(zip(largest.tolist(), _COLOURS, strict=False))
    radius, circles = 3 if len(points) > 300 else 6, []
    # Grey ones first, so that they hide no colour.
    for at in np.argsort(np.isin(groups, largest), kind="stable"):
        (x, y), group = points[at], groups[at]
        fill = colours.get(group, _GREY if len(names) else _COLOURS[0])
        title = escape(f"{ids[at]}: {names[group]}" if group >= 0 else str(ids[at]))
        place = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius}"'
        circles.append(f'<circle {place} fill="{fill}"><title>{title}</title></circle>')
    keys = [(colour, names[group]) for group, colour in colours.items()]
    if len(names) and not np.isin(groups, largest).all():
        keys.append((_GREY, "other or none"))
    legend = "".join(f'<li><i style="background:{c}"></i>{escape(name)}</li>' for c, name in keys)
    svg = f'<svg viewBox="0 0 {_SIDE} {_SIDE}" role="img" aria-label="A map of the nodes">'
    marks = "".join(circles + _captions(points, captions))
    return f'<div class="map">{svg}{marks}</svg><ul>{legend}</ul></div>'


def _captions(points: np.ndarray, captions: Sequence[str]) -> list[str]:
    taken, texts = list[tuple[float, float, float]](), list[str]()
    for (x, y), caption in zip(points.tolist(), captions, strict=True):
        if len(caption) > _LONGEST_CAPTION:
            caption = caption[: _LONGEST_CAPTION - 1] + "…"
        half = _LETTER * (len(caption) + 1) / 2
        x, y = min(max(x, half), _SIDE - half), max(y - 5, _LINE)
        if caption and all(abs(y - v) > 2 * _LINE or abs(x - u) > half + h for u, v, h in taken):
            taken.append((x, y, half))
            texts.append(_text(x, y, caption, "middle"))
        if len(texts) == _MOST_CAPTIONS:
            break
    return texts


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
