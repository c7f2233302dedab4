import pytest

from crgnn.paper import authors, curves, figures, runner, theorem
from crgnn.paper.baselines import agc, dgi, gcn_neg, gmi, supervised_gcn


@pytest.fixture
def miniature(monkeypatch, graph):
    """Every graph is the small generated one, and training is short."""
    for module in (runner, figures, theorem):
        monkeypatch.setattr(module, "paper_graph", lambda name: graph)
    for module in (curves, dgi, supervised_gcn, gcn_neg, gmi):
        monkeypatch.setattr(module, "EPOCHS", 20)
    for schedules in (authors._LC, authors._ML, authors._CO):
        for name, schedule in schedules.items():
            monkeypatch.setitem(schedules, name, schedule._replace(epochs=10))
    monkeypatch.setattr(agc, "MOST_STEPS", 5)
    monkeypatch.setattr(curves, "_MAPPED_NODES", 40)
