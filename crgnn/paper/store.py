"""Finished runs on disk, so that an interrupted reproduction goes on where it stopped."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import crgnn
from crgnn.io.descriptions import Description
from crgnn.io.files import atomic_write, claimed
from crgnn.runtime.disks import writing

Check = Callable[[Description], object]  # It raises if a result is of no use to its reader.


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

    def put(self, result: Any, *key: object) -> None:
        with atomic_write(self._path(key)) as file:
            file.write(json.dumps(result).encode())

    def get(self, check: Check, *key: object) -> dict[str, Any]:
        path = self._path(key)
        result = Description.parse(path.read_bytes(), path, "delete it to run it again")
        with result.reading():
            check(result)
        return result

    def get_or_make(self, make: Callable[[], Any], check: Check, *key: object) -> dict[str, Any]:
        if not self.has(*key):
            with self.claimed(*key, wait=True):
                if not self.has(*key):
                    self.put(make(), *key)
        return self.get(check, *key)

    def runs(self, check: Check, *key: object) -> list[dict[str, Any]]:
        """Run 0 and those that follow it without a gap."""
        numbers = takewhile(lambda run: self.has(*key, run), count())
        return [self.get(check, *key, run) for run in numbers]

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._runs / f"{'.'.join(map(str, key))}.json"
