"""Recognising the objects of packages that crgnn does not depend on."""

import sys
from typing import Any


def is_instance(value: Any, module: str, name: str) -> bool:
    """It imports nothing: a package that made the value is imported already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
