"""Whether two columns of whole numbers count the same nodes, or meet only by chance.

If users and items are numbered apart, user 7 has nothing to do with item 7. Each measure below is
compared with what it would then be: after the targets are shuffled, shifted or dealt out again.
"""

import numpy as np
import scipy  # It loads scipy.special only if that is used.
import scipy.sparse as sp

_SHIFTS, _NEAR = (-2, -1, 1, 2), 10
_FAR, _UNLIKELY = 3, 0.01
_TESTED_EDGES, _FEWEST_IDS, _MANY_IDS = 2_000, 5, 50


def may_be_two_types(sources: np.ndarray, targets: np.ndarray, significance: float) -> bool:
    """Whether the columns use different numbers, as two counts of different things would."""
    a, b = np.unique(sources), np.unique(targets)
    if min(len(a), len(b)) < _FEWEST_IDS:
        return False
    for own, other in ((a, b), (b, a)):
        inside = own[(other[0] <= own) & (own <= other[-1])]
        alone = (np.isin(inside, other, invert=True).sum() + 1) / (len(inside) + 2)
        if alone ** (len(own) - len(inside)) < significance:  # Many lie beyond the other's range.
            return True
    fewest = min(len(a), len(b))
    return fewest >= _MANY_IDS and _FEWEST_IDS * np.isin(a, b).sum() < fewest


def shows_one_type(sources: np.ndarray, targets: np.ndarray) -> bool:
    step = max(int(np.gcd.reduce(np.concatenate([sources, targets]) - sources[0])), 1)
    a, b = np.unique(sources), np.unique(targets)
    by_chance = np.mean([np.isin(a + shift * step, b).sum() for shift in _SHIFTS])
    if _is_far_more(np.isin(a, b).sum(), by_chance):
        return True
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(targets)
    for order in (np.less_equal, np.greater_equal):  # Each edge may start at its lower number.
        if _is_far_less(_NEAR * order(sources, targets).sum(), order(sources, shuffled).sum()):
            return True
    ids, numbers = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    u, v = np.split(numbers, 2)
    outgoing, incoming = (np.bincount(own, minlength=len(ids)) for own in (u, v))
    # By chance, an edge would be a self-loop as often as it misses being one by a few numbers.
    loops = (u == v).sum()
    near = ((np.abs(u - v) <= _NEAR).sum() - loops) / (2 * _NEAR)
    expected = max(outgoing @ incoming.astype(float) / len(u), near)
    are_added = 2 * loops > len(a) and _is_far_more(loops / _FAR, expected)
    if _is_far_less(loops, near) or are_added:
        return True
    # Where groups of users like the items of the same numbers, loops and triangles both abound.
    alignment = max(loops / max(expected, 1), 1)
    by_degree = np.lexsort((rng.random(len(ids)), incoming))[-len(b) :]
    dealt = np.arange(len(ids))
    dealt[by_degree] = np.roll(by_degree, 1)
    found, *others = (_closed(u, own, len(ids)) for own in (v, dealt[v], (v + 1) % len(ids)))
    return any(map(_is_far_more, found, alignment * np.max(others, axis=0)))


def is_mutual(sources: np.ndarray, targets: np.ndarray) -> bool:
    """Whether far more edges are also listed in reverse than if the targets were shifted."""
    ids, numbers = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    u, v = np.split(numbers, 2)
    found, *others = (_closed(u, (v + shift) % len(ids), len(ids))[0] for shift in (0, *_SHIFTS))
    return _is_far_more(found, max(others))


def _closed(u: np.ndarray, v: np.ndarray, count: int) -> tuple[int, int]:
    """Of some edges, those that are also listed in reverse, and their common neighbours."""
    u, v = u[u != v], v[u != v]
    if not len(u):
        return 0, 0
    edges = sp.csr_array((np.ones(len(u), bool), (u, v)), (count, count))
    step, both = 1 + len(u) // _TESTED_EDGES, edges + edges.T
    u, v = u[::step], v[::step]
    return int(edges[v, u].sum()), int(both[u].multiply(both[v]).nnz)


def _is_far_more(found: float, expected: float) -> bool:
    return bool(
        found > _FAR * expected and scipy.special.pdtr(found - 1, expected + 1) > 1 - _UNLIKELY / 10
    )


def _is_far_less(found: float, expected: float) -> bool:
    return bool(_FAR * found < expected and scipy.special.pdtr(found, expected) < _UNLIKELY)
