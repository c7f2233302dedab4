"""Places in the lists for the targets that have features and no edge yet, such as new films.

None of them is as likely as a favourite, so they would never be offered, and never get an edge.
"""

from dataclasses import replace

import numpy as np
import torch

from crgnn.tasks.linking.candidates import Candidates
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.scorer import Scorer

_PLACES, _SAMPLED = 10, 1000
_LARGEST = 20.0  # In logits.


def sampled_sources(edges: Edges) -> np.ndarray:
    """The same whichever nodes want lists, so that a node's list does not depend on the others."""
    return np.sort(np.random.default_rng(0).permutation(edges.sources)[:_SAMPLED])


def with_fair_share(index: Candidates, scorer: Scorer, edges: Edges, most: float) -> Candidates:
    """With a bonus by which they get their share of the targets, up to `most`.

    One bonus serves all lists, so they enter those where they cost least. Only a log shows how
    likely they really are, so only there do they keep any more places that the scorer gives them.
    """
    is_new = edges.tensor(np.bincount(edges.new_targets, minlength=edges.num_nodes) > 0)
    nodes, gaps = sampled_sources(edges), []
    for _, lists in index.in_blocks(nodes):
        logs = scorer.probabilities(lists).clamp(min=0).log()
        new, places = is_new[lists.candidates], min(_PLACES, logs.shape[1])
        theirs, others = (logs.where(own, -torch.inf).topk(places).values for own in (new, ~new))
        gaps.append(others.flip(1) - theirs)  # The j-th best takes the j-th place from the end.
    needed = torch.cat(gaps).ravel().nan_to_num(torch.inf, torch.inf, -torch.inf).sort().values
    wanted = round(len(needed) * min(most, len(edges.new_targets) / len(edges.targets)))
    needed = needed[: wanted + 1]
    needed = needed[needed < torch.inf].clamp(min=-_LARGEST)
    bonus = float(needed[-2:].mean()) if wanted and len(needed) else -_LARGEST
    return replace(index, bonus=is_new * (bonus if edges.times is None else max(bonus, 0)))
