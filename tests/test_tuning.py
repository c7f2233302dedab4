"""That the sweep of `make gpu-check` turns real knobs, and notices one that changes a result."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from benchmarks import tuning
from benchmarks.variants import COMPILED
from benchmarks.workloads import Bench, Workload
from crgnn import ops
from crgnn.ops._workspace import Workspace

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def bench():
    return Bench(CPU, scale=0.004)


def test_every_size_of_the_kernels_is_swept(emulator):
    assert emulator.tuning().keys() == COMPILED.keys() | tuning.IN_KERNELS.keys()
    for name, value in (("CRGNN_BLOCK", 128), ("hub_divisor", 0)):
        with pytest.raises(ValueError, match=name):
            emulator.adjust(name, value)


@pytest.mark.parametrize("name", tuning.IN_KERNELS)
def test_a_size_changes_the_launches_and_not_the_result(name, emulator, bench):
    before = emulator.tuning()
    (size,) = (size for size in tuning.sizes_in_kernels() if size.name == name)
    workload = size.workloads[0]._replace(graph="arxiv", width=20)
    extreme = 32 if name == "tile_side" else 1  # So small a graph needs one.
    if workload.kind.endswith("topk"):  # These are slow to emulate.
        bench = Bench(CPU, scale=0.0008)
        size.others.clear()
    size.others[extreme] = partial(tuning.adjusted, name, extreme)
    rows = list(tuning.sweep(size, workload, bench, rounds=1))
    assert [(row["value"], row["fault"]) for row in rows] == [
        (value, None) for value in (*size.others, size.now)
    ]
    assert emulator.tuning() == before
    work, seen = bench.prepare(workload)(), []
    work()  # The first product cuts the matrix into segments.
    for value in (size.now, extreme):
        blocks = emulator.blocks_run()
        spy = mock.patch.object(
            Workspace, "allocate", autospec=True, side_effect=Workspace.allocate
        )
        with tuning.adjusted(name, value), spy as allocate:
            work()
        seen.append((emulator.blocks_run() - blocks, [c.args[1] for c in allocate.call_args_list]))
    assert seen[0] != seen[1]


@pytest.mark.parametrize("size", list(tuning.sizes_in_python(CPU)), ids=lambda size: size.name)
def test_a_workload_reads_its_size(size, bench):
    setting = next(iter(size.others.values()))
    with setting.func(*setting.args[:2], None), pytest.raises(TypeError, match="NoneType"):
        bench.prepare(size.workloads[0])()()


def test_a_gpus_sizes_exist_and_are_not_among_the_other_values():
    sizes = list(tuning.sizes_in_python(torch.device("cuda")))
    assert [size.name for size in sizes if size.now not in size.others] == list(tuning.IN_PYTHON)


def test_a_value_that_changes_the_result_is_a_fault(bench):
    right = ops.spmm
    wrong = partial(mock.patch.object, ops, "spmm", lambda *given: 1.01 * right(*given))
    size = tuning.Size("a size", 1, {2: wrong}, [])
    rows = tuning.sweep(size, Workload("spmm", "cora", 8), bench, rounds=1)
    faults = ["the results at 2 and 1 differ by a relative 0.01", None]
    assert [row["fault"] for row in rows] == faults


def test_a_build_that_ignored_its_macro_is_refused(monkeypatch):
    same = SimpleNamespace(tuning=lambda: dict.fromkeys(COMPILED, 256))
    monkeypatch.setattr(tuning.cuda, "kernels", same)
    with pytest.raises(ValueError, match="the build for CRGNN_BLOCK=128 has"):
        next(tuning.compiled_sizes(lambda name, value: same))
