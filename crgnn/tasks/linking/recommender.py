"""Lists on request, from arrays that are mapped from a file.

A query runs in NumPy on the caller's thread and changes nothing, so threads and forks may share it.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph
from crgnn.io.files import claimed_in_a_folder
from crgnn.io.model_file import read_model, write_model
from crgnn.tasks.linking.link_lists import check_links
from crgnn.tasks.linking.ranker import BaseRanker
from crgnn.tasks.linking.served_arrays import ServedArrays
from crgnn.wording import quoted

_FILE = "recommender.safetensors"
_SOURCE, _TARGET = 0, 1
_POPULARITY = 0.35  # Its exponent in the votes of similar items.
_NODES_A_VOTE = 16  # With fewer, a sum for every node is quicker than sorting the votes.
_NONE = np.empty(0, np.int64)

Ranking = tuple[np.ndarray, np.ndarray]  # Nodes and their scores, best first.


@dataclass(eq=False)
class Suggestions:
    """A `Recommender`'s answer: a row for each suggestion, by the ids asked for and then by rank.

    Attributes:
        ids: the id that gets the suggestion, or None for someone new.
        partners: the id that is suggested.
        ranks: the suggestion's place in its list, from 1.
        scores: as each method of `Recommender` describes them.
        reasons: a few words of evidence for each row, if they were asked for.
    """

    ids: list[Any]
    partners: list[Any]
    ranks: list[int]
    scores: list[float]
    reasons: list[str] | None = None

    def to_columns(self) -> dict[str, list[Any]]:
        """The `id`, `partner`, `rank`, `score` and any `reason`, as lists that JSON takes."""
        columns = {"id": self.ids, "partner": self.partners, "rank": self.ranks}
        reasons = {} if self.reasons is None else {"reason": self.reasons}
        return columns | {"score": self.scores} | reasons

    def to_frame(self) -> Any:
        """Those columns as a data frame."""
        import pandas as pd

        return pd.DataFrame(self.to_columns())


class Recommender:
    """Answers requests for lists, without the graph. Get one from `load` or `from_ranker`.

    An *item* is a node of the type that is suggested. Ids may be given as text or as integers.
    `id in recommender` says whether `suggest` knows an id.

    Args:
        arrays: what `load` reads.
    """

    def __init__(self, arrays: ServedArrays) -> None:
        self._arrays, self._evidence = arrays, arrays.evidence
        self._rows, self._is_target = arrays.rows.numpy(), arrays.is_target.numpy()
        self._partners, self._scores = arrays.partners.numpy(), arrays.scores.numpy()
        self._by_popularity = arrays.by_popularity.numpy()

    @classmethod
    def from_ranker(
        cls, ranker: BaseRanker, graph: Graph, k: int = 10, *, z: Any = None, names: Any = None
    ) -> Self:
        """Ranks the candidates of every node, and keeps all of them.

        Args:
            ranker: a fitted ranker.
            graph: as in `LinkRanker.suggest`.
            k: the least length of a stored list. A node has 64 to 128 candidates otherwise.
            z: the embedder's vectors of the graph. With them and with features, an item that has
                no edges has similar items too.
            names: a name for each node, which the reasons then use. A Series is matched by id.

        Returns:
            A recommender whose lists are those of `ranker.suggest(graph, k)`.
        """
        check_links(k, 1, 1)
        return cls(ServedArrays.of(ranker, graph, int(k), z, names))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Maps a saved recommender into memory, and checks its checksum.

        Args:
            folder: one that `save` or `crgnn links --save-recommender` wrote.

        Returns:
            The recommender. It keeps its lists when a new one is saved to the folder.

        Raises:
            ValueError: if the file is damaged, or from a newer release.
        """
        path = Path(folder).expanduser()
        path = path if path.is_file() else path / _FILE
        return cls(read_model(path, ServedArrays, "recommender", "save it again"))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes one file into a folder. It replaces an earlier one only once it is whole.

        Args:
            folder: it is made if it does not exist.
        """
        with claimed_in_a_folder(path := file_in(folder)):
            write_model(path, self._arrays, "recommender")

    def __contains__(self, node: Any) -> bool:
        return bool(len(self._nodes([node], _SOURCE, skip_unknown=True)))

    def suggest(
        self,
        ids: Any,
        k: int = 10,
        *,
        exclude: Any = (),
        among: Any = None,
        reasons: bool = False,
        skip_unknown: bool = False,
    ) -> Suggestions:
        """Gives the lists of nodes that the graph had.

        Args:
            ids: one id, or several.
            k: the length of a list. It is shorter only if fewer items are left.
            exclude: items to leave out, besides those that the ranker never offers the node.
            among: the only items to choose from.
            reasons: also give the evidence for each suggestion.
            skip_unknown: pass over unknown items in `exclude` and `among`.

        Returns:
            The ranker's lists and probabilities. If a node's candidates run out, the best other
            items follow in the order of `suggest_for`, with the score 0.

        Raises:
            ValueError: if an id is unknown.
        """
        nodes, lists = self._nodes(ids, _SOURCE), []
        choice = self._choice(k, exclude, among, skip_unknown)
        for node in nodes.tolist():
            partners, scores = self._partners[self._rows[node]], self._scores[self._rows[node]]
            kept = np.flatnonzero(choice.allows(partners) & (partners >= 0))[:k]
            partners, scores = partners[kept], scores[kept]
            if len(kept) < k:
                seeds, _ = _row(self._evidence.partners, node)
                taken = np.union1d(_row(self._arrays.taken, node)[0], partners)
                more, _ = self._voted(seeds, taken, choice, k - len(kept))
                partners, scores = np.append(partners, more), np.append(scores, np.zeros(len(more)))
            lists.append((partners, scores))
        answer, pairs = self._answer(nodes, lists, _SOURCE)
        if reasons:
            answer.reasons = self._evidence.reasons(pairs, self._names).tolist()
        return answer

    def suggest_for(
        self,
        items: Any,
        k: int = 10,
        *,
        exclude: Any = (),
        among: Any = None,
        reasons: bool = False,
        skip_unknown: bool = False,
    ) -> Suggestions:
        """Gives a list for someone new. Each of their items votes for the items most like it.

        Args:
            items: the ids of what they have, which is never suggested. With none, the list has the
                most popular items.
            k: the length of the list. It is shorter only if fewer items are left.
            exclude: other items to leave out.
            among: the only items to choose from.
            reasons: also give the evidence for each suggestion.
            skip_unknown: pass over unknown items.

        Returns:
            One list. A score is the item's share of the votes, which may be 0.

        Raises:
            ValueError: if an item is unknown.
        """
        seeds = np.unique(self._nodes(items, _TARGET, skip_unknown))
        ranking = self._voted(seeds, seeds, self._choice(k, exclude, among, skip_unknown), k)
        answer, pairs = self._answer(np.zeros(1, np.int64), [ranking], None)
        if reasons:
            own = sp.csr_array((np.ones(len(seeds)), seeds, [0, len(seeds)]), (1, len(self._rows)))
            answer.reasons = self._evidence.reasons(pairs, self._names, own).tolist()
        return answer

    def similar(
        self,
        items: Any,
        k: int = 10,
        *,
        exclude: Any = (),
        among: Any = None,
        skip_unknown: bool = False,
    ) -> Suggestions:
        """Gives the items that the same nodes have. Features decide for an item without edges.

        Args:
            items: the id of one item, or of several.
            k: the longest that a list may be. At most 100 similar items are stored for each.
            exclude: items to leave out.
            among: the only items to choose from.
            skip_unknown: pass over unknown items in `exclude` and `among`.

        Returns:
            A list for each item, without the item itself. The scores are cosines.

        Raises:
            ValueError: if an item is unknown.
        """
        nodes, lists = self._nodes(items, _TARGET), []
        choice = self._choice(k, exclude, among, skip_unknown)
        for node in nodes.tolist():
            others, cosines = self._alike(node)
            kept = np.flatnonzero(choice.allows(others))
            kept = kept[_best(cosines[kept], k)]
            lists.append((others[kept], cosines[kept]))
        return self._answer(nodes, lists, _TARGET)[0]

    def _nodes(self, ids: Any, side: int, skip_unknown: bool = False) -> np.ndarray:
        is_one = isinstance(ids, str | bytes) or not isinstance(ids, Iterable)
        if not (texts := [*map(str, [ids] if is_one else getattr(ids, "tolist", lambda: ids)())]):
            return _NONE
        nodes = [-1] * len(texts)
        for place, node in self._arrays.ids.find(texts):
            if self._is_target[node] if side == _TARGET else self._rows[node] >= 0:
                nodes[place] = node
        if -1 in nodes and not skip_unknown:
            kind, text = self._arrays.types[side], quoted(texts[nodes.index(-1)])
            advice = "; suggest_for gives someone new a list from their items" * (side == _SOURCE)
            raise ValueError(f"the recommender knows no {kind} with the id {text}{advice}")
        return np.array([node for node in nodes if node >= 0], np.int64)

    def _choice(self, k: int, exclude: Any, among: Any, skip_unknown: bool) -> "_Choice":
        check_links(k, 1, 1)
        excluded = self._nodes(() if exclude is None else exclude, _TARGET, skip_unknown)
        allowed = None if among is None else np.unique(self._nodes(among, _TARGET, skip_unknown))
        return _Choice(np.sort(excluded), allowed)

    def _alike(self, item: int) -> Ranking:
        found = _row(self._evidence.nearest_targets, item)
        return found if len(found[0]) else _row(self._arrays.closest, item)

    def _voted(self, seeds: np.ndarray, taken: np.ndarray, choice: "_Choice", k: int) -> Ranking:
        """The items that are most like the seeds, and then those without votes. `taken` ascends."""
        rows = [(_NONE, np.empty(0)), *map(self._alike, seeds.tolist())]
        voted, votes = map(np.concatenate, zip(*rows, strict=True))
        if len(self._rows) < _NODES_A_VOTE * len(voted):
            voted = np.flatnonzero((sums := np.bincount(voted, votes)) > 0)
            votes = sums[voted]
        else:
            voted, places = np.unique(voted, return_inverse=True)
            votes = np.bincount(places, votes)
        kept = choice.allows(voted) & ~_is_in(voted, taken)
        weighed = self._weighed(voted[kept], votes[kept])
        best = _best(weighed, k)
        items, shares = voted[kept][best], weighed[best] / weighed.sum()
        if len(items) == k:
            return items, shares
        popular = self._by_popularity[: k + len(taken) + len(choice.excluded)]
        rest = popular if choice.allowed is None else choice.allowed
        rest = rest[choice.allows(rest) & ~_is_in(rest, taken) & ~_is_in(rest, voted)]
        if choice.allowed is not None:  # Few of those have votes, but their similar items may.
            rest = rest[_best(self._evidence.popularity(rest), len(rest))]
            of_all = np.zeros(len(self._rows), np.float32)
            of_all[voted] = votes
            rest = rest[
                _best(self._weighed(rest, self._evidence.nearest_targets[rest] @ of_all), k)
            ]
        rest = rest[: k - len(items)]
        return np.append(items, rest), np.append(shares, np.zeros(len(rest)))

    def _weighed(self, items: np.ndarray, votes: np.ndarray) -> np.ndarray:
        return votes * self._evidence.popularity(items).clip(min=1) ** _POPULARITY

    def _answer(
        self, nodes: np.ndarray, lists: list[Ranking], side: int | None
    ) -> tuple[Suggestions, np.ndarray]:
        """With each row's pair of nodes."""
        lengths = [len(partners) for partners, _ in lists]
        partners, scores = map(np.concatenate, zip((_NONE, np.empty(0)), *lists, strict=True))
        ids = [None] if side is None else self._ids(nodes, side)
        answer = Suggestions(
            [own for own, length in zip(ids, lengths, strict=True) for _ in range(length)],
            self._ids(partners, _TARGET),
            [rank for length in lengths for rank in range(1, length + 1)],
            scores.tolist(),
        )
        return answer, np.array([nodes.repeat(lengths), partners])

    def _ids(self, nodes: np.ndarray, side: int) -> list[Any]:
        texts = self._arrays.ids.take(nodes)
        return [*map(int, texts)] if self._arrays.are_whole[side] else texts

    def _names(self, nodes: np.ndarray) -> list[str]:
        return (self._arrays.names or self._arrays.ids).take(nodes)


def file_in(folder: str | os.PathLike[str]) -> Path:
    if (folder := Path(folder).expanduser()).is_file():
        raise ValueError(f"cannot write {folder}: it is a file, and a recommender is a folder")
    return folder / _FILE


@dataclass
class _Choice:
    """Both ascend."""

    excluded: np.ndarray
    allowed: np.ndarray | None

    def allows(self, items: np.ndarray) -> np.ndarray:
        free = ~_is_in(items, self.excluded)
        return free if self.allowed is None else free & _is_in(items, self.allowed)


def _is_in(items: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(items), bool)
    return ascending.take(ascending.searchsorted(items), mode="clip") == items


def _best(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest, with ties to the earlier."""
    places = np.arange(len(scores))
    if k < len(scores):
        places = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return places[(-scores[places]).argsort(kind="stable")[:k]]


def _row(matrix: sp.csr_array, node: int) -> Ranking:
    entries = slice(matrix.indptr[node], matrix.indptr[node + 1])
    return matrix.indices[entries], matrix.data[entries]
