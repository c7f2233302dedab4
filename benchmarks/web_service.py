"""Runs examples/serve.py under gunicorn on loopback, and sends it requests."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

HOST = "127.0.0.1"
_SECONDS_TO_START = 120


class Answer(NamedTuple):
    status: int
    body: Any
    seconds: float


@contextmanager
def serving(folder: Path, workers: int) -> Iterator[int]:
    """Gives the port, once the service answers."""
    with socket.create_server((HOST, 0)) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        flags = f"--preload --workers {workers} --bind fd://{number}".split()
        flags += ["--log-level=error", "--no-control-socket"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *flags, "examples.serve:app"],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"RECOMMENDER": str(folder.absolute())},
            pass_fds=[number],
        )
    try:
        ask(port, {})
        yield port
    finally:
        server.terminate()
        server.wait()


def ask(port: int, query: dict[str, Any]) -> Answer:
    start = time.perf_counter()
    with closing(HTTPConnection(HOST, port, timeout=_SECONDS_TO_START)) as connection:
        connection.request("GET", f"/suggest?{urlencode(query, doseq=True)}")
        response = connection.getresponse()
        return Answer(response.status, json.load(response), time.perf_counter() - start)


def under_load(port: int, queries: list[dict[str, Any]], clients: int) -> list[Answer]:
    """Each client sends its next request as soon as it has its answer."""
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda query: ask(port, query), queries))
