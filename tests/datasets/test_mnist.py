import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from ridgeless import datasets
from ridgeless.datasets import files
from ridgeless.datasets.images import MNIST_FILES


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The address of a server on loopback that has one file, holding b"digits"."""
    monkeypatch.delenv("RIDGELESS_DATA", raising=False)
    (tmp_path / "file").write_bytes(b"digits")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


@pytest.fixture
def tiny_mnist(tmp_path, monkeypatch):
    (tmp_path / "mnist").mkdir()
    images = struct.pack(">4I", 0x803, 2, 1, 3) + bytes([0, 51, 255, 255, 0, 0])
    labels = struct.pack(">2I", 0x801, 2) + bytes([7, 1])
    for file, content in zip(MNIST_FILES, [images, labels] * 2, strict=True):
        (tmp_path / file.path).write_bytes(gzip.compress(content))
    monkeypatch.setenv("RIDGELESS_DATA", str(tmp_path))
    return tmp_path


def test_a_download_is_checked_and_cached(served, tmp_path, cache):
    download = files.Download("set/file", served, hashlib.sha256(b"digits").hexdigest())
    assert files.locate(download) == cache / "set/file"
    (tmp_path / "file").unlink()
    assert files.locate(download).read_bytes() == b"digits"


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("suffix", "cause"), [("", "checksum"), ("-gone", "404")])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(served, cache, suffix, cause):
    with pytest.raises(OSError, match=f"{cause}.*save it as .*cache/set/file"):
        files.locate(files.Download("set/file", served + suffix, "0" * 64))
    assert not list((cache / "set").iterdir())


def test_idx_files(tiny_mnist):
    data = datasets.load("mnist")
    np.testing.assert_allclose(data.x_test, [[0, 0.2, 1], [1, 0, 0]])
    assert data.y_train.tolist() == [7, 1]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-9], lambda b: b"<html>", lambda b: b"", lambda b: gzip.compress(gzip.decompress(b)[:-1])],
)
def test_a_damaged_file_is_named(tiny_mnist, damage):
    path = tiny_mnist / MNIST_FILES[2].path
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"t10k-images.*damaged"):
        datasets.load("mnist")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ValueError, match="digits, mnist"):
        datasets.load("minst")
