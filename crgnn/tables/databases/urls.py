"""A database's URL without its password, which only the driver may see."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote

# A path keeps one slash of the two.
_URL = re.compile(r"(?s)(?P<scheme>.*?\w\w:/+)(?P<rest>.*)")
_PARAMETERS = re.compile(r"\?(?=\w+=)([^?]*|([^?]*&)?password=.*)$")
_PORT = re.compile(r"[^@]*:\d+(/[^@]*)?")
_KEYWORD = re.compile(r"\bpassword *= *('(\\.|[^'])*'|\S*)")  # As libpq also takes it.
_SECRETS = ("password", "sslpassword")


class Address(NamedTuple):
    public: str
    secrets: dict[str, str]


def without_password(url: str) -> Address:
    """The password ends at the last @, since people paste it with its signs as they are."""
    if not (parts := _URL.fullmatch(url)):
        found = _KEYWORD.search(url) if re.search(r"\b(host|dbname) *=", url) else None
        return (
            Address(url.replace(found[0], ""), {"password": found[1]})
            if found
            else Address(url, {})
        )
    place, parameters, secrets = parts["rest"], [], {}
    if found := _PARAMETERS.search(place):
        before = place[: found.start()]
        if "@" in before or ":" not in before or _PORT.fullmatch(before):
            place, parameters = before, found[0][1:].split("&")
    if login := re.fullmatch(r"(?s)([^:/]*):(.*)(@.*)", place):
        place, secrets["password"] = login[1] + login[3], unquote(login[2])
    kept = []
    for parameter in parameters:
        name, _, value = parameter.partition("=")
        if name.lower() in _SECRETS:
            secrets[name.lower()] = unquote(value)
        else:
            kept.append(parameter)
    return Address(parts["scheme"] + place + "?" * bool(kept) + "&".join(kept), secrets)


@contextmanager
def passwords_apart(words: list[str]) -> Iterator[list[str]]:
    """A command's words, which it may then print. The driver finds the password in PGPASSWORD."""
    addresses, before = list(map(without_password, words)), os.environ.get("PGPASSWORD")
    secrets = {name: own for address in addresses for name, own in address.secrets.items()}
    if "sslpassword" in secrets:
        raise ValueError("put sslpassword in ~/.pg_service.conf, and ?service=NAME in the URL")
    if secrets:
        os.environ["PGPASSWORD"] = secrets["password"]
    try:
        yield [address.public for address in addresses]
    finally:
        if before is not None:
            os.environ["PGPASSWORD"] = before
        elif secrets:
            del os.environ["PGPASSWORD"]
