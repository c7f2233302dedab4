import pytest

from crgnn.tasks.linking import candidates, training_examples


@pytest.fixture(autouse=True)
def _small_ranker(monkeypatch, request):
    """The generated graphs need fewer examples and candidates than real ones."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(training_examples, "_LISTS", 600)
        monkeypatch.setattr(candidates, "CANDIDATES", 64)
