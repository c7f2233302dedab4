"""Finished runs on disk, so that an interrupted reproduction goes on where it stopped."""

import json
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import crgnn
from crgnn.io.files import atomic_write, claimed
from crgnn.io.stored_json import json_object, reading, validated
from crgnn.runtime.disks import writing

Result = dict[str, list[Any]]  # Named series of numbers.


class Store:
    """A JSON file for each result. Several processes may fill one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runs = folder / f"runs-{crgnn.__version__}"  # Another version's may differ.
        with writing(self._runs):
            self._runs.mkdir(parents=True, exist_ok=True)

    def has(self, *key: object) -> bool:
        return self._path(key).exists()

    def claimed(self, *key: object, wait: bool) -> AbstractContextManager[None]:
        """Around the making of a result, so that no other process makes it too."""
        return claimed(self._path(key), wait=wait)

    def put(self, result: Result, *key: object) -> None:
        with atomic_write(self._path(key)) as file:
            file.write(json.dumps(result).encode())

    def get(self, kind: Any, names: Collection[str], *key: object) -> Result:
        """A result must have the series of these names, with values of this type."""
        with reading(path := self._path(key), "delete it to run it again"):
            result: Result = validated(dict[str, list[kind]], json_object(path.read_bytes()))
            if lacking := [name for name in names if not result.get(name)]:
                raise KeyError(lacking[0])
        return result

    def get_or_make(
        self, make: Callable[[], Result], kind: Any, names: Collection[str], *key: object
    ) -> Result:
        if not self.has(*key):
            with self.claimed(*key, wait=True):
                if not self.has(*key):
                    self.put(make(), *key)
        return self.get(kind, names, *key)

    def runs(self, metric: str, *key: object) -> list[Result]:
        """The scores of run 0, and of the runs that follow it without a gap."""
        from pydantic import FiniteFloat

        numbers = takewhile(lambda run: self.has(*key, run), count())
        return [self.get(FiniteFloat, [metric], *key, run) for run in numbers]

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._runs / f"{'.'.join(map(str, key))}.json"
