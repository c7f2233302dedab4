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
_CONTEXT.set_forkserver_preload(["crgnn.cli.job", "warm_start", "pytest"])  # See tests/startup.


def run_workers(
    folder, line, count=1, signalled=None, device="cpu", torch_products=False, **environment
):
    """The status and the error output of each. `signalled` is a rank, a signal and a step.

    With a list of folders, each worker runs in its own. The device "cuda" is a pretended one.
    """
    folders = folder if isinstance(folder, list) else [folder] * count
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    count, line = len(folders), f"{line} --device {device}"
    jobs = [
        (own, line, rank, count, port, signalled, torch_products, environment)
        for rank, own in enumerate(folders)
    ]
    workers = [_CONTEXT.Process(target=_work, args=job, daemon=True) for job in jobs]
    for worker in workers:
        worker.start()
    for rank, worker in enumerate(workers):
        is_stopped = signalled and signalled[:2] == (rank, signal.SIGSTOP)
        worker.join(timeout=0 if is_stopped else 100)
    for worker in workers:
        worker.kill()
        worker.join()
    logs = ((own / f"{rank}.log").read_text() for rank, own in enumerate(folders))
    return [(worker.exitcode, log) for worker, log in zip(workers, logs, strict=True)]


def _work(folder, line, rank, count, port, signalled, torch_products, environment):
    os.chdir(folder)
    sys.stdout = sys.stderr = open(f"{rank}.log", "w", buffering=1)  # noqa: SIM115
    place = {"RANK": rank, "WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ |= {name: str(value) for name, value in place.items()} | environment
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    torch.set_num_threads(1)
    if torch_products:
        sys.modules["crgnn.ops.product"]._suits_kernel = lambda a, b: False
    checkpoint.SECONDS_BETWEEN_SAVES = 1000
    descend, steps = Step.descend, []

    def counted(*arguments):
        steps.append(None)
        if signalled and (rank, len(steps)) == (signalled[0], signalled[2]):
            os.kill(os.getpid(), signalled[1])
        return descend(*arguments)

    Step.descend = counted
    sys.argv = ["crgnn", *shlex.split(line)]
    if sys.argv[-1] == "cpu":
        return main()
    from benchmarks.pretended import pretending

    os.environ["LOCAL_RANK"] = str(rank)
    with pretending():
        main()
