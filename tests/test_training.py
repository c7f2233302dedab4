import numpy as np
import pytest
import torch

from crgnn import Embedder, Graph
from crgnn.objectives import Objective
from crgnn.presets import resolve
from crgnn.training.adam import Adam


class Scripted(Objective):
    """Given losses, with a gradient of 1 on one bias, so that Adam moves that by the rate."""

    def __init__(self, losses, rounds, log):
        super().__init__()
        self.losses, self.rounds, self.log = iter(losses), rounds, log

    def examples(self, graph, embed, share):
        self.log("shares", share)
        return super().examples(graph, embed, share)

    def loss(self, encoder, batch, rng):
        bias = encoder.module.layers[0].bias[0]
        self.log("biases", bias.item())
        return bias - bias.detach() + next(self.losses)


def scripted(losses, rounds=1, **arguments):
    """The embedder, the share of each round, and the bias after each step."""
    seen = {"shares": [], "biases": []}
    objective = Scripted(losses, rounds, lambda name, value: seen[name].append(value))
    embedder = Embedder(objective, preset="paper", dim=1, lr=1, reg_weight=0, **arguments)
    embedder.fit(Graph([[0], [1]], np.eye(2)))
    return embedder, seen["shares"], [*seen["biases"][1:], embedder.encoder_.layers[0].bias.item()]


def test_rounds_grow_the_share_and_halve_the_rate_once():
    _, shares, biases = scripted([1] * 7, rounds=3, epochs=7)
    assert shares == pytest.approx([1 / 3, 2 / 3, 1])
    assert biases == pytest.approx([-1, -2, -2.5, -3, -3.5, -4, -4.5], abs=1e-4)


def test_fewer_epochs_than_rounds_still_end_on_all_examples():
    embedder, shares, _ = scripted([1] * 2, rounds=5, epochs=2)
    assert (len(embedder.loss_curve_), shares) == (2, [0.5, 1])


def test_patience_stops_and_keeps_the_weights_that_gave_the_lowest_loss():
    embedder, _, biases = scripted([5, 4, 6, 3, 3, 4, 0], epochs=100, patience=2)
    assert embedder.loss_curve_ == [5, 4, 6, 3, 3, 4]
    assert biases[-1] == pytest.approx(-3, abs=1e-4)


def test_in_mini_batches_the_best_weights_end_the_epoch_with_the_lowest_mean():
    losses = [5, 3, 4, 2, 1, 7]
    embedder, _, biases = scripted(losses, epochs=100, patience=1, batch_size=1, layers=1)
    assert embedder.loss_curve_ == [4, 3, 4]
    assert biases[-1] == pytest.approx(-4, abs=1e-4)


def test_patience_counts_within_a_round(capsys):
    scripted([1, 2, 9, 8, 7, 7], rounds=2, epochs=18, patience=1, verbose=True)
    numbers = [line.split()[1] for line in capsys.readouterr().err.splitlines()]
    assert numbers == [f"{number}/18:" for number in (1, 2, 10, 11, 12, 13)]


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(FloatingPointError, match="nan at epoch 2"):
        scripted([1, float("nan")], epochs=5)


def test_arguments_override_the_preset_and_epochs_alone_ends_early_stopping():
    def paper(rule, **arguments):
        return resolve("paper", rule, **arguments)[0]

    lc = paper("lc", lr=None)
    assert (lc.epochs, lc.lr, lc.patience, lc.dim) == (300, 3e-3, 40, 512)
    assert paper("ml").epochs == 1000
    assert paper("ml", epochs=7, patience=None).patience is None
    assert paper("ml", epochs=7, patience=2).patience == 2
    assert paper("ml", reg_weight=0).reg_weight == 0


def test_adam_gives_the_bits_of_torchs():
    ours, theirs = ([torch.nn.Parameter(torch.ones(n)) for n in (40, 3)] for _ in range(2))
    optimizers = Adam(ours, 0.1), torch.optim.Adam(theirs, 0.1, fused=True)
    for used in (1, 2, 2):
        theirs[0].grad = theirs[1].grad = None
        for weights, optimizer in zip((ours, theirs), optimizers, strict=True):
            sum(w.sin().sum() for w in weights[:used]).backward()
            optimizer.step()
    assert all(map(torch.equal, ours, theirs))
