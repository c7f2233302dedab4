"""A few words on what moved each prediction away from the average one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from crgnn.features.columns import Category, CategoryList, Number, Text
from crgnn.features.table_encoder import TableEncoder
from crgnn.tasks.prediction.targets import Scale, Target

_MOST_REASONS, _LEAST_SHARE = 3, 0.25  # Of the first reason's effect.
_ROWS_A_BLOCK = 1024
NO_REASON = "nothing stands out"


class Feature(NamedTuple):
    """How to speak of one input of a model."""

    source: str  # The effects of the features with one source are added up.
    text: str
    form: str = "number"  # Or date, days, share or flag. That of a "note" is the text alone.
    absent: str = ""  # The text of a flag that is 0.
    centre: float = 0.0
    scale: float = 1.0

    def among(self, nodes: str) -> "Feature":
        """Its mean over some other nodes."""
        own = self._replace(source=f"{self.source} of {nodes}", text=f"{nodes}: {self.text}")
        if self.form == "flag":
            return own._replace(text=f"the share of {nodes} whose {self.text}", form="share")
        return own

    def phrase(self, value: float) -> str:
        if self.form in ("flag", "note"):
            return self.text if value > 0 or self.form == "note" else self.absent
        if np.isnan(value):
            return f"{self.text} is missing"
        # Encoding rounds, which must not turn 0 into 1e-07.
        value = value * self.scale + self.centre
        value *= abs(value) >= 1e-6 * abs(self.centre)
        if self.form == "date":
            return f"{self.text} is {np.datetime64(round(value / 86400), 'D')}"
        if self.form == "days":
            return f"{self.text} is {in_words(value / 86400)} days"
        words = f"{value:.0%}" if self.form == "share" else in_words(value)
        return f"{self.text} is {words}"


def in_words(value: float) -> str:
    return f"{float(f'{value:.6g}'):.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def features_of(encoder: TableEncoder | None, columns: Sequence[int]) -> list[Feature]:
    """Of some columns of a node table's features, which those of a matrix follow."""
    known = list(_encoded_features(encoder)) if encoder else []
    names = (f"feature {at - len(known) + 1}" for at in columns)
    return [
        known[at] if at < len(known) else Feature(name, name)
        for at, name in zip(columns, names, strict=True)
    ]


def _encoded_features(encoder: TableEncoder) -> Iterator[Feature]:
    for column in encoder.columns:
        name = column.name
        if isinstance(column, Number):
            form = "date" if column.is_date else "number"
            yield Feature(name, name, form, centre=column.centre, scale=column.scale)
            if column.marks_gaps:
                yield Feature(name, f"{name} is missing", "flag")
        elif isinstance(column, Category):
            for own in (category or "missing" for category in column.categories):
                yield Feature(name, f"{name} is {own}", "flag", f"{name} is not {own}")
        elif isinstance(column, CategoryList | Text):
            for own in column.words if isinstance(column, Text) else column.categories:
                yield Feature(name, f"{name} has {own}", "flag", f"{name} lacks {own}")
        else:
            yield from [Feature(name, f"the meaning of {name}", "note")] * column.width
    yield from [Feature("", "", "note")] * encoder.intercept


def explained_outputs(target: Target, means: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The likeliest class. Of two, the one that is likelier than usual, however rare it is."""
    is_binary = target is Target.CLASS and means.shape[1] == 2
    return (means - prior * is_binary).argmax(axis=1)


def reasons(
    features: Sequence[Feature],
    values_and_effects: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    outputs: np.ndarray,
    meaning: np.ndarray | Scale,
    wanted: np.ndarray | None,
) -> np.ndarray:
    """A text for each of the `wanted` rows, or for all, from blocks of rows × features.

    The effects are on each row's output, whose `meaning` is one of some classes, or a number.
    """
    _, groups = np.unique([feature.source for feature in features], return_inverse=True)
    summing = sp.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    is_flag = np.array([feature.form == "flag" for feature in features])
    wanted = np.arange(len(outputs)) if wanted is None else wanted
    texts = np.empty(len(wanted), object)
    unit = meaning.deviation if isinstance(meaning, Scale) else 0
    for start in range(0, len(texts), _ROWS_A_BLOCK):
        values, effects = values_and_effects(wanted[start : start + _ROWS_A_BLOCK])
        totals, rows = effects @ summing, np.arange(len(effects))
        sizes = np.abs(totals) if unit else totals
        phrases: list[list[str]] = [[] for _ in rows]
        for group in np.argsort(-sizes, axis=1, kind="stable").T[:_MOST_REASONS]:
            total, size = totals[rows, group], sizes[rows, group]
            fitness = _fitness(effects * np.sign(total)[:, None], is_flag, values > 0)
            chosen = np.where(groups == group[:, None], fitness, -np.inf).argmax(axis=1)
            for row in np.flatnonzero((size > 1e-6) & (size >= _LEAST_SHARE * sizes.max(axis=1))):
                phrase = features[chosen[row]].phrase(float(values[row, chosen[row]]))
                if phrase and unit:
                    phrase += f" ({'-' if total[row] < 0 else '+'}{in_words(size[row] * unit)})"
                phrases[row] += [phrase] * bool(phrase)
        texts[start : start + len(rows)] = ["; ".join(own) or NO_REASON for own in phrases]
    if not unit and len(meaning) == 2:
        heads = np.array([f"for {name}: " for name in meaning], object)[outputs[wanted]]
        texts = np.where(texts == NO_REASON, texts, heads + texts)
    return texts


def _fitness(effects: np.ndarray, is_flag: np.ndarray, is_set: np.ndarray) -> np.ndarray:
    """Which feature speaks for its source: what a node has says more than what it lacks."""
    return effects + np.where(is_flag, np.where(is_set & (effects >= 0), 1e3, -1e3), 0)
