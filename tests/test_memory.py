import gzip
import os
import re
import tempfile
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

import crgnn
from crgnn.io.generated import generated_graph
from crgnn.nn import ML
from crgnn.runtime import cgroups, memory, threads
from crgnn.runtime.disks import working_folder


@pytest.fixture
def free(monkeypatch):
    return lambda size: monkeypatch.setattr(memory, "available_bytes", lambda: size)


def test_training_is_refused_before_it_starts_and_a_narrower_run_is_not(free):
    graph = crgnn.load("generated")
    free(30e6)
    with pytest.raises(MemoryError, match=r"3,000 nodes at width 512 needs .* 0.03 GB is free"):
        crgnn.Embedder(batch_size=0).fit(graph)
    crgnn.Embedder(dim=64, epochs=1).fit(graph)


class OwnLoss(ML):
    pass


@pytest.mark.parametrize(
    "arguments",
    [
        {"steps_per_epoch": 1},
        {"epochs": 1},
        {"epochs": 1, "preset": "paper"},
        {"epochs": 1, "preset": "paper", "fanouts": 3, "steps_per_epoch": 1},
        {"epochs": 1, "model": "lc"},
        {"epochs": 1, "model": "co"},
        {"epochs": 1, "model": OwnLoss()},
    ],
    ids=str,
)
def test_free_memory_stops_a_run_or_changes_no_bit(free, monkeypatch, arguments):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    graph = generated_graph(num_nodes=2100, num_classes=3, num_features=30)
    roomy, tight = (crgnn.Embedder(dim=80, random_state=0, **arguments) for _ in range(2))
    wanted = roomy.fit_transform(graph)
    for call in (tight.fit_transform, roomy.transform):
        # From 0.6 MB up to the least that is enough.
        for size in (int(1.1**power) for power in range(140, 220)):
            free(size)
            with suppress(MemoryError):
                np.testing.assert_array_equal(call(graph), wanted)
                break
        assert 1e6 < size < 1e9


def test_the_paper_preset_stops_and_its_advice_works(free, run):
    free(6e7)
    line = "embed generated -o z.npy --preset paper --epochs 1"
    assert "--batch-size" in run(line)[2].splitlines()[-1]
    status, _, log = run(line := f"{line} --layers 1")
    advice = re.search(r"GraphSAGE-GCN in mini-batches with (--batch-size \d+)", log)
    assert (status, os.listdir()) == (1, [])
    assert run(f"{line} {advice[1]} --steps-per-epoch 1")[0] == 0


def test_files_and_graphs_that_cannot_fit_are_refused(free, write):
    free(20e6)
    text = b"1,2\n" * 1_000_000
    for name, content in (("e.csv", text), ("e.csv.gz", gzip.compress(text))):
        with pytest.raises(MemoryError, match=f"reading {name} needs"):
            crgnn.load(write(name, content))
    with pytest.raises(MemoryError, match="a graph of 2,000,000,001 nodes"):
        crgnn.Graph([[0], [2_000_000_000]])


@pytest.mark.skipif(not os.access("/var/tmp", os.W_OK), reason="there is no other folder")
@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_working_files_avoid_a_temporary_folder_that_is_memory(tmp_path, monkeypatch, kind):
    mounts = {"/": "ext4", str(tmp_path): kind, f"{tmp_path}/other": "tmpfs"}
    found = [SimpleNamespace(mountpoint=place, fstype=own) for place, own in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("TMPDIR", raising=False)
    assert str(working_folder(None)) == ("/var/tmp" if kind == "tmpfs" else str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert working_folder(tmp_path.parent) == tmp_path


def version_2(limit, used=0, shared=0):
    return {"memory.max": limit, "memory.stat": f"anon {used}\nfile 700\nshmem {shared}"}


def version_1(limit, used=0, shared=0, inherited=None):
    statistics = f"rss 1\nshmem {shared}\ntotal_cache 700\ntotal_rss {used}\ntotal_shmem {shared}"
    least = f"hierarchical_memory_limit {inherited or limit}"
    return {"memory.limit_in_bytes": limit, "memory.stat": f"{statistics}\n{least}"}


UNLIMITED_1 = 9223372036854771712
MOUNT_2 = "/ {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
MOUNT_1 = "/ {}/v1 rw,nosuid - cgroup cgroup rw,memory"
# The lines of /proc/self/cgroup, the mounts, each group's files, and the bytes that are free.
HOSTS = {
    "a container": ("0::/", [MOUNT_2], {"v2": version_2(3000, 1000)}, 2000),
    "a lower limit that throttles": (
        "0::/",
        [MOUNT_2],
        {"v2": version_2(3000, 1000) | {"memory.high": 1800}},
        800,
    ),
    "no limit": ("0::/a", [MOUNT_2], {"v2/a": version_2("max", 1000)}, None),
    "shared memory": ("0::/", [MOUNT_2], {"v2": version_2(3000, 1000, shared=500)}, 1500),
    "over the limit": ("0::/", [MOUNT_2], {"v2": version_2(3000, 3001)}, 0),
    "a Slurm job, whose other tasks count": (
        "0::/slurmstepd.scope/job_7/step_0/task_0",
        [MOUNT_2],
        {
            "v2/slurmstepd.scope/job_7": version_2(9000, 6000),
            "v2/slurmstepd.scope/job_7/step_0": version_2(5000, 1000),
            "v2/slurmstepd.scope/job_7/step_0/task_0": version_2("max", 1000),
            "v2/slurmstepd.scope/job_8": version_2(10),
        },
        3000,
    ),
    "the inner limit is the tighter": (
        "0::/a/b:c",
        [MOUNT_2],
        {"v2/a": version_2(9000, 1000), "v2/a/b:c": version_2(2000, 500)},
        1500,
    ),
    "a group that does not count memory": ("0::/a/b", [MOUNT_2], {"v2/a": version_2(900)}, 900),
    "a Slurm job under version 1, beside an empty version 2": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n1:name=systemd:/other\n0::/other",
        ["/ {}/cpu rw - cgroup cgroup rw,cpu,cpuacct", MOUNT_1, MOUNT_2],
        {
            "v1": version_1(UNLIMITED_1, 10**6),
            "v1/slurm/job_7": version_1(9000, 6000, shared=500),
            "v1/slurm/job_7/step_0": version_1(UNLIMITED_1, 1000, inherited=9000),
            "v1/other": version_1(10),
        },
        2500,
    ),
    "no limit under version 1": ("4:memory:/", [MOUNT_1], {"v1": version_1(UNLIMITED_1)}, None),
    "a container that is shown its own part": (
        "4:memory:/docker/1f/inner",
        ["/docker/1f {}/v1 ro - cgroup cgroup rw,memory"],
        {"v1": version_1(9000, 1000), "v1/inner": version_1(3000, 1000)},
        2000,
    ),
    "a hidden group above": (
        "4:memory:/pods/1f",
        ["/pods/1f {}/v1 ro - cgroup cgroup rw,memory"],
        {"v1": version_1(UNLIMITED_1, 1000, inherited=4000)},
        3000,
    ),
    "a mount of another name": (
        "0::/",
        ["/docker/1f {}/my\\040groups ro - cgroup2 none rw"],
        {"my groups": version_2(3000, 1000)},
        2000,
    ),
    "not Linux": (None, [], {}, None),
}


def pretend_groups(tmp_path, monkeypatch, own, mounts, groups):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "proc")
    if own:
        table = ["/ / rw - ext4 /dev/sda rw", *(mount.format(tmp_path) for mount in mounts)]
        mountinfo = "\n".join(f"36 27 0:32 {line}" for line in table)
        groups = groups | {"proc": {"cgroup": own, "mountinfo": mountinfo}}
    for folder, files in groups.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / folder / name).write_text(f"{content}\n")


@pytest.mark.parametrize(("own", "mounts", "groups", "left"), HOSTS.values(), ids=HOSTS)
def test_the_tightest_control_group_counts(tmp_path, monkeypatch, own, mounts, groups, left):
    host = psutil.virtual_memory()._replace(available=10**6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
    pretend_groups(tmp_path, monkeypatch, own, mounts, groups)
    assert memory.available_bytes() == (host.available if left is None else left)


@pytest.mark.parametrize(
    ("groups", "asked", "cores"),
    [
        ({"v2/a": {"cpu.max": "250000 100000"}, "v2/a/b": {"cpu.max": "max 100000"}}, None, [3]),
        ({"v2/a/b": {"cpu.max": "9900000 100000"}}, None, [64]),
        ({"v2/a/b": {"cpu.max": "50000 100000"}}, "8", []),
        ({"cpu/c": {"cpu.cfs_quota_us": 50000, "cpu.cfs_period_us": 100000}}, None, [1]),
        ({"cpu/c": {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}}, None, []),
    ],
)
def test_the_threads_keep_to_a_quota(tmp_path, monkeypatch, groups, asked, cores):
    mounts, chosen = [MOUNT_2, "/ {}/cpu rw - cgroup cgroup rw,cpu,cpuacct"], []
    pretend_groups(tmp_path, monkeypatch, "5:cpu,cpuacct:/c\n0::/a/b", mounts, groups)
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": asked} if asked else {})
    monkeypatch.setattr(os, "register_at_fork", lambda before: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr(pa, "set_cpu_count", lambda count: None)
    threads.set_up()
    assert chosen == cores
