"""Link prediction under the paper's protocol."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from crgnn.paper.node_scores import Scores
from crgnn.runtime.generators import seeded
from crgnn.tasks import EdgeSplit

Scorer = Callable[[Tensor], Tensor]  # From 2 × n pairs to n scores.

_HIDDEN, _BATCH, _RATE = 64, 512, 1e-3
_CHECKS, _STEPS_A_CHECK = 10, 30


def link_auc(z: np.ndarray, split: EdgeSplit) -> Scores:
    """The test AUC in %: of the scorer that is best on the validation edges, and of the cosine.

    The paper trains a link predictor, and does not say which.
    """

    @torch.no_grad()
    def auc(score: Scorer, edges: np.ndarray, others: np.ndarray) -> float:
        pairs = torch.from_numpy(np.hstack([edges, others]))
        return 100 * float(roc_auc_score(np.arange(pairs.shape[1]) < edges.shape[1], score(pairs)))

    with seeded(0):
        results = [
            (
                auc(s, split.validation, split.validation_negatives),
                auc(s, split.test, split.test_negatives),
            )
            for s in _scorers(torch.tensor(z, dtype=torch.float32), split.train.edge_index)
        ]
    return {"auc": [max(results, key=lambda both: both[0])[1]], "cosine": [results[0][1]]}


def _scorers(z: Tensor, edges: Tensor) -> Iterator[Scorer]:
    """The cosine, the dot product, then an MLP on the ends' product at stages of its training."""
    unit = normalize(z)
    yield lambda pairs: unit[pairs].prod(dim=0).sum(dim=1)
    yield lambda pairs: z[pairs].prod(dim=0).sum(dim=1)
    inputs = z / z[edges[:, :_BATCH]].prod(dim=0).std().sqrt()
    mlp = torch.nn.Sequential(
        torch.nn.Linear(z.shape[1], _HIDDEN), torch.nn.ReLU(), torch.nn.Linear(_HIDDEN, 1)
    )

    def predict(pairs: Tensor) -> Tensor:
        return mlp(inputs[pairs[0]] * inputs[pairs[1]])[:, 0]

    optimizer = torch.optim.Adam(mlp.parameters(), _RATE)
    truth = (torch.arange(2 * _BATCH) < _BATCH).float()
    for _ in range(_CHECKS):
        for _ in range(_STEPS_A_CHECK):
            linked = edges[:, torch.randint(edges.shape[1], (_BATCH,))]
            pairs = torch.cat([linked, torch.randint(len(z), (2, _BATCH))], dim=1)
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(predict(pairs), truth).backward()
            optimizer.step()
        yield predict
