from types import SimpleNamespace

import pytest
import torch

from crgnn.training.adam import Adam
from crgnn.training.loop import train
from crgnn.training.settings import resolve_settings


class Scripted(torch.nn.Module):
    """An objective with given losses and a gradient of 1, so that Adam steps by the rate."""

    norms = torch.ones(1)

    def __init__(self, losses, rounds=1):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.losses, self.model, self.shares = iter(losses), SimpleNamespace(rounds=rounds), []

    def seeds(self, share):
        self.shares.append(share)

    def forward(self, seeds):
        return self.weight - self.weight.detach() + next(self.losses)


def test_rounds_grow_the_share_and_halve_the_rate_once():
    objective = Scripted([1] * 7, rounds=3)
    weights = [objective.weight.item() for _ in train(objective, 7, lr=1, patience=None)]
    assert objective.shares == pytest.approx([1 / 3, 2 / 3, 1])
    assert weights == pytest.approx([-1, -2, -2.5, -3, -3.5, -4, -4.5], abs=1e-4)


def test_fewer_epochs_than_rounds_still_end_on_all_seeds():
    objective = Scripted([1] * 2, rounds=5)
    assert len(list(train(objective, 2, lr=1, patience=None))) == 2
    assert objective.shares == [0.5, 1]


def test_patience_stops_and_keeps_the_weights_that_gave_the_lowest_loss():
    objective = Scripted([5, 4, 6, 3, 3, 4, 0])
    epochs = list(train(objective, 100, lr=1, patience=2))
    assert [epoch.loss for epoch in epochs] == [5, 4, 6, 3, 3, 4]
    assert objective.weight.item() == pytest.approx(-3, abs=1e-4)


def test_patience_counts_within_a_round():
    objective = Scripted([1, 2, 9, 8, 7, 7], rounds=2)
    assert [epoch.number for epoch in train(objective, 20, 1, patience=1)] == [1, 2, 11, 12, 13, 14]


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(FloatingPointError, match="nan at epoch 2"):
        list(train(Scripted([1, float("nan")]), 5, lr=1, patience=None))


def test_arguments_override_the_preset_and_epochs_alone_ends_early_stopping():
    paper = resolve_settings("paper", "lc", lr=None)
    assert (paper.epochs, paper.lr, paper.patience, paper.dim) == (300, 3e-3, 40, 512)
    assert resolve_settings("paper", "ml").epochs == 1000
    assert resolve_settings("paper", "ml", epochs=7, patience=None).patience is None
    assert resolve_settings("paper", "ml", epochs=7, patience=2).patience == 2
    assert resolve_settings("paper", "ml", reg_weight=0).reg_weight == 0


def test_adam_gives_the_bits_of_torchs():
    ours, theirs = ([torch.nn.Parameter(torch.ones(n)) for n in (40, 3)] for _ in range(2))
    optimizers = Adam(ours, 0.1), torch.optim.Adam(theirs, 0.1, fused=True)
    for used in (1, 2, 2):
        theirs[0].grad = theirs[1].grad = None
        for weights, optimizer in zip((ours, theirs), optimizers, strict=True):
            sum(w.sin().sum() for w in weights[:used]).backward()
            optimizer.step()
    assert all(map(torch.equal, ours, theirs))
