"""Finished runs on disk, so that an interrupted reproduction goes on where it stopped."""

import json
from collections.abc import Callable
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import crgnn
from crgnn.io.files import atomic_write


class Store:
    """A JSON file for each result. Several processes may fill one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runs = folder / f"runs-{crgnn.__version__}"  # Another version's may differ.
        self._runs.mkdir(parents=True, exist_ok=True)

    def has(self, *key: object) -> bool:
        return self._path(key).exists()

    def put(self, result: Any, *key: object) -> None:
        with atomic_write(self._path(key)) as file:
            file.write(json.dumps(result).encode())

    def get(self, *key: object) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except ValueError:
            raise ValueError(f"{self._path(key)} is damaged: delete it to run it again") from None

    def get_or_make(self, make: Callable[[], Any], *key: object) -> Any:
        if not self.has(*key):
            self.put(make(), *key)
        return self.get(*key)

    def runs(self, *key: object) -> list[Any]:
        """Run 0 and those that follow it without a gap."""
        return [self.get(*key, run) for run in takewhile(lambda run: self.has(*key, run), count())]

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._runs / f"{'.'.join(map(str, key))}.json"
