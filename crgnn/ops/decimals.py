"""Vectors as text. csrc/host/decimals.h has the contract."""

import numpy as np
import torch

from crgnn.ops._arguments import convert
from crgnn.ops._cpu import _C

_WORDS_A_VALUE = 5


def decimal_rows(values: np.ndarray, separator: str) -> list[memoryview]:
    """Each row as ASCII, with the separator before every value."""
    (rows, width), values = values.shape, np.require(values, np.float32, ["C", "W"])
    text, lengths = np.empty((rows, _WORDS_A_VALUE * width), np.int32), np.empty(rows, np.int64)
    matrix, *outputs = map(torch.from_numpy, (values, text, lengths))
    _C.host.write_decimals(*convert((matrix, ord(separator), *outputs), []))
    whole, room = text.ravel().view(np.uint8).data, text.itemsize * text.shape[1]
    return [whole[at * room : at * room + length] for at, length in enumerate(lengths.tolist())]
