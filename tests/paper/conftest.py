from functools import partial

import pytest

from crgnn import Embedder
from crgnn.arguments import Arguments
from crgnn.paper import authors, curves, figures, methods, protocols, runner, theorem
from crgnn.paper.baselines import agc, dgi, gcn_neg, gmi, supervised_gcn


@pytest.fixture
def miniature(monkeypatch, graph):
    """Every graph is the small generated one, training is short, and vectors are narrow."""
    for module in (runner, figures, theorem):
        monkeypatch.setattr(module, "paper_graph", lambda name: graph)
    for module in (curves, dgi, supervised_gcn, gcn_neg, gmi):
        monkeypatch.setattr(module, "EPOCHS", 20)
    for schedules in (authors._LC, authors._ML, authors._CO):
        for name, schedule in schedules.items():
            monkeypatch.setitem(schedules, name, schedule._replace(epochs=10))
    monkeypatch.setattr(agc, "MOST_STEPS", 5)
    monkeypatch.setattr(curves, "_MAPPED_NODES", 40)
    monkeypatch.setattr(theorem, "TRIALS", 30)
    monkeypatch.setattr(protocols, "SPLITS", 2)
    monkeypatch.setattr(protocols, "_K_MEANS_SEEDS", 2)
    monkeypatch.setattr(protocols, "_CHECKS", 3)
    monkeypatch.setattr(protocols, "_STEPS_A_CHECK", 3)
    for module, name in ((curves, "DIM"), (dgi, "DIM"), (gmi, "_DIM")):
        monkeypatch.setattr(module, name, 64)
    monkeypatch.setattr(authors, "Embedder", partial(Embedder, dim=64))

    def narrow(overrides, **others):
        return Arguments(overrides={"dim": 64, "epochs": 5} | overrides, **others)

    monkeypatch.setattr(methods, "Arguments", narrow)
