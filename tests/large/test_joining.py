"""How workers settle on a kind of device, and how they leave. gloo stands in for NCCL."""

import atexit
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.distributed as dist

from crgnn.runtime import workers
from crgnn.runtime.workers import Workers, joined
from tests.large.processes import _CONTEXT

CPU, GPU = torch.device("cpu"), torch.device("cuda:0")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_on_workers(folder, *call, patient=True):
    """The status and the output of each of two."""
    port = free_port()
    logs = [folder / f"{rank}.log" for rank in range(2)]
    jobs = [(log, rank, port, *call) for rank, log in enumerate(logs)]
    processes = [_CONTEXT.Process(target=work, args=job, daemon=True) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=50 if patient or process is processes[0] else 0)
        process.kill()
    return [(p.exitcode, log.read_text()) for p, log in zip(processes, logs, strict=True)]


def work(log, rank, port, function, *arguments):
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    place = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ |= {name: str(value) for name, value in place.items()}
    pretend_to_have_nccl()
    function(*arguments)


def pretend_to_have_nccl():
    start = dist.init_process_group

    def start_gloo(backend, **options):
        print(backend)
        start("gloo", **options)

    dist.init_process_group, dist.destroy_process_group = start_gloo, lambda: print("destroyed")
    torch.cuda.set_device = lambda device: None
    Workers.sum = lambda self, values: (dist.all_reduce(values), values)[1]
    warnings.showwarning = lambda message, *_: print(message)
    warnings.simplefilter("always", RuntimeWarning)


def join_twice(devices, automatic):
    for turn in devices:
        with joined(True, turn[int(os.environ["RANK"])], automatic) as together:
            print(together.device)


def test_if_one_worker_cannot_use_its_card_none_does(tmp_path):
    (status, first), (other_status, second) = run_on_workers(
        tmp_path, join_twice, [(GPU, CPU), (CPU, GPU)], True
    )
    warning = "using the CPU, not the GPU: worker {} is on the CPU, and all must be alike"
    assert (status, first.splitlines()) == (0, [warning.format(1), "gloo", "cpu", "cpu"])
    assert (other_status, second.splitlines()) == (0, ["gloo", "cpu", warning.format(0), "cpu"])


def test_a_card_that_was_asked_for_is_not_given_up(tmp_path):
    (status, log), _ = run_on_workers(tmp_path, join_twice, [(GPU, GPU), (GPU, CPU)], False)
    assert (status, log.splitlines()[:2]) == (1, ["nccl", "cuda:0"])
    assert log.endswith("cannot use cuda:0: worker 1 is on the CPU\n")


def test_a_group_for_gpus_alone_is_named(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    dist.init_process_group("cuda:gloo", store=dist.HashStore(), rank=0, world_size=1)
    monkeypatch.setattr(workers, "_finished", True)
    try:
        with pytest.raises(ValueError, match="on the CPU, and the process group is cuda:gloo"):
            joined(True, CPU, automatic=True).__enter__()
    finally:
        dist.destroy_process_group()


def wait_for_a_silent_one(where):
    os.environ["CRGNN_TIMEOUT"] = "2" if where == "start" else "60"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # As the command line does.
    if (is_silent := os.environ["RANK"] == "1") and where == "start":
        dist.init_process_group = lambda *_, **__: os.kill(os.getpid(), signal.SIGSTOP)
    with joined(True, CPU) as together:
        if is_silent:
            os.kill(os.getpid(), signal.SIGSTOP)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
        together.broadcast(torch.ones(1), 1) if where == "tensors" else together.of_each(1)


@pytest.mark.parametrize("where", ["start", "tensors", "objects"])
def test_a_waiting_worker_heeds_the_clock_and_sigterm(tmp_path, where):
    (status, log), _ = run_on_workers(tmp_path, wait_for_a_silent_one, where, patient=False)
    assert status == (1 if where == "start" else 143), log
    if where == "start":
        assert re.search("Timed out waiting 2 seconds.* raise CRGNN_TIMEOUT", log.splitlines()[-1])


def test_python_does_not_wait_at_its_exit_for_a_collective_that_was_given_up():
    script = """if True:
        import time, torch
        from crgnn.runtime.workers import Workers, joined
        with joined(True, torch.device("cpu")) as all:
            time.sleep(100) if all.rank else Workers(all.device, 0, 2, patience=0.1).any(True)"""
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, env=os.environ | place | {"RANK": "1"}) as silent:
        try:
            env = os.environ | place | {"RANK": "0"}
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
        finally:
            silent.kill()
    assert (done.returncode, "ConnectionError: lost contact" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("own", "addresses", "given", "chosen"),
    [
        ("127.0.0.1", ["127.0.0.1", "127.0.0.1"], None, "lo"),
        ("127.0.0.1", ["127.0.0.1", "192.0.2.2"], None, "wire"),
        ("192.0.2.1", ["127.0.0.1", "192.0.2.1"], None, "wire"),
        ("192.0.2.1", ["127.0.0.1", "192.0.2.1"], "fast", "fast"),
    ],
)
def test_gloo_listens_where_the_others_can_reach_it(monkeypatch, own, addresses, given, chosen):
    cards = {"lo": "127.0.0.1", "docker0": "198.51.100.1", "wire": "192.0.2.1"}
    found = {name: [SimpleNamespace(address=address)] for name, address in cards.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: found)
    monkeypatch.setattr(workers, "_address_towards", {"192.0.2.2": "192.0.2.1"}.get)
    monkeypatch.setattr(os, "environ", {"GLOO_SOCKET_IFNAME": given} if given else {})
    workers._choose_interface(own, addresses)
    assert os.environ["GLOO_SOCKET_IFNAME"] == chosen


def leave(failing):
    workers._SECONDS_TO_LEAVE = 1
    atexit._clear()
    try:
        with joined(True, GPU):
            with joined(True, GPU):
                pass
            if failing == "inside":
                raise OSError
    except OSError:  # As the command line does.
        pass
    if failing == "afterwards":
        sys.last_value = OSError()  # As Python does for an uncaught exception.
    atexit._run_exitfuncs()  # multiprocessing would not.
    if failing:
        time.sleep(100)  # As an abort that waits for the others.
    assert not signal.alarm(0)


@pytest.mark.parametrize("failing", [None, "inside", "afterwards"])
def test_a_worker_that_failed_does_not_wait_for_the_others(tmp_path, failing):
    ending = (-signal.SIGALRM, "nccl\n") if failing else (0, "nccl\ndestroyed\n")
    assert run_on_workers(tmp_path, leave, failing) == [ending] * 2
