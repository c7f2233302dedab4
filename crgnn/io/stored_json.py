"""The JSON of a stored file as dataclasses, and what to say when it does not fit them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from crgnn.wording import quoted


class Unknown(ValueError):
    """Something in a file that this release never writes, as in "the field 'x'"."""


@contextmanager
def reading(path: Path, remedy: str = "") -> Iterator[None]:
    """Whatever the block trips over becomes a ValueError that names the file and the cause."""
    try:
        yield
    except Unknown as unknown:
        raise ValueError(
            f"{path} is from a newer release, for this one does not know {unknown}: upgrade crgnn"
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        cause = f"it lacks {quoted(error.args[0])}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}" + f"; {remedy}" * bool(remedy)) from error


def json_object(text: str | bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("its JSON is cut off or malformed") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"its JSON is {quoted(json.dumps(parsed))}, not an object")
    return parsed


def validated(kind: Any, given: Any, *place: object, complete: bool = False) -> Any:
    """JSON as that type, such as a dataclass with others in it. `place` is its path in the file.

    If it must be `complete`, only the outermost dataclass may fall back on its defaults.
    """
    from pydantic import ValidationError  # A run that opens no stored file does without.

    try:
        (built,) = _validator(kind).validate_python([given])
    except ValidationError as error:
        # What is unknown explains the rest. In a union, the deepest is the nearest miss.
        fault = max(error.errors(), key=lambda f: ("unexpected" in f["type"], len(f["loc"])))
        where = _path(*place, *fault["loc"][1:])
        if fault["type"] == "unexpected_keyword_argument":
            raise Unknown(f"the field {where}") from None
        if fault["type"] == "missing":
            raise ValueError(f"it lacks {where}") from None
        cause = fault.get("ctx", {}).get("error") or fault["msg"].lower()
        raise ValueError(f"{where}: {cause}" if where != "''" else cause) from None
    _check_as_given(built, given, place, complete)
    return built


def check_known(noun: str, found: Iterable[str], known: Iterable[str]) -> None:
    """What a reader passed over may be what makes the file's vectors right."""
    if unknown := set(found).difference(known):
        raise Unknown(f"the {noun} {quoted(min(unknown))}")


def _check_as_given(built: Any, given: Any, place: tuple[object, ...], complete: bool) -> None:
    """pydantic builds dataclasses only in its lax mode, which reads "no" as False."""
    if isinstance(given, dict):
        if is_dataclass(built):
            built = {field.name: getattr(built, field.name) for field in fields(built)}
        for name, inner in built.items():
            if name in given:
                _check_as_given(inner, given[name], (*place, name), complete)
            elif complete and place:
                raise ValueError(f"it lacks {_path(*place, name)}")
    elif isinstance(given, list):
        for at, pair in enumerate(zip(built, given, strict=True)):
            _check_as_given(*pair, (*place, at), complete)
    elif isinstance(given, str) and not isinstance(built, str):
        raise ValueError(f"{_path(*place)} is the text {quoted(given)}")


def _path(*parts: object) -> str:
    return repr(".".join(quoted(part)[1:-1] for part in parts))


@cache
def _validator(kind: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    rules = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    return TypeAdapter(list[kind], config=rules)  # A bare dataclass takes no config.
