"""The report's pictures, as HTML."""

import base64
import io
from collections.abc import Sequence
from html import escape

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

# Tableau's palette, without its grey.
_COLOURS = (
    "#4e79a7", "#f28e2b", "#e15759", "#76b7b2", "#59a14f", "#edc948",
    "#b07aa1", "#ff9da7", "#9c755f", "#17becf", "#1b3a5c", "#8c2d04",
)  # fmt: skip
_GREY = "#c4c4c4"
_SIDE, _MARGIN = 720, 12


def curve(values: Sequence[float], title: str) -> str:
    from matplotlib.figure import Figure  # Slow to import, and only a report needs it.

    figure = Figure(figsize=(3.4, 2.5), layout="constrained")
    axes = figure.subplots()
    epochs = np.arange(1, len(values) + 1)
    axes.plot(epochs, values, color=_COLOURS[0], marker="o" if len(values) < 10 else "")
    axes.set_xlabel("epoch")
    axes.locator_params(axis="x", integer=True, nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    alt = f"{title}: from {values[0]:.3g} to {values[-1]:.3g} over {len(values)} epochs"
    return f'<figure><figcaption>{title}</figcaption><img src="{source}" alt="{alt}"></figure>'


def node_map(z: np.ndarray, ids: np.ndarray, groups: np.ndarray, names: Sequence[str]) -> str:
    """t-SNE, with the largest groups in colour. Group −1 is none."""
    points = in_two_dimensions(z)
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    points = _SIDE / 2 + points * (_SIDE / 2 - _MARGIN) / (np.abs(points).max() or 1)
    sizes = np.bincount(groups[groups >= 0], minlength=len(names))
    largest = np.sort(np.argsort(-sizes, kind="stable")[: min(len(_COLOURS), np.sum(sizes > 0))])
    colours = dict(zip(largest.tolist(), _COLOURS, strict=False))
    radius, circles = 3 if len(z) > 300 else 6, []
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
    return f'<div class="map">{svg}{"".join(circles)}</svg><ul>{legend}</ul></div>'


def in_two_dimensions(z: np.ndarray) -> np.ndarray:
    if not np.ptp(z, axis=0).any():
        return np.zeros((len(z), 2))
    reduced = PCA(min(50, *z.shape), random_state=0).fit_transform(z)
    if len(z) < 10 or reduced.shape[1] < 3:
        return np.pad(reduced, ((0, 0), (0, 1)))[:, :2]
    perplexity = min(30, (len(z) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(reduced)
