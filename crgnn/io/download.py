"""Finds a data set's files in CRGNN_DATA or the user's cache, or downloads them to the cache.

pooch and platformdirs are imported late, so that a run with its files in CRGNN_DATA needs neither.
"""

import hashlib
import logging
import os
import ssl
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

_TIMEOUT_SECONDS, _RETRIES = 20, 3
_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("crgnn")


def fetch(dataset: str, files: Sequence[tuple[str, str, str]]) -> list[Path]:
    """The verified path of each (name, URL, SHA-256). CRGNN_DATA is only ever read."""
    given, paths = _in_data_folder(dataset), []
    for at, (name, url, sha256) in enumerate(files):
        if not (given and (path := given / name).is_file()):
            path = cache_folder() / dataset / name
            place = given or f"{path.parent}, or in $CRGNN_DATA/{dataset}"
            wanted = "".join(f"\n  {name}  from {url}" for name, url, _ in files[at:])
            _download(dataset, url, path, sha256, f"Put these files in {place}:{wanted}")
        elif hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise ValueError(f"{path} is cut off or altered: replace it with {url}")
        paths.append(path)
    return paths


def fetch_archive(
    names: Sequence[str], url: str, holds_it: Callable[[Path], bool], wanted: Callable[[str], bool]
) -> Path:
    """The folder with a zip archive's files. No checksum is published, so its own CRCs serve."""
    if given := next(filter(holds_it, filter(None, map(_in_data_folder, names))), None):
        return given
    if holds_it(cache := cache_folder() / (name := names[0])):
        return cache

    def unpack(path: str) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(root, [n for n in archive.namelist() if wanted(Path(n).name)])
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"the archive arrived cut off or altered: {error}") from None
        if not (found := next(filter(holds_it, [root, *root.glob("*/")]), None)):
            raise OSError("the archive does not hold it")
        if not holds_it(cache):  # Another worker may have been quicker.
            found.replace(cache)

    advice = f"Unpack {url} as {_in_data_folder(name) or f'{cache}, or $CRGNN_DATA/{name}'}"
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as place:
        root = Path(place, "unpacked")
        _download(name, url, Path(place, "archive.zip"), None, advice, unpack)
    return cache


def _in_data_folder(dataset: str) -> Path | None:
    return Path(root).expanduser() / dataset if (root := os.environ.get("CRGNN_DATA")) else None


def _download(
    dataset: str, url: str, path: Path, sha256: str | None, advice: str, then: Callable = str
) -> None:
    """pooch keeps a file that has the checksum, retries a transfer, and leaves no half file."""
    import pooch

    def attempt(url: str, partial: str, store: pooch.Pooch) -> None:
        _log.info("downloading %s", url)
        os.unlink(partial)  # Made anew, it has the usual permissions and not a temporary file's.
        transfer(url, partial, store)
        then(partial)

    trusted = ssl.get_default_verify_paths()  # requests would trust only its own list.
    verify = trusted.cafile or trusted.capath or True
    transfer = pooch.HTTPDownloader(chunk_size=1 << 20, timeout=_TIMEOUT_SECONDS, verify=verify)
    store = pooch.Pooch(path.parent, "", {path.name: sha256}, {path.name: url}, _RETRIES)
    pooch.get_logger().addFilter(silence := lambda _: False)  # It has a handler of its own.
    try:
        store.fetch(path.name, downloader=attempt)
    except (OSError, ValueError) as error:
        cause: BaseException = error  # requests wraps "Connection refused" in three other errors.
        while inner := [e for e in (cause.__cause__, *cause.args) if isinstance(e, BaseException)]:
            cause = inner[0]
        raise OSError(f"could not download {dataset} ({cause}). {advice}") from error
    finally:
        pooch.get_logger().removeFilter(silence)
