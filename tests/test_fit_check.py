"""The whole fits of a card's first use pass a right card, and fail a wrong one."""

import pytest
import torch

from crgnn import diagnosis, fit_check, ops
from crgnn.runtime.kernel_check import Verdict
from crgnn.runtime.uploads import Uploads
from crgnn.sampling.mini_batches import MiniBatches
from crgnn.training.replay import Replayed

GPU = torch.device("cuda")
DEFAULT, BATCHES, REPLAYED, STORED = fit_check.CHECKS


def verdict_of(name, monkeypatch):
    monkeypatch.setattr(fit_check, "CHECKS", {name: fit_check.CHECKS[name]})
    return fit_check.check_fits(GPU)


def test_a_card_may_round_otherwise_and_find_other_signs(card, monkeypatch):
    eigh, flipped = torch.linalg.eigh, []

    def other_eigh(matrix):
        if not matrix.is_cuda:
            return eigh(matrix)
        found = eigh(matrix * (1 + 1e-6 * torch.randn_like(matrix)))
        flipped.append(found.eigenvectors[:, ::3].neg_().shape)
        return found

    monkeypatch.setattr(torch.linalg, "eigh", other_eigh)
    monkeypatch.setattr(diagnosis, "check_kernels", lambda device: Verdict({"spmm": []}))
    verdict = diagnosis.check_device(GPU)
    assert verdict == Verdict({"spmm": []}, fits={name: [] for name in fit_check.CHECKS})
    assert flipped
    assert card.replays >= 4


def a_loss_whose_gradient_is_lost(patch):
    right = ops.softmax_loss

    def wrong(z, *given, **named):
        return right(z.detach() + 0 * z if z.is_cuda else z, *given, **named)

    patch.setattr(ops, "softmax_loss", wrong)


def batches_whose_features_arrive_late(patch):
    right = MiniBatches.ahead

    def wrong(self, batches):
        for batch in right(self, batches):
            batch.x.values[-batch.x.nnz // 10 :] = 0
            yield batch

    patch.setattr(MiniBatches, "ahead", wrong)


def replays_that_draw_the_same(patch):
    right = Replayed.__call__

    def wrong(self, batch):
        if self._calls > 2:
            self._step.learner.rng.state.fill_(0)
        return right(self, batch)

    patch.setattr(Replayed, "__call__", wrong)


def a_copy_that_overwrites_a_block_in_use(patch):
    right = Uploads.get

    def wrong(self, key, make):
        block = right(self, key, make)
        block.values[:1] *= key in self.resident
        return block

    patch.setattr(Uploads, "get", wrong)


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        (DEFAULT, a_loss_whose_gradient_is_lost),
        (BATCHES, batches_whose_features_arrive_late),
        (REPLAYED, replays_that_draw_the_same),
        (STORED, a_copy_that_overwrites_a_block_in_use),
    ],
)
def test_a_planted_fault_is_caught(name, plant, card, monkeypatch):
    plant(monkeypatch)
    (failure,) = verdict_of(name, monkeypatch).failures
    assert failure.startswith(f"{name}: the ")
    assert "are off by a relative" in failure


@pytest.mark.parametrize(
    ("error", "lasting"),
    [
        (TypeError("can't convert cuda:0 device type tensor to numpy"), True),
        (RuntimeError("CUDA error: operation not permitted when stream is capturing"), True),
        (torch.OutOfMemoryError("CUDA out of memory"), False),
        (MemoryError("training needs about 0.20 GB"), False),
    ],
)
def test_an_error_tells_of_the_card_unless_it_is_full(error, lasting, monkeypatch):
    def fail(device):
        raise error

    monkeypatch.setitem(fit_check.CHECKS, DEFAULT, fail)
    verdict = verdict_of(DEFAULT, monkeypatch)
    assert (verdict.passed, verdict.lasting) == (False, lasting)
