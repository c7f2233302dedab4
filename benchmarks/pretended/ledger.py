"""Each thread's CPU time, split between the host, the card and the pretence itself."""

import threading
import time
from collections.abc import Callable
from typing import Any

HOST, CARD, CARD_FLOAT64, OVERHEAD = range(4)


class Ledger:
    """Of the thread that makes it. Time goes to one account until the next switch."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.clock = time.pthread_getcpuclockid(threading.get_ident())
        self.seconds, self.account, self.since = [0.0] * 4, HOST, time.thread_time()
        # How often torch has called each mode, and how many ops and kernels ran on the card.
        self.functions = self.ops = self.launches = 0

    def switch(self, account: int) -> int:
        """Returns the account that was open."""
        now, before = time.thread_time(), self.account
        self.seconds[before] += now - self.since
        self.account, self.since = account, now
        return before

    def charge(self, account: int, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        before = self.switch(account)
        try:
            return call(*args, **kwargs)
        finally:
            self.switch(before)
