"""Finds a data set's files in CRGNN_DATA or the user's cache, or downloads them to the cache."""

import hashlib
import logging
import os
import ssl
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

_TIMEOUT_SECONDS = 20
_RETRIES = 3  # pooch waits 1, 2 and 3 seconds before them.
_TRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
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
            _download(file.url, cache / file.name, file.sha256)
        except OSError as error:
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
    except OSError as error:
        if not holds_it(cache):
            place_for_it = _in_data_folder(name) or f"{cache}, or $CRGNN_DATA/{name}"
            raise OSError(
                f"could not download {name} ({error}). Unpack {url} as {place_for_it}"
            ) from error
    return cache


def _unpack(url: str, place: Path, wanted: Callable[[str], bool]) -> Path:
    def extract(path: str) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if wanted(Path(name).name)]
                archive.extractall(place / "unpacked", members)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"the archive arrived cut off or altered: {error}") from None

    _download(url, place / "archive.zip", check=extract)
    return place / "unpacked"


def _in_data_folder(dataset: str) -> Path | None:
    root = os.environ.get("CRGNN_DATA")
    return Path(root).expanduser() / dataset if root else None


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(
    url: str, path: Path, sha256: str | None = None, check: Callable[[str], None] | None = None
) -> None:
    """Tries again if the transfer fails, the checksum differs or `check` raises ValueError."""
    import pooch  # As late as platformdirs, and for the same reason.

    # The system's authorities or SSL_CERT_FILE's, where requests would trust only its own list.
    trusted = ssl.get_default_verify_paths()
    transfer = pooch.HTTPDownloader(
        chunk_size=1 << 20,
        timeout=_TIMEOUT_SECONDS,
        verify=trusted.cafile or trusted.capath or True,
        hooks={"response": _give_up_if_refused},
    )

    def attempt(url: str, partial: str, store: pooch.Pooch) -> None:
        _log.info("downloading %s", url)
        os.unlink(partial)  # Made anew, it has the usual permissions and not a temporary file's.
        transfer(url, partial, store)
        if check:
            check(partial)

    def silence(record: logging.LogRecord) -> bool:
        return False

    store = pooch.Pooch(path.parent, "", {path.name: sha256}, {path.name: url}, _RETRIES)
    pooch.get_logger().addFilter(silence)  # It prints whatever the program's logging is set to.
    try:
        store.fetch(path.name, downloader=attempt)
    except (OSError, ValueError) as error:
        raise OSError(_first_cause(error)) from error
    finally:
        pooch.get_logger().removeFilter(silence)


def _give_up_if_refused(response: Any, **_: object) -> None:
    """A missing file stays missing. pooch does not try again after a plain OSError."""
    if 400 <= response.status_code < 500 and response.status_code not in _TRY_LATER:
        response.close()
        raise OSError(f"HTTP error {response.status_code}: {response.reason}")


def _first_cause(error: BaseException) -> str:
    """requests wraps "Connection refused" in three errors that describe its own objects."""
    wrapped = [e for e in (error.__cause__, *error.args) if isinstance(e, BaseException)]
    return _first_cause(wrapped[0]) if wrapped else str(error)
