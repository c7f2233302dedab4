"""Fits a forecaster: on the first rows, weighed on the next, and scored on the last."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from crgnn.embedder import Embedder
from crgnn.graph.edge_rows import without_placeholders
from crgnn.graph.label_rows import LabelRows
from crgnn.tables.ids import as_text
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.forecasting.forecaster import (
    FRESH,
    LAST_LABEL,
    LINEAR,
    METHODS,
    PRIOR,
    TREES,
    VECTORS,
    Forecaster,
    Inputs,
    Methods,
    Reader,
    known_of,
    values_of,
)
from crgnn.tasks.forecasting.history import History
from crgnn.tasks.forecasting.rank_model import RankModel
from crgnn.tasks.forecasting.snapshot import Snapshot
from crgnn.tasks.forecasting.timeline import Timeline, times_of
from crgnn.tasks.prediction.cross_validation import (
    CAUTION,
    NEGLIGIBLE,
    HeldOut,
    mixing_weights,
    prior_name,
)
from crgnn.tasks.prediction.intervals import Intervals
from crgnn.tasks.prediction.linear_model import LinearModel, LinearSolver
from crgnn.tasks.prediction.targets import Scale, Target

_MOST_ROWS = 125_000  # To learn from. The others still count as earlier labels.
_HALF_LIVES = (1, 6, 36)  # In steps between labels.
_SNAPSHOT_SHARE, _FEWEST_WITH_VECTORS, _C = 0.3, 30, 0.1
_FEWEST_ERRORS, _CAUTION_A_ROW = 400, 0.25
_MOST_ROUNDS, _FEWEST_ROUNDS = 400, 30
_SETTINGS = {"learning_rate": 0.05, "max_depth": 4, "max_bin": 63, "lambda_l2": 10}
_SETTINGS |= {"feature_fraction": 0.3, "feature_fraction_bynode": 1}
_LADDER = {  # Each baseline mixes these methods, and those above it.
    "the node's own columns": [TREES[0], LINEAR[0]],
    "with its own rows": [TREES[1], LINEAR[1]],
    "with the second hop too": [TREES[2], LINEAR[2]],
    "with the vectors too": [VECTORS],
}


class Learned(NamedTuple):
    forecaster: Forecaster
    held_out: HeldOut  # Its rows are places among the labelled rows that were given.
    is_forecast: bool  # False if the held-out rows share their date with the training rows.


class _Later(NamedTuple):
    """The rows that each method predicted without having learned from them."""

    rows: np.ndarray
    times: np.ndarray
    y: Tensor
    logits: Tensor


def learn(
    timeline: Timeline, rows: LabelRows, target: Target, delay: float, embedder: Embedder, seed: int
) -> Learned:
    """From labelled rows, and from nothing that is dated after the last of them."""
    ranked = np.lexsort((rows.nodes, rows.times))
    drawn = ranked[np.random.default_rng(seed).permutation(len(rows))[:_MOST_ROWS]]
    order = drawn[rows.times[drawn].argsort(kind="stable")]
    nodes, times = rows.nodes[order], rows.times[order]
    second = _cut(times, 0.8)
    first = _cut(times[:second], 0.75)
    folds = [
        (_before(times, first, delay), slice(first, second)),
        (_before(times, second, delay), slice(second, None)),
    ]
    reader = _reader(timeline, rows, order[:second], target, delay, embedder)
    known, y = known_of(rows, reader), reader.y_of(rows)[order]
    inputs = reader.inputs(timeline, known, nodes, times)
    device = timeline.graph.device
    fitter, parts = _Fitter(reader, inputs, y, seed, device), list[Tensor]()
    for train, held in folds:
        methods = fitter.fit(train, fitter.usable, stop_on=held if not parts else None)
        fresh = inputs.take(held)
        # A user may predict far ahead of the last label. These rows show what to trust then.
        frozen = np.minimum(reader.cutoffs(times[held]), times[train][-1])
        earlier = reader.labels.at(timeline, known, nodes[held], times[held], frozen)
        stale = fresh._replace(x=np.hstack([fresh.x[:, : -earlier.shape[1]], earlier]))
        parts.append(torch.stack([methods.logits(reader, own, device) for own in (fresh, stale)]))
    both, truth, usable = torch.cat(parts, dim=2), torch.from_numpy(y[first:]), fitter.usable
    count = max(_FEWEST_ERRORS, len(order) // 10)  # Errors change, so intervals take the latest.
    later = _Later(order[first:], times[first:], truth, both[FRESH])
    held_out = _scored(later, second - first, count, target, usable, device)
    weights = torch.stack(
        [_weights(own, truth, times[first:], target, usable, device) for own in both]
    )
    methods = fitter.fit(slice(None), weights.any(dim=0).numpy())
    intervals = []
    if target is Target.NUMBER:
        values = values_of(rows)[order[first:][-count:]]
        for logits in torch.einsum("cm,cmro->cro", weights, both[:, :, -count:]):
            intervals.append(Intervals.fit(reader.scale.restored(logits), values))
    forecaster = Forecaster(
        reader if methods.on_vectors else replace(reader, snapshot=None),
        methods,
        weights,
        intervals,
        rows.has_dates,
        as_text(timeline.graph.ids[known.nodes]),
        torch.from_numpy(known.times),
        torch.from_numpy(known.y),
        timeline.graph.schema,
    )
    return Learned(forecaster, held_out, bool(times[second - 1] < times[second]))


def _scored(
    later: _Later, cut: int, count: int, target: Target, usable: np.ndarray, device: torch.device
) -> HeldOut:
    """The rows from the `cut` on, with weights from those before it."""
    rows, times, y, logits = later

    def mixed(chosen: np.ndarray) -> Tensor:
        weights = _weights(logits[:, :cut], y[:cut], times[:cut], target, chosen, device)
        return torch.tensordot(weights, logits, 1)

    baselines, chosen, ours = {}, np.arange(METHODS) == PRIOR, mixed(usable)
    for name, own in _LADDER.items():
        if usable[own].all():
            chosen[own] = True
            baselines[name] = mixed(chosen)[cut:]
    baselines["the last known label"] = logits[LAST_LABEL, cut:]
    baselines[prior_name(target)] = logits[PRIOR, cut:]
    # Each stretch gets its intervals from the `count` rows before its first date.
    starts = np.unique(times.searchsorted(times[cut :: 1 + count // 4]).clip(min=cut)).tolist()
    tuned_on = [
        (end - start, rows[:start][-count:], ours[:start][-count:])
        for start, end in pairwise([*starts, len(rows)])
    ]
    return HeldOut(rows[cut:], ours[cut:], baselines, tuned_on)


def _reader(
    timeline: Timeline,
    rows: LabelRows,
    seen: np.ndarray,
    target: Target,
    delay: float,
    embedder: Embedder,
) -> Reader:
    """Fitted on the rows `seen`, so that the scored ones have no say in it."""
    nodes, times = rows.nodes[seen], rows.times[seen]
    step = _step(nodes, times) or _step_of_edges(timeline, times[-1])
    half_lives = [step * factor for factor in _HALF_LIVES]
    history = History.fit(timeline, rows.type, nodes, times, half_lives, rows.has_dates)
    snapshot = Snapshot.fit(timeline, times[int(_SNAPSHOT_SHARE * len(times))], embedder)
    if target is Target.NUMBER:
        return Reader(target, [], Scale.of(values_of(rows)[seen]), [0.0], history, snapshot, delay)
    prior = (rows.labels[seen].sum(axis=0) + 0.5) / (len(seen) + 1)
    return Reader(
        target, rows.classes.tolist(), Scale(0, 1), prior.tolist(), history, snapshot, delay
    )


def _step(nodes: np.ndarray, times: np.ndarray) -> float:
    """The usual time between a node's labels, or else between dates. It is 0 if there is one."""
    order = np.lexsort((times, nodes))
    gaps = np.diff(times[order])[np.diff(nodes[order]) == 0]
    if np.count_nonzero(gaps) > len(times) / 4:
        return float(np.median(gaps[gaps > 0]))
    gaps = np.diff(np.unique(times))
    return float(max(np.median(gaps), gaps.sum() / 200)) if len(gaps) else 0.0


def _step_of_edges(timeline: Timeline, until: float) -> float:
    timed = (own for own in timeline.rows.values() if own.times is not None)
    times = [without_placeholders(times_of(own), own.has_dates) for own in timed]
    start = min((own[np.isfinite(own)].min(initial=until) for own in times), default=until)
    return float(until - start) / _HALF_LIVES[-1] or 1.0


def _cut(times: np.ndarray, share: float) -> int:
    """Near that share of the rows: between two dates, unless that leaves too few on one side."""
    starts = 1 + np.flatnonzero(np.diff(times))
    starts = starts[(starts >= 0.3 * len(times)) & (starts <= 0.95 * len(times))]
    wanted = round(share * len(times))
    return int(starts[np.abs(starts - wanted).argmin()]) if len(starts) else wanted


def _before(times: np.ndarray, cut: int, delay: float) -> slice:
    """The rows whose labels were known at the cut, but at least half of those before it."""
    return slice(int(np.clip(times.searchsorted(times[cut] - delay, "right"), cut // 2, cut)))


def _weights(
    logits: Tensor,
    y: Tensor,
    times: np.ndarray,
    target: Target,
    usable: np.ndarray,
    device: torch.device,
) -> Tensor:
    """Rows of one date err together, so a few dates must not move the weights far from even ones.

    For that reason too the prior gets just what the others leave, and cannot follow a date's level.
    """
    start, levels = np.eye(METHODS)[PRIOR], np.flatnonzero(usable[TREES])
    for level in (even := levels[levels > 0] if levels.any() else levels):
        start[[TREES[level], LINEAR[level]]] = 0.5 / len(even)
    is_method = np.arange(METHODS) != PRIOR
    caution = CAUTION + _CAUTION_A_ROW * len(times) / len(np.unique(times))
    moved = logits - logits[PRIOR] * torch.from_numpy(is_method)[:, None, None]
    weights = mixing_weights(moved, y, target, start, usable & is_method, device, caution)
    weights[weights < NEGLIGIBLE] = 0
    weights[PRIOR] -= weights[is_method].sum()
    return weights


class _Fitter:
    """The first fit finds how many rounds the trees can use."""

    def __init__(
        self, reader: Reader, inputs: Inputs, y: np.ndarray, seed: int, device: torch.device
    ) -> None:
        self._device = device
        self._target, self._inputs, self._y, self._seed = reader.target, inputs, y, seed
        self._widths = np.cumsum([len(own) for own in reader.features])
        self._rounds = dict.fromkeys(TREES, _MOST_ROUNDS)
        x = np.nan_to_num(inputs.x, nan=-1e30)
        self._varies = np.flatnonzero(x.min(axis=0) < x.max(axis=0))
        self.usable = np.ones(METHODS, bool)
        self.usable[TREES] = np.diff(self._varies.searchsorted(self._widths), prepend=0) > 0
        self.usable[LINEAR] = self.usable[TREES]
        self.usable[VECTORS] = inputs.z is not None

    def fit(self, rows: slice, wanted: np.ndarray, stop_on: slice | None = None) -> Methods:
        trees = [self._trees(at, rows, stop_on) if wanted[at] else None for at in TREES]
        x, y = self._inputs.x[rows], self._y[rows]
        linear = [
            RankModel.fit(x, y, self._columns(level), self._target, self._device)
            if wanted[at]
            else None
            for level, at in enumerate(LINEAR)
        ]
        return Methods(trees, linear, self._on_vectors(rows) if wanted[VECTORS] else None)

    def _columns(self, level: int) -> np.ndarray:
        return self._varies[self._varies < self._widths[level]]

    def _trees(self, at: int, rows: slice, stop_on: slice | None) -> BoostedTrees:
        columns = self._columns(TREES.index(at))
        x, y = self._inputs.x, self._y
        check = stop_on and (x[stop_on][:, columns], y[stop_on])
        leaves = {"min_data_in_leaf": int(np.clip(len(y[rows]) // 100, 5, 60))}
        settings: dict[str, Any] = _SETTINGS | leaves | {"rounds": self._rounds[at]}
        trees = self._target.trees(x[rows][:, columns], y[rows], self._seed, check, **settings)
        if stop_on:  # More rows bear more rounds.
            self._rounds[at] = max(_FEWEST_ROUNDS, round(1.2 * trees.roots.shape[1]))
        return trees._replace(columns=torch.from_numpy(columns)[trees.columns])

    def _on_vectors(self, rows: slice) -> LinearModel | None:
        assert self._inputs.z is not None
        z, y = self._inputs.z[rows], self._y[rows]
        if (has := z.any(axis=1)).sum() < _FEWEST_WITH_VECTORS:
            return None
        return LinearSolver(z[has], torch.from_numpy(y[has]), self._target, self._device).fit(_C)
