import pytest

from crgnn.tasks.linking import candidates


@pytest.fixture(autouse=True)
def _short_lists(monkeypatch, request):
    """The generated graphs need fewer candidates than real ones."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(candidates, "CANDIDATES", 64)
