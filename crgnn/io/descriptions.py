"""The JSON of a stored file, and what to say when this release cannot make sense of it.

Nothing here lists a file's fields. Its reader builds its objects as if all were well, inside
`Description.reading`, and their annotations say what each field may hold.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from crgnn.wording import quoted

_REQUIRED: Any = object()
_UNKNOWN_ARGUMENT = re.compile(r"unexpected keyword argument '(.*?)'")
_MISSING_ARGUMENT = re.compile(r"missing \d+ required .*?: '(\w+)'")


class Unknown(ValueError):
    """Something in a file that this release never writes, as in "the field 'x'"."""


class Description(dict[str, Any]):
    """A JSON object that knows its file. `remedy` says what to do if that is damaged."""

    def __init__(self, fields: Mapping[str, Any], path: Path, remedy: str = "") -> None:
        super().__init__(fields)
        self.path, self.remedy = path, remedy

    @classmethod
    def parse(cls, text: str | bytes, path: Path, remedy: str = "") -> Self:
        self = cls({}, path, remedy)
        with self.reading():
            try:
                fields = json.loads(text)
            except (ValueError, RecursionError):
                raise ValueError("its JSON is cut off or malformed") from None
            if not isinstance(fields, dict):
                raise ValueError(f"its JSON is {quoted(json.dumps(fields))}, not an object")
        self.update(fields)
        return self

    def field(self, name: str, kind: Any, default: Any = _REQUIRED) -> Any:
        value = self[name] if default is _REQUIRED else self.get(name, default)
        check_types(value, kind, name)
        return value

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever the block trips over becomes a ValueError that names the file and the cause."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = self._cause(error)
            if isinstance(cause, Unknown):
                raise ValueError(
                    f"{self.path} is from a newer release, for this one does not know {cause}: "
                    "upgrade crgnn"
                ) from error
            remedy = f"; {self.remedy}" * bool(self.remedy)
            raise ValueError(f"{self.path} is damaged: {cause}{remedy}") from error

    def _cause(self, error: Exception) -> Exception | str:
        if isinstance(error, KeyError):
            key = error.args[0]
            # The very object: one of the file's values was looked up, as a column's kind is.
            for place, value in _entries(self):
                if value is key:
                    return Unknown(f"{quoted(key)} as {quoted(place)}")
            return f"it lacks {quoted(key)}"
        if unknown := _UNKNOWN_ARGUMENT.search(str(error)):
            return Unknown(f"the field {quoted(unknown[1])}")
        if missing := _MISSING_ARGUMENT.search(str(error)):
            return f"it lacks {quoted(missing[1])}"
        return error if isinstance(error, ValueError) else f"a field has the wrong type ({error})"


def check_types(value: object, kind: Any = None, name: str = "") -> None:
    """Holds a value to a type, by default its own, and dataclasses within it to their fields'."""
    from pydantic import ValidationError

    kind = kind or type(value)
    try:
        _validator(kind).validate_python([value])
    except ValidationError as error:
        # Graph(directed=1) is stored as it was given.
        faults = [f for f in error.errors() if f["type"] != "bool_type" or f["input"] not in (0, 1)]
        if not faults:
            return
        fault = max(faults, key=lambda fault: len(fault["loc"]))  # In a union, the nearest miss.
        place = ".".join(map(str, filter(lambda part: part != "", (name, *fault["loc"][1:]))))
        found = quoted(json.dumps(fault["input"], default=str).strip('"'))
        if fault["type"] == "literal_error":
            raise Unknown(f"{found} as {quoted(place)}") from None
        raise ValueError(f"{quoted(place)} is {found} ({fault['msg'].lower()})") from None


def check_tensors(
    found: Mapping[str, Tensor], wanted: Mapping[str, Tensor], group: str = ""
) -> None:
    """The same names, and for each the same type and shape."""
    for name, like in wanted.items():
        if name not in found:
            raise ValueError(f"it lacks the tensor {quoted(group + name)}")
        if (form := _form(found[name])) != _form(like):
            raise ValueError(f"the tensor {quoted(group + name)} is {form}, not {_form(like)}")
    check_known("tensor", (group + name for name in found), (group + name for name in wanted))


def check_known(noun: str, found: Iterable[str], known: Iterable[str]) -> None:
    """What a reader passed over may be what makes the file's vectors right."""
    if unknown := set(found).difference(known):
        raise Unknown(f"the {noun} {quoted(min(unknown))}")


def places_in(description: dict[str, Any]) -> Iterator[str]:
    """The path of each field, at any depth."""
    return (place for place, _ in _entries(description))


def _entries(value: object, place: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{place}{name}", inner
            yield from _entries(inner, f"{place}{name}.")
    elif isinstance(value, list | tuple):
        for at, inner in enumerate(value):
            if isinstance(inner, dict):
                yield from _entries(inner, f"{place}{at}.")


def _form(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"


@cache
def _validator(kind: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter  # A run that opens no stored file does without.

    rules = ConfigDict(strict=True, arbitrary_types_allowed=True, revalidate_instances="always")
    return TypeAdapter(list[kind], config=rules)  # A bare dataclass takes no config.
