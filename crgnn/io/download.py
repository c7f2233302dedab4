"""Finds a data set's files in CRGNN_DATA or the user's cache, or downloads them to the cache."""

import hashlib
import http.client
import logging
import os
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Sequence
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
    given = _in_data_folder(dataset)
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


def fetch_archive(
    spellings: Sequence[str],
    url: str,
    holds_it: Callable[[Path], bool],
    wanted: Callable[[str], bool],
) -> Path:
    """The folder with a zip archive's files. No checksum is published, so its own CRCs serve."""
    for given in filter(None, map(_in_data_folder, spellings)):
        if holds_it(given):
            return given
    name = spellings[0]
    cache = cache_folder() / name
    if holds_it(cache):
        return cache
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache.parent) as place:
            unpacked = _unpack(url, Path(place), wanted)
            found = next(filter(holds_it, [unpacked, *unpacked.glob("*/")]), None)
            if found is None:
                raise OSError("the archive does not hold it")
            if not holds_it(cache):  # Another worker may have been quicker.
                found.replace(cache)
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
        if not holds_it(cache):
            place_for_it = _in_data_folder(name) or f"{cache}, or $CRGNN_DATA/{name}"
            raise OSError(
                f"could not download {name} ({error}). Unpack {url} as {place_for_it}"
            ) from error
    return cache


def _unpack(url: str, place: Path, wanted: Callable[[str], bool]) -> Path:
    _log.info("downloading %s", url)
    with tempfile.TemporaryFile(dir=place) as file:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            shutil.copyfileobj(response, file)
        with zipfile.ZipFile(file) as archive:
            members = [name for name in archive.namelist() if wanted(Path(name).name)]
            archive.extractall(place / "unpacked", members)
    return place / "unpacked"


def _in_data_folder(dataset: str) -> Path | None:
    root = os.environ.get("CRGNN_DATA")
    return Path(root).expanduser() / dataset if root else None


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
