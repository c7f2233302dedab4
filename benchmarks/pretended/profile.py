"""Where a run's CPU time goes: to the card, to the host, or to imports and files."""

import _thread
import ctypes
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

import torch

from benchmarks.pretended.card import PACKAGE, Card, caller
from benchmarks.pretended.ledger import CARD, CARD_FLOAT64, HOST, OVERHEAD, Ledger
from benchmarks.pretended.stand_ins import pretending

_IMPORTS, _FILES = "imports", "files"
# Reading includes making a graph of the rows. The other layers do whatever their caller does.
_OF_FILES, _NEUTRAL = ("ingest/", "io/"), ("ops/", "graph/", "runtime/", "tables/")
_SECONDS_BETWEEN_SAMPLES, _CALIBRATION_CALLS = 0.002, 2000
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # Of glibc.


@dataclass
class Profile:
    """In CPU seconds of one thread for torch. The host's lines are sampled."""

    card: float = 0
    float64: float = 0  # The part of the card's that is torch's ops in float64.
    host: float = 0
    imports: float = 0
    files: float = 0
    overhead: float = 0  # Of the pretence. It counts for neither side.
    launches: int = 0
    lines: Counter[str] = field(default_factory=Counter)

    @property
    def share(self) -> float:
        return self.card / (self.card + self.host)


@contextmanager
def profiled() -> Iterator[tuple[Card, Profile]]:
    """As `pretending`. The profile is filled in at the end."""
    torch.set_num_threads(1)  # The clocks are those of Python's threads.
    _keep_freed_memory()
    costs, profile = _calibrated(), Profile()
    with pretending() as card:
        sampler = _Sampler(card.ledgers)
        try:
            yield card, profile
        finally:
            lines = sampler.stop()
    seconds = [sum(ledger.seconds[at] for ledger in card.ledgers) for at in range(4)]
    profile.launches = sum(ledger.launches for ledger in card.ledgers)
    unseen = sum(own.functions * costs.function + own.ops * costs.op for own in card.ledgers)
    launching = profile.launches * costs.launch
    profile.imports, profile.files = lines.pop(_IMPORTS, 0), lines.pop(_FILES, 0)
    profile.card, profile.float64 = seconds[CARD] + seconds[CARD_FLOAT64], seconds[CARD_FLOAT64]
    profile.card -= launching
    profile.host, profile.lines = lines.total() - unseen + launching, lines
    profile.overhead = seconds[OVERHEAD] + unseen


def _keep_freed_memory() -> None:
    """As CUDA's caching allocator does. Page faults would otherwise pass for the card's work."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


class _Costs(NamedTuple):
    """Seconds that no ledger can tell apart."""

    function: float  # torch's way into the function mode and back, which looks like the host's.
    op: float  # Likewise for the dispatch mode.
    launch: float  # An op on one number. It looks like the card's, and is the host's.


def _calibrated() -> _Costs:
    def least(call: Callable[[], object], ledger: Ledger) -> tuple[float, float]:
        """The host's and the card's seconds for a call."""
        found = []
        for _ in range(5):
            ledger.switch(HOST)
            before = list(ledger.seconds)
            for _ in range(_CALIBRATION_CALLS):
                call()
            ledger.switch(HOST)
            found.append([ledger.seconds[at] - before[at] for at in (HOST, CARD)])
        host, card = (min(own) / _CALIBRATION_CALLS for own in zip(*found, strict=True))
        return host, card

    x = torch.zeros(1)
    plain_look, plain_op = (least(call, Ledger())[0] for call in (x.size, x.neg_))
    with pretending() as card:
        x = torch.zeros(1, device="cuda")
        (look, _), (host, launch) = (least(call, card.local.ledger) for call in (x.size, x.neg_))
    function = max(look - plain_look, 0)
    return _Costs(function, max(host + launch - plain_op - function, 0), launch)


class _Sampler:
    """Where it finds a thread at the host's work, that line gets such time since the last find."""

    def __init__(self, ledgers: list[Ledger]) -> None:
        self._ledgers, self._lines = ledgers, defaultdict[str, float](float)
        self._given = defaultdict[Ledger, float](float)
        self._stopping, self._stopped = False, threading.Event()
        ledgers[0].switch(HOST)
        self._elsewhere = time.process_time() - sum(ledgers[0].seconds)
        _thread.start_new_thread(self._run, ())  # A `Thread` would get a ledger.

    def stop(self) -> Counter[str]:
        self._stopping = True
        self._stopped.wait()
        return Counter(self._lines)

    def _run(self) -> None:
        while not self._stopping:
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
            self._sample()
        self._sample()
        self._stopped.set()

    def _sample(self) -> None:
        frames, in_ledgers, main = sys._current_frames(), 0.0, self._ledgers[0]
        del frames[threading.get_ident()]  # A cycle would keep every frame's tensors alive.
        for ledger in list(self._ledgers):
            still_open, frame = 0.0, frames.get(ledger.thread.ident or 0)
            if frame and ledger.thread.is_alive():
                with suppress(OSError):  # It has just ended.
                    still_open = time.clock_gettime(ledger.clock) - ledger.since
            in_ledgers += sum(ledger.seconds) + still_open
            host = ledger.seconds[HOST] + still_open * (ledger.account == HOST)
            is_at_it = ledger.account == HOST or not frame or self._stopping
            if is_at_it and (gain := host - self._given[ledger]):
                self._lines[_doing(frame, frames[main.thread.ident or 0])] += gain
                self._given[ledger] = host
        # Such as Arrow's threads, which work for the main one.
        elsewhere = time.process_time() - time.thread_time() - in_ledgers
        self._lines[_doing(frames[main.thread.ident or 0], None)] += elsewhere - self._elsewhere
        self._elsewhere = elsewhere


def _doing(frame: FrameType | None, main: FrameType | None) -> str:
    """A thread that only runs the neutral layers works for the main one."""
    outer, found = frame, None
    while outer:
        if (file := outer.f_code.co_filename).startswith("<frozen importlib"):
            return _IMPORTS
        module = file.removeprefix(PACKAGE)
        if not found and module != file and not module.startswith(_NEUTRAL):
            found = _FILES if module.startswith(_OF_FILES) else caller(frame)
        outer = outer.f_back
    return found or (_doing(main, None) if main else caller(frame))
