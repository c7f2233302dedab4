"""A fit owns its random generators."""

import multiprocessing
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch_geometric.nn import GCN

from crgnn import Embedder
from crgnn.io.generated import generated_graph
from crgnn.nn import LC, ML
from crgnn.tasks import fine_tune

pytestmark = pytest.mark.usefixtures("two_threads")


class Noisy(ML):
    def build(self, dim):
        self.mix = torch.nn.Linear(dim, dim)

    def pairs(self, graph, z, seeds, rng):
        return (
            super()
            .pairs(graph, z, seeds, rng)
            ._replace(anchor_z=self.mix(z) + torch.randn_like(z), anchor_matrix=None)
        )


BUILT_IN = [{}, {"model": LC(bilinear=True), "preset": "paper"}, {"model": "co", "batch_size": 999}]


def embed(graph, seed, arguments):
    embedder = Embedder(dim=16, epochs=10, random_state=seed, **arguments)
    return embedder.fit_transform(graph)


def test_fits_in_a_thread_pool_equal_the_same_fits_in_turn(graph):
    own = [{"encoder": GCN(90, 16, 2, dropout=0.5)}, {"model": Noisy(), "batch_size": 99}]
    jobs = list(enumerate(2 * (BUILT_IN + own)))
    in_turn, state = [embed(graph, *job) for job in jobs], torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda job: embed(graph, *job), jobs)), in_turn)
    assert torch.get_rng_state().equal(state)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(torch.cuda.is_available(), reason="torch refuses such a fork beside a GPU")
def test_a_fit_in_a_fork_after_a_fit_gives_the_same_bits():
    job = generated_graph(num_nodes=2100, num_features=300), 0, {}
    wanted = embed(*job)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(embed, job).get(60), wanted)
    np.testing.assert_array_equal(embed(*job), wanted)


@pytest.mark.parametrize("arguments", BUILT_IN)
def test_a_thread_that_draws_from_torch_and_a_built_in_fit_leave_each_other_be(graph, arguments):
    def fit():
        embedder = Embedder(dim=16, epochs=3, random_state=0, **arguments).fit(graph)
        tuned = fine_tune(embedder, graph, np.split(np.arange(300), 3), epochs=2)
        return embedder.transform(graph), tuned.predicted

    def draw():
        drawn = []
        while not done.wait(1e-4):
            drawn.append(torch.rand(()))
        return drawn

    alone, done = fit(), threading.Event()
    torch.manual_seed(1)
    with ThreadPoolExecutor(1) as pool:
        drawing = pool.submit(draw)
        try:
            np.testing.assert_equal(fit(), alone)
        finally:
            done.set()
    torch.manual_seed(1)
    assert drawing.result() == [torch.rand(()) for _ in drawing.result()] != []


def test_each_run_in_a_pool_keeps_its_working_files_beside_its_output(graph, tmp_path, monkeypatch):
    places, make = set(), tempfile.TemporaryFile

    def noted(dir):
        places.add((threading.current_thread().name, dir))
        return make(dir=dir)

    def write(name):
        threading.current_thread().name = name
        (tmp_path / name).mkdir()
        embedder.transform_to(graph, tmp_path / name / "z.npy")

    embedder = Embedder(dim=16, epochs=0).fit(graph)
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr("crgnn.runtime.run.LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    assert places == {(name, tmp_path / name) for name in "ab"}
