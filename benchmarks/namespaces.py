"""Several machines on one: network namespaces on a bridge. It needs root and iproute2."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_SUBNET, _LINK = "10.77.0", "wire"


class Ended(NamedTuple):
    status: int
    seconds: float
    peak_bytes: int  # Of the worker, that no file backs.
    peak_resident_bytes: int  # With the pages of the files that it has mapped.


class Machines:
    def __init__(self, count: int) -> None:
        self.hub, *self.names = (f"crgnn-{os.getpid()}-{name}" for name in ("hub", *range(count)))
        self._port = 29500

    def received_bytes(self) -> list[int]:
        """By each so far, with the headers of TCP and IP."""
        counter = f"/sys/class/net/{_LINK}/statistics/rx_bytes"
        return [int(_ip("netns", "exec", name, "cat", counter)) for name in self.names]

    def set_link(self, rank: int, up: bool) -> None:
        """Off the bridge, its packets vanish, as they would behind a broken switch."""
        _ip(
            "-n",
            self.hub,
            "link",
            "set",
            f"to{rank}",
            *(["master", "switch"] if up else ["nomaster"]),
        )

    def run(
        self,
        folders: Sequence[Path],
        *words: object,
        meanwhile: Callable[[list[psutil.Process]], None] = lambda workers: None,
    ) -> list[Ended]:
        """A module under torchrun, on a machine for each folder. `log.txt` gets its output."""
        self._port += 1
        meeting = [
            "--nnodes",
            len(folders),
            "--master-addr",
            f"{_SUBNET}.1",
            "--master-port",
            self._port,
        ]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        environment["PYTHONPATH"] = str(Path(__file__).parents[1])
        start, launchers = time.perf_counter(), []
        for rank, (name, folder) in enumerate(zip(self.names, folders, strict=False)):
            command = ["ip", "netns", "exec", name, sys.executable, "-m", "torch.distributed.run"]
            command += map(str, [*meeting, "--node-rank", rank, "-m", *words])
            with (folder / "log.txt").open("w") as log:
                launchers.append(
                    psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
                )
        peaks, seconds = [[0, 0] for _ in launchers], dict[int, float]()
        while len(seconds) < len(launchers):
            workers = []
            for rank, launcher in enumerate(launchers):
                if launcher.poll() is not None:
                    seconds.setdefault(rank, time.perf_counter() - start)
                    continue
                with suppress(psutil.Error, IndexError):
                    workers.append(launcher.children()[0])
                    used: Any = workers[-1].memory_info()
                    peaks[rank] = list(map(max, peaks[rank], (used.rss - used.shared, used.rss)))
            meanwhile(workers)
            time.sleep(0.05)
        return [
            Ended(own.returncode, seconds[rank], *peaks[rank]) for rank, own in enumerate(launchers)
        ]


@contextmanager
def machines(count: int) -> Iterator[Machines]:
    """They reach each other and nothing else."""
    made = Machines(count)
    try:
        _ip("netns", "add", made.hub)
        _ip("-n", made.hub, "link", "add", "name", "switch", "up", "type", "bridge")
        for rank, name in enumerate(made.names):
            _ip("netns", "add", name)
            peer = ["type", "veth", "peer", "name", _LINK, "netns", name]
            _ip("-n", made.hub, "link", "add", f"to{rank}", "up", "master", "switch", *peer)
            _ip("-n", name, "address", "add", f"{_SUBNET}.{rank + 1}/24", "dev", _LINK)
            for link in (_LINK, "lo"):
                _ip("-n", name, "link", "set", link, "up")
        yield made
    finally:
        for name in (made.hub, *made.names):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def _ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, stdout=subprocess.PIPE, text=True).stdout
