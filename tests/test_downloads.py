import hashlib
import http.server
import io
import logging
import os
import shutil
import ssl
import subprocess
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pooch
import pytest

import crgnn
from crgnn.ingest import named_graphs as named
from crgnn.io import download
from crgnn.io.download import _RETRIES, fetch, fetch_archive

CONTENT = b"0 1\n" * 1000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or self.path not in server.files:
            return self.send_error(fault or 404)
        if fault == "hang up":
            return
        content = server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if fault == "stall":
            self.rfile.read()  # Until the client leaves.
        else:
            spoilt = {"cut off": content[:-4], "altered": content.replace(b"0 1", b"0 2")}
            self.wfile.write(spoilt.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Serves `files` on loopback, after one of `faults` a request. `requests` lists the paths."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.faults, httpd.requests = {"/edges": CONTENT}, [], []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        httpd.remote = "edges", f"{httpd.url}/edges", hashlib.sha256(CONTENT).hexdigest()
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def waits(monkeypatch):
    """Turns the retries back on, and lists the seconds that they would have waited."""
    seconds = []
    monkeypatch.setattr(download, "_RETRIES", _RETRIES)
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


def test_a_named_graph_downloads_from_its_published_address(load_real, server, monkeypatch):
    address = "/EdisonLeeeee/GraphData/raw/9df4e769b53b6bf953c4227cda0f8b653ffbb815/datasets"
    source = Path(os.environ["CRGNN_DATA"], "photo", "amazon_electronics_photo.npz")
    server.files[f"{address}/amazon_photo.npz"] = source.read_bytes()
    monkeypatch.setattr(named, "_HOST", server.url)
    monkeypatch.delenv("CRGNN_DATA")
    assert load_real("photo").num_nodes == 7650


def test_a_download_goes_to_the_cache_once_and_never_to_the_data_folder(
    server, tmp_path, monkeypatch
):
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path / "data"))
    for _ in range(2):
        path = fetch("toy", [server.remote])[0]
    assert path == tmp_path / "cache" / "crgnn" / "toy" / "edges"
    assert server.requests == ["/edges"]
    assert not (tmp_path / "data").exists()
    path.write_bytes(b"damaged")
    assert fetch("toy", [server.remote])[0].read_bytes() == CONTENT


def test_a_cut_off_download_leaves_no_file(server, tmp_path):
    server.files["/edges"] = CONTENT[:-4]
    with pytest.raises(OSError, match=r"could not download toy .*does not match the known hash"):
        fetch("toy", [server.remote])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_damaged_file_in_the_data_folder_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path))
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "edges").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="toy/edges is cut off or altered"):
        fetch("toy", [server.remote])


def test_offline_the_error_says_which_files_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path))
    with pytest.raises(
        OSError, match=r"could not download cora \(\[Errno \d+\] Connection refused\)"
    ) as raised:
        crgnn.load("cora")
    assert f"Put these files in {tmp_path / 'cora'}:" in str(raised.value)
    for part in ("allx", "ally", "tx", "ty", "y", "graph", "test.index"):
        assert f"ind.cora.{part}  from http" in str(raised.value)


@pytest.mark.parametrize("fault", [503, 429, "hang up", "cut off", "altered", "stall"])
def test_a_passing_fault_is_tried_again(server, waits, monkeypatch, fault):
    if fault == "stall":
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.5)
    server.faults = [fault]
    assert fetch("toy", [server.remote])[0].read_bytes() == CONTENT
    assert waits[0] == 1


@pytest.mark.parametrize("status", [503, 404])
def test_a_lasting_fault_is_given_up_on(server, waits, status):
    server.faults = [status] * 9
    with pytest.raises(OSError, match=f"could not download toy .*{status}.*Put these files"):
        fetch("toy", [server.remote])
    assert 1 < len(server.requests) < 9


def test_a_damaged_archive_is_tried_again(server, waits):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("toy/edges", CONTENT)
    server.files["/toy.zip"], server.faults = packed.getvalue(), ["altered", "cut off"]
    folder = fetch_archive(["toy"], f"{server.url}/toy.zip", lambda p: (p / "edges").exists(), bool)
    assert (folder / "edges").read_bytes() == CONTENT
    assert (waits, os.listdir(folder.parent)) == ([1, 2], ["toy"])


def test_a_download_is_as_readable_as_any_new_file(server, tmp_path):
    (tmp_path / "new").touch()
    mode = fetch("toy", [server.remote])[0].stat().st_mode
    assert mode == (tmp_path / "new").stat().st_mode


def test_only_our_own_logger_speaks(server, monkeypatch, caplog):
    monkeypatch.setattr(pooch.get_logger(), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "crgnn"):
        fetch("toy", [server.remote])
    pooch.get_logger().info("another library's download")
    assert caplog.messages == [f"downloading {server.url}/edges", "another library's download"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_trusts_the_systems_authorities_and_no_others(server, tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
        " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    remote = [part.replace("http:", "https:") for part in server.remote]
    with pytest.raises(OSError, match="certificate verify failed"):
        fetch("toy", [remote])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert fetch("toy", [remote])[0].read_bytes() == CONTENT
