"""Real processes that start at once, as forks of a server that has imported torch."""

import multiprocessing
import os
import shlex
import signal
import socket
import sys

import torch

from crgnn.cli import main
from crgnn.training import checkpoint
from crgnn.training.step import Step

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["crgnn.cli.job", "torch._dynamo"])


def run_workers(folder, line, count=1, signalled=None):
    """The status and the error output of each. `signalled` is a rank, a signal and a step."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    jobs = [(folder, line, rank, count, port, signalled) for rank in range(count)]
    workers = [_CONTEXT.Process(target=_work, args=job, daemon=True) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(timeout=100)
        worker.kill()
    return [(w.exitcode, (folder / f"{rank}.log").read_text()) for rank, w in enumerate(workers)]


def _work(folder, line, rank, count, port, signalled):
    os.chdir(folder)
    sys.stdout = sys.stderr = open(f"{rank}.log", "w", buffering=1)  # noqa: SIM115
    place = {"RANK": rank, "WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ |= {name: str(value) for name, value in place.items()}
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # Loopback.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    torch.set_num_threads(1)
    checkpoint.SECONDS_BETWEEN_SAVES = 1000
    descend, steps = Step.descend, []

    def counted(*arguments):
        steps.append(None)
        if signalled and (rank, len(steps)) == (signalled[0], signalled[2]):
            os.kill(os.getpid(), signalled[1])
        return descend(*arguments)

    Step.descend = counted
    sys.argv = ["crgnn", *shlex.split(line), "--device", "cpu"]
    main()
