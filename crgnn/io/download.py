"""Finds a data set's files in CRGNN_DATA or the user's cache, or downloads them to the cache."""

import hashlib
import http.client
import logging
import os
import shutil
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from crgnn.io.files import atomic_write

_TIMEOUT_SECONDS = 20
_log = logging.getLogger(__name__)


class RemoteFile(NamedTuple):
    name: str
    url: str
    sha256: str


def cache_folder() -> Path:
    import platformdirs  # Here, so that a run with all its files at hand works without it.

    return platformdirs.user_cache_path("crgnn")


def fetch(dataset: str, files: Sequence[RemoteFile]) -> dict[str, Path]:
    """The path of each file, by name, with its checksum verified. CRGNN_DATA is only ever read."""
    data_root = os.environ.get("CRGNN_DATA")
    given = Path(data_root).expanduser() / dataset if data_root else None
    paths, missing = {}, []
    for file in files:
        if given and (given / file.name).is_file():
            paths[file.name] = given / file.name
            if _sha256(given / file.name) != file.sha256:
                raise ValueError(
                    f"{given / file.name} is cut off or altered (wrong checksum): replace it with "
                    f"{file.url}"
                )
        else:
            cache = cache_folder() / dataset
            paths[file.name] = cache / file.name
            if not paths[file.name].is_file() or _sha256(cache / file.name) != file.sha256:
                missing.append(file)
    for done, file in enumerate(missing):
        try:
            _download(file, cache)
        except (OSError, http.client.HTTPException) as error:
            wanted = "".join(f"\n  {left.name}  from {left.url}" for left in missing[done:])
            place = given or f"{cache}, or in $CRGNN_DATA/{dataset}"
            raise OSError(
                f"could not download {dataset} ({error}). Put these files in {place}:{wanted}"
            ) from error
    return paths


def _sha256(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(file: RemoteFile, folder: Path) -> None:
    _log.info("downloading %s", file.url)
    folder.mkdir(parents=True, exist_ok=True)
    with (
        urllib.request.urlopen(file.url, timeout=_TIMEOUT_SECONDS) as response,
        atomic_write(folder / file.name) as target,
    ):
        shutil.copyfileobj(response, target)
        target.flush()
        if _sha256(target.name) != file.sha256:
            raise OSError(f"{file.name} arrived cut off or altered: wrong checksum")
