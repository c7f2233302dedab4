"""Two runs that want the same output or checkpoint folder. The first is in a thread of its own."""

import errno
import fcntl
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from crgnn import Embedder
from crgnn.io import outputs
from crgnn.io.files import atomic_write, check_apart, check_outputs, claimed
from crgnn.tasks import write_report
from crgnn.training.step import Step
from tests.files.samples import EDGES, NODES
from tests.large.processes import run_workers

QUICK = "e.csv --nodes n.csv --dim 4 --epochs 2"
IDS, Z = np.arange(2), np.ones((2, 2), np.float32)


@pytest.fixture(autouse=True)
def _tables(write):
    write("e.csv", EDGES)
    write("n.csv", NODES)


def in_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@contextmanager
def paused(owner, name, work):
    """Holds `work` at its first call of a function until the block ends, then lets it finish."""
    reached, go_on, function = threading.Event(), threading.Event(), getattr(owner, name)

    def waiting(*arguments):
        if not reached.is_set():
            reached.set()
            go_on.wait()
        return function(*arguments)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(owner, name, waiting)
        first = pool.submit(work)
        first.add_done_callback(lambda _: reached.set())
        reached.wait()
        try:
            yield first
        finally:
            go_on.set()
        first.result()


def hidden():
    return sorted(path.suffix for path in Path().rglob(".crgnn-*"))


@pytest.mark.parametrize(
    "line",
    [
        "embed {} -o z.npy",
        "embed {} -o link.npy",
        "embed {} -o z.ids.txt",
        "embed {} -o other.csv --save-model sub/../z.ids.txt.safetensors",
    ],
)
def test_a_second_run_is_refused_at_its_start_and_the_first_ends_well(run, line):
    Path("sub").mkdir()
    Path("link.npy").symlink_to("z.npy")
    Path("z.ids.txt.safetensors").symlink_to("z.ids.txt")
    with paused(os, "fsync", lambda: outputs.write_embeddings(Path("z.npy"), IDS, Z)):
        status, _, err = run(line.format(QUICK))
        assert hidden() == [".lock"] * 3 + [".partial"] * 3
    assert status == 1
    assert err.startswith(f"error: another run is writing {line.split()[-1]}: wait")
    np.testing.assert_array_equal(np.load("z.npy"), Z)
    assert hidden() == []
    assert run(line.format(QUICK))[0] == 0


@pytest.mark.parametrize("command", ["embed", "cluster -k 2", "links --no-evaluate -k 1"])
def test_a_command_holds_all_its_outputs_while_it_trains(run, monkeypatch, command):
    names = ["z.csv", "m.safetensors", "kept/checkpoint.safetensors"]

    def claim_each():
        for name in names:
            with pytest.raises(OSError, match="another run"), claimed(Path(name)):
                pass
        return names

    def trying(*arguments):
        refused.append(in_another_thread(claim_each))
        return descend(*arguments)

    descend, refused = Step.descend, []
    monkeypatch.setattr(Step, "descend", trying)
    status, _, err = run(f"{command} {QUICK} -o z.csv --save-model m.safetensors --checkpoint kept")
    assert (status, hidden()) == (0, []), err
    assert refused == [names] * max(2, len(refused))


def test_a_checkpoint_folder_is_one_fits_until_it_ends(run, graph):
    embedder = Embedder(dim=8, epochs=2, random_state=0, checkpoint="kept")
    with paused(os, "fsync", lambda: embedder.fit_transform(graph)) as first:
        with pytest.raises(OSError, match="another run is writing kept"):
            Embedder(**embedder.get_params()).fit(graph)
        status, _, err = run(f"embed {QUICK} -o z.csv --checkpoint kept")
        assert hidden() == [".lock", ".partial"]
    assert (status, err.startswith("error: another run is writing kept")) == (1, True)
    np.testing.assert_array_equal(embedder.fit_transform(graph), first.result())


def test_a_model_or_a_report_does_not_replace_a_file_that_another_run_holds(graph):
    embedder = Embedder(dim=8, epochs=0).fit(graph)
    for write in embedder.save, lambda path: write_report(path, graph, embedder):
        with claimed(Path("held")), pytest.raises(OSError, match="another run is writing held"):
            in_another_thread(partial(write, "held"))
    assert not Path("held").exists()


def test_transform_to_holds_its_file_while_it_infers(graph):
    embedder = Embedder(dim=8, epochs=0).fit(graph)
    with (
        paused(Embedder, "vectors", lambda: embedder.transform_to(graph, "z.npy")),
        pytest.raises(OSError, match=r"another run is writing z\.npy"),
    ):
        embedder.transform_to(graph, "z.npy")
    assert np.load("z.npy").shape == (300, 8)


@pytest.mark.parametrize(("dim", "error"), [(8, FloatingPointError), (10**11, MemoryError)])
def test_a_fit_that_fails_lets_its_folder_go(graph, dim, error):
    with pytest.raises(error) as kept:  # As a notebook keeps the last traceback.
        Embedder(preset="paper", dim=dim, lr=1e30, checkpoint="kept").fit(graph)
    assert (kept.tb is not None, hidden()) == (True, [])


def test_a_killed_run_blocks_nothing_and_what_it_left_is_removed(run, tmp_path):
    line = f"embed {QUICK} -o z.csv --checkpoint kept"
    assert run_workers(tmp_path, line, signalled=(0, signal.SIGKILL, 2))[0][0] == -9
    assert hidden() == [".lock"] * 3
    for lock in list(Path().rglob(".crgnn-*")):
        lock.with_suffix(".partial").write_text("as if it had been killed while it wrote")
    status, _, err = run(line)
    assert (status, "resuming" in err, hidden()) == (0, True, [])


def test_a_writer_with_no_claim_keeps_its_temporary_file():
    with atomic_write(Path("z.csv")) as file:
        file.write(b"last")
        in_another_thread(lambda: outputs.write_embeddings(Path("z.csv"), IDS, Z))
    assert (Path("z.csv").read_text(), hidden()) == ("last", [])


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_with_no_locks_is_still_written(run, monkeypatch, number):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.warns(RuntimeWarning, match="cannot lock z.csv"):
        status, _, _ = run(f"embed {QUICK} -o z.csv")
    assert (status, Path("z.csv").exists(), hidden()) == (0, True, [])


@pytest.mark.parametrize(
    ("output", "given", "cause"),
    [
        ("data/deep/../deep/z.csv", "data", "inside the input folder"),
        ("link/z.csv", "data", "inside the input folder"),
        ("data/away.csv", "data", "inside the input folder"),
        ("data/new/parts", "link", "inside the input folder"),
        ("data", "link/deep/edges.csv", "holds the input"),
        ("data", "data/away.csv", "holds the input"),
        ("link", "data", "also an input"),
    ],
)
def test_an_output_keeps_apart_from_the_inputs(output, given, cause):
    Path("data/deep").mkdir(parents=True)
    Path("data/deep/edges.csv").touch()
    Path("data/away.csv").symlink_to("../n.csv")
    Path("link").symlink_to("data")
    with pytest.raises(ValueError, match=cause):
        check_outputs([Path(output)], [None, Path("e.csv"), Path(given)])
    check_apart(Path("data-2/z.csv"), [Path(given)])
