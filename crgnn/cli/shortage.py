"""What to say when memory runs out though the estimates allowed the job."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# torch's CPU allocator has no exception class of its own, and torch is not imported here.
_OF_TORCH = re.compile("(allocate|out of) memory|bad_alloc")
_FEATURES = "crgnn.features.pipeline"


@contextmanager
def needing_memory(doing: str, advice: str = "") -> Iterator[None]:
    """A failed allocation becomes a MemoryError that says what ran out, in what, and what helps."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if not _is_unexplained_shortage(error):
            raise
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_globals.get("__name__") == _FEATURES for frame, _ in frames):
            # It is part of a fit, and the flags that shrink training do not shrink it.
            doing, advice = "preparing the features", ""
        on_gpu = "CUDA" in str(error)
        remedies = filter(None, (advice, "use --device cpu" if on_gpu else "give the job more"))
        message = f"out of {'GPU ' * on_gpu}memory while {doing}: {', or '.join(remedies)}"
        raise MemoryError(message) from None


def _is_unexplained_shortage(error: Exception) -> bool:
    if isinstance(error, MemoryError):  # Ours speak of memory, and the libraries' of bytes.
        return type(error) is not MemoryError or " memory" not in str(error)
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return bool(_OF_TORCH.search(str(error)))
