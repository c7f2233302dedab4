"""What the enclosing `reuse_buffers` and `defer_checks` blocks have set for this thread.

It is the ops' only ambient state. Both blocks go around a user's own training loop, which reaches
the ops through modules and autograd, and those pass no argument along.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch

Allocator = Callable[[int], np.ndarray]  # Gives that many bytes.


class Scope(NamedTuple):
    pooled: Allocator | None = None
    large: Allocator | None = None
    unchecked: set[torch.device] | None = None  # The GPUs to ask for errors when the block ends.


_scope = ContextVar("scope", default=Scope())  # noqa: B039
current_scope = _scope.get


@contextmanager
def scope_with(**changes: Any) -> Iterator[None]:
    token = _scope.set(current_scope()._replace(**changes))
    try:
        yield
    finally:
        _scope.reset(token)
