"""What to say when memory runs out though the estimates allowed the job."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# The words of ENOMEM, and of torch's allocators, whose CPU one has no exception class.
_SHORTAGE = re.compile("(allocate|out of) memory|bad_alloc", re.IGNORECASE)
_FEATURES = "crgnn.features.feature_pipeline"


@contextmanager
def needing_memory(doing: str, advice: str = "") -> Iterator[None]:
    """A failed allocation becomes a MemoryError that says what ran out, in what, and what helps."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        is_ours = type(error) is MemoryError and " memory" in str(error)  # Others speak of bytes.
        if is_ours or not (isinstance(error, MemoryError) or _SHORTAGE.search(str(error))):
            raise
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_globals.get("__name__") == _FEATURES for frame, _ in frames):
            # It is part of a fit, and the flags that shrink training do not shrink it.
            doing, advice = "preparing the features", ""
        on_gpu = "CUDA" in str(error)
        remedies = filter(None, (advice, "use --device cpu" if on_gpu else "give the job more"))
        message = f"out of {'GPU ' * on_gpu}memory while {doing}: {', or '.join(remedies)}"
        raise MemoryError(message) from None
