"""The GPU's training loop on the CPU, with a stand-in for CUDA graphs."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from crgnn import Embedder
from crgnn.nn import ML
from crgnn.training import loop, replay, step
from tests.ops.assertions import assert_same_bits


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same ops on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.ops, self.replays = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op is not torch.ops.aten._local_scalar_dense.default, "a capture read a value"
        results = op(*args, **(kwargs or {}))
        if op.namespace != "profiler":
            self.ops.append((op, args, kwargs or {}, results))
        return results

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # Unlike a real capture, this one has already done the work once.
            return
        for op, args, kwargs, results in self.ops:
            for old, new in zip(
                tree_leaves(results), tree_leaves(op(*args, **kwargs)), strict=True
            ):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@contextmanager
def as_on_a_gpu():
    recordings, stream = [], SimpleNamespace(wait_stream=lambda other: None)
    cuda = SimpleNamespace(
        Stream=lambda device: stream,
        current_stream=lambda: stream,
        device=nullcontext,
        stream=nullcontext,
        CUDAGraph=lambda: recordings.append(Recording()) or recordings[-1],
        graph=lambda recording, **options: recording,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "torch", SimpleNamespace(cuda=cuda))
        patch.setattr(loop, "is_asynchronous", lambda device: True)
        patch.setattr(step, "is_asynchronous", lambda device: True)
        yield recordings


@pytest.mark.parametrize("patience", [None, 3])
@pytest.mark.parametrize("model", ["lc", "ml", "co"])
def test_replays_draw_afresh_and_stop_where_eager_steps_do(graph, model, patience):
    def fit():
        options = {"dim": 16, "epochs": 100, "lr": 0.03, "patience": patience, "random_state": 0}
        return Embedder(model, **options).fit(graph)

    eager = fit()
    with as_on_a_gpu() as recordings:
        replayed = fit()
    assert replayed.loss_curve_ == eager.loss_curve_
    assert (len(eager.loss_curve_) < 100) == bool(patience)
    assert sum(r.replays for r in recordings) == len(eager.loss_curve_) - 2 * len(recordings) > 0
    assert_same_bits(replayed.encoder_.state_dict(), eager.encoder_.state_dict())


def test_a_users_own_model_is_not_replayed(graph):
    class Own(ML):
        pass

    with as_on_a_gpu() as recordings:
        assert len(Embedder(Own(), dim=8, epochs=20).fit(graph).loss_curve_) == 20
    assert recordings == []
