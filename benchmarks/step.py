"""One training step of the default, beside the same step in plain PyTorch.

It reads the graphs in $CRGNN_DATA. All contenders take turns on the same few batches, which are
sampled beforehand, and their losses and gradients are compared first. The plain steps sum with
embedding_bag from contiguous tables, and multiply each distinct anchor by the negatives once.
Where the free vectors move, one leaves their sparse gradient to torch's SparseAdam. The other
computes it by a transposed product, and runs the fused Adam on copies of the touched rows.
"""

import copy
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, softplus
from torch.optim.adam import adam

import crgnn
from benchmarks.harness import Run, check_close, pooled, race, wall_clock
from benchmarks.links_quality import data_folder, gowalla
from benchmarks.report import Report, new_parser, print_table
from crgnn import ops
from crgnn.objectives.hidden_edges import TEMPERATURE
from crgnn.training.step import Step

_BATCHES = 4
_ADAM: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}
_sums = partial(embedding_bag, mode="sum", include_last_offset=True)


def _enron() -> crgnn.Graph:
    return crgnn.load(data_folder() / "enron/email-Enron.txt.gz")


def _arxiv() -> crgnn.Graph:
    return crgnn.Graph(sp.load_npz(data_folder() / "arxiv-structure/adj_full.npz") != 0)


CASES: dict[str, tuple[str, Callable[[], crgnn.Graph], dict[str, Any]]] = {
    "enron": ("Enron", _enron, {}),
    "enron-with-reg": ("Enron, with Contrast-Reg", _enron, {"reg_weight": 1}),
    "gowalla": ("Gowalla", lambda: gowalla()[0], {}),
    "arxiv": ("arxiv's edges at width 256", _arxiv, {"dim": 256}),
}


class PlainStep:
    """For a graph without features. It shares the encoder's curves, which are plain already."""

    def __init__(self, learner: Any, x: Tensor, lr: float, by_torch: bool) -> None:
        self.module, self.reg = copy.deepcopy((learner.encoder.module, learner.reg))
        self._reg_weight, self._lr, self._by_torch = learner.reg_weight, lr, by_torch
        widths = self.module.widths[1:]
        self._fixed, self._free = (own.contiguous() for own in x[:, : sum(widths)].split(widths, 1))
        self._moves, self._rng = bool(len(learner.objective.inputs)), copy.deepcopy(learner.rng)
        parameters = [*self.module.parameters(), *self.reg.parameters()]
        self.optimisers: list[Any] = [torch.optim.Adam(parameters, lr, fused=True)]
        if self._moves and by_torch:
            self.optimisers.append(torch.optim.SparseAdam([self._free.requires_grad_()], lr))
        elif self._moves:
            self._state = [self._free, *torch.zeros(2, *self._free.shape, device=x.device)]
            self._room, self._count = x.new_empty(3, *self._free.shape), x.new_zeros(())

    @property
    def free_means(self) -> Tensor:
        return self.optimisers[1].state[self._free]["exp_avg"] if self._by_torch else self._state[1]

    def __call__(self, batch: Any) -> Tensor:
        block, nodes = batch.first_matrix, batch.nodes
        columns, count = block.indices.long(), block.shape[0]
        weights = self.module.weights(block, batch.degrees, batch.loops)
        fixed = _sums(nodes[columns], self._fixed, block.indptr, per_sample_weights=block.values)
        products = [(columns, weights)]
        if self._reg_weight:
            self._rng.state.fill_(batch.seed)
            shuffle = batch.x_types.random_permutation(next(self._rng))
            products.append((shuffle[columns], block.values))
        sums = [
            _sums(nodes[own], self._free, block.indptr, per_sample_weights=values, sparse=True)
            for own, values in products
        ]
        for own in sums:
            own.requires_grad_().retain_grad()
        loss = self._loss(self._joined(fixed, sums[0], batch.degrees[:count]), batch.contrasts)
        if self._reg_weight:
            r = ops.random_uniform(len(self.reg.weight), next(self._rng))
            term = ops.reference.contrast_reg_loss(sums[0], sums[1], self.reg.weight @ r)
            loss = loss + self._reg_weight * term
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        if self._moves and not self._by_torch:
            self._update(batch, products, [own.grad for own in sums])
        return loss.detach()

    def _joined(self, fixed: Tensor, free: Tensor, degrees: Tensor) -> Tensor:
        """One factor for each part does both normalisations."""
        lengths = self.module.lengths(degrees)[:, 1:]
        norms = torch.stack([part.norm(dim=1) for part in (fixed, free)], dim=1)
        present = torch.nn.functional.pad(norms > 0, (0, 1), value=True)
        lengths = normalize(lengths * present)
        factors = lengths[:, :2] / norms.clamp(min=1e-5)
        return torch.cat([fixed * factors[:, :1], free * factors[:, 1:], lengths[:, 2:]], dim=1)

    def _loss(self, z: Tensor, contrasts: list[list[Tensor]]) -> Tensor:
        terms = []
        for anchors, positives, negatives in contrasts:
            distinct, places = anchors.unique(return_inverse=True)
            own = z if len(contrasts) == 1 else z.index_select(0, distinct)
            logits = own @ (z.index_select(0, negatives) / TEMPERATURE).T
            # The fused log_softmax is quicker than logsumexp.
            normalisers = logits[:, 0] - logits.log_softmax(dim=1)[:, 0]
            products = torch.linalg.vecdot(z.index_select(0, anchors), z.index_select(0, positives))
            terms.append(normalisers[anchors if own is z else places] - products / TEMPERATURE)
        return softplus(torch.cat(terms)).mean()

    @torch.no_grad()
    def _update(self, batch: Any, products: list[tuple[Tensor, Tensor]], grads: list[Any]) -> None:
        block, nodes = batch.first_matrix, batch.nodes
        columns, values = (torch.cat(parts) for parts in zip(*products, strict=True))
        rows = torch.cat([block.entry_rows() + at * block.shape[0] for at in range(len(grads))])
        order = columns.argsort(stable=True)
        starts = torch.nn.functional.pad(columns.bincount(minlength=len(nodes)).cumsum(0), (1, 0))
        stacked = grads[0] if len(grads) == 1 else torch.cat(grads)
        grad = _sums(rows[order], stacked, starts, per_sample_weights=values[order])
        free, means, squares = copies = [
            torch.index_select(table, 0, nodes, out=room[: len(nodes)])
            for table, room in zip(self._state, self._room, strict=True)
        ]
        adam([free], [grad], [means], [squares], [], [self._count], lr=self._lr, **_ADAM)
        for table, own in zip(self._state, copies, strict=True):
            table.index_copy_(0, nodes, own)


def _set_up(
    graph: crgnn.Graph, device: torch.device, arguments: Any
) -> tuple[Any, list[Any], float]:
    """The learner, the first batches and the learning rate, from a fit that takes no step."""
    found = []

    def train(learner: Any, sampler: Any, embed: Any, recipe: Any, *_: Any) -> Iterator[Any]:
        examples = learner.examples(sampler, embed, 1)
        found.append((learner, list(sampler.batches(examples, range(_BATCHES), 0)), recipe.lr))
        yield from ()

    with patch("crgnn.pipeline.train", train):
        crgnn.Embedder(random_state=0, device=str(device), **arguments).fit(graph)
    return found[0]


def contenders(graph: crgnn.Graph, device: torch.device, arguments: Any) -> dict[str, Run]:
    learner, batches, lr = _set_up(graph, device, arguments)
    moves = bool(len(learner.objective.inputs))
    forms = {"PyTorch, touched rows": False, "PyTorch, SparseAdam": True}
    steps: dict[str, Any] = {
        name: PlainStep(learner, batches[0].x, lr, by_torch)
        for name, by_torch in (forms if moves else {"PyTorch": False}).items()
    }
    ours = Step(learner, learner, lr, keep_best=False, exact=False)
    loss, state = ours(batches[0])[0], ours.snapshot()
    for name, step in steps.items():  # After one step, Adam's means are a tenth of the gradients.
        check_close(loss, step(batches[0]), 1e-5, f"the losses of crgnn and {name}")
        curves = step.optimisers[0].state[step.module.curves]["exp_avg"]
        check_close(state["adam.0.exp_avg"], curves, 1e-3, "the gradients of the curves")
        if moves:
            check_close(state["adam.free.exp_avg"], step.free_means, 1e-3, "the free gradients")

    def in_turn(step: Any) -> Run:
        return partial(next, map(step, itertools.cycle(batches)))

    return {"crgnn": pooled(in_turn(ours))} | {name: in_turn(own) for name, own in steps.items()}


def main() -> None:
    parser = new_parser(__doc__, list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the graphs in $CRGNN_DATA")
    report = Report(options)
    lines = []
    for name in options.graphs:
        title, load, arguments = CASES[name]
        runs = contenders(load(), report.device, arguments)
        timings = race(runs, options.rounds, wall_clock(report.device), warm=True)
        report.add_timings(timings, graph=name)
        ours = timings.pop("crgnn").median
        best = min(timing.median for timing in timings.values())
        stock = timings.get("PyTorch, SparseAdam")
        ratios = f"{best / ours:.1f}", f"{stock.median / ours:.1f}" if stock else ""
        lines.append([title, f"{ours:.0f}", f"{best:.0f}", *ratios])
    headings = ["A step of the default", "crgnn, ms", "PyTorch at its best, ms"]
    print_table([*headings, "Speed against that, ×", "Against `SparseAdam`, ×"], lines)


if __name__ == "__main__":
    main()
