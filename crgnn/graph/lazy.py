"""Parts of a graph that are read or computed only when something asks for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lazy(Generic[T]):
    """The result of a call, made once. Copies of its owner share it."""

    def __init__(self, make: Callable[..., T], *arguments: Any) -> None:
        self._make: Callable[[], T] | None = partial(make, *arguments)

    def __call__(self) -> T:
        if make := self._make:
            self._value, self._make = make(), None
        return self._value


class MaybeLazy(Generic[T]):
    """An attribute that takes a value or a `Lazy`, and gives the value."""

    def __init__(self, default: Any = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T | Lazy[T]) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value: Any = self if instance is None else vars(instance).get(self._name, self._default)
        return value() if isinstance(value, Lazy) else value
