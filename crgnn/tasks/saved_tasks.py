"""What a task has learned, as named tensors and texts in an embedder's file."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from crgnn.base_embedder import BaseEmbedder, model_of
from crgnn.io.model_file import tensors_under

T = TypeVar("T")


def save_task(embedder: BaseEmbedder, task: str, parts: dict[str, Any]) -> None:
    """Replaces what the embedder has of this task. A text is kept as its bytes."""
    kept = model_of(embedder).task_tensors
    for name in tensors_under(task, kept):
        del kept[f"{task}.{name}"]
    for name, part in parts.items():
        if isinstance(part, str):
            part = torch.from_numpy(np.frombuffer(bytearray(part.encode()), np.uint8))
        kept[f"{task}.{name}"] = part


def load_task(embedder: BaseEmbedder, task: str, noun: str, build: Callable[[Any], T]) -> T | None:
    """Builds an object from the parts that `save_task` was given, if there are any."""
    parts: dict[str, Any] = tensors_under(task, model_of(embedder).task_tensors)
    try:
        texts = {
            n: t.numpy().tobytes().decode() for n, t in parts.items() if t.dtype == torch.uint8
        }
        return build(parts | texts) if parts else None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"the model's {noun} is damaged: {cause}") from None
