import itertools
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import adbc_driver_postgresql.dbapi
import duckdb
import pytest

PASSWORD = "hush@hush/7?#x"
_EMPTY = """SET client_min_messages = error;
DROP SCHEMA IF EXISTS public, hr CASCADE; CREATE SCHEMA public;"""
_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def postgresql():
    """A server on loopback that asks for a password. This is its URL."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not (initdb := next(filter(None, found), None)):
        give_up = pytest.fail if os.environ.get("CRGNN_NEEDS_POSTGRESQL") else pytest.skip
        give_up("install PostgreSQL's server")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)

        def call(program, *words):
            line = [Path(initdb).with_name(program), "--pgdata=data", *words]
            subprocess.run(line, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-N", "-U", "ann", "-A", "password", "--pwfile=password", "-E", "UTF8")
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        options = f"-F -h 127.0.0.1 -p {port} -c unix_socket_directories="
        call("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
        try:
            yield f"postgresql://ann:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def make(request, tmp_path, monkeypatch):
    """Runs a script in a new database of some kind, and returns its path or URL."""
    monkeypatch.chdir(tmp_path)

    def database(script, kind="sqlite"):
        name = f"shop{next(_NUMBERS)}"
        if kind == "postgresql":
            url = request.getfixturevalue("postgresql")
            driver = adbc_driver_postgresql.dbapi
            with driver.connect(url, autocommit=True) as own, own.cursor() as cursor:
                cursor.executescript(_EMPTY + script)
            return url
        with closing((sqlite3 if kind == "sqlite" else duckdb).connect(f"{name}.db")) as own:
            (own.executescript if kind == "sqlite" else own.execute)(script)
        return f"{name}.db"

    return database
