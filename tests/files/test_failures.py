"""Full disks, signals, limits and other machines."""

import ctypes
import errno
import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors import SafetensorError

from ridgeless import KernelRegressor, load, save
from ridgeless.fitting.automatic import Job
from ridgeless.storage import container

X = np.arange(600.0).reshape(100, 6) ** 2 % 101
SETUP = """
    import os, resource, signal, numpy, ridgeless
    x = numpy.arange(6000.0).reshape(100, 60) ** 2 % 101
    model = ridgeless.KernelRegressor().fit(x, x[:, 0])
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("temporary").mkdir()
    Path("m").write_text("old")
    return tmp_path


def files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@linux
def test_a_full_disk_names_the_file_and_keeps_the_old_one(folder):
    import resource

    model, before = KernelRegressor().fit(X, X[:, 0]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    try:
        with pytest.raises(OSError, match=r"^m cannot be written \(File too large\)\. Free some space"):
            save(model, "m")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert files(folder) == {"m": b"old"}


@linux
def test_a_full_device_gets_one_message(folder, cli):
    np.savez("data", x_train=X, y_train=X[:, 0] + 0.5)
    status, _, err = cli("fit", "data.npz", "--bandwidth", 90, "--ridge", 1, "-o", "/dev/full")
    assert (status, err.count("\n"), "/dev/full cannot be written (No space" in err) == (2, 1, True)


@linux
def test_sigterm_during_a_save_leaves_nothing(folder, python):
    code = """
    from ridgeless.storage import container
    write = container.save_file
    container.save_file = lambda *arguments: (write(*arguments), os.kill(os.getpid(), signal.SIGTERM))
    if not (child := os.fork()):
        ridgeless.save(model, "m")
        os._exit(0)
    print(os.waitpid(child, 0)[1] != 0)
    """
    assert python(SETUP + code, TMPDIR=str(folder / "temporary")).strip() == "True"
    assert files(folder) == {"m": b"old"}


def test_a_result_is_kept_if_its_file_is_open_in_another_program(folder, cli, monkeypatch):
    save(KernelRegressor().fit(X, X[:, 0]), "model")
    np.save("x", X)
    Path("out.csv").write_text("open in Excel")
    Path("out (2).csv").write_text("earlier")
    replace = Path.replace

    def as_on_windows(draft, target):
        if Path(target).name == "out.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    status, _, err = cli("predict", "model", "x.npy", "-o", "out.csv")
    assert (status, err.count("\n")) == (2, 1)
    assert f"The result is kept as {folder / 'out (3).csv'}. If another program has out.csv open, close it" in err
    assert (Path("out.csv").read_text(), Path("out (2).csv").read_text()) == ("open in Excel", "earlier")
    np.testing.assert_allclose(np.loadtxt("out (3).csv", skiprows=1), X[:, 0], atol=1e-3)
    assert not list(folder.glob(".ridgeless-*"))


def test_a_full_disk_is_known_by_its_windows_code(folder, monkeypatch):
    def save_file(*arguments):
        raise SafetensorError("I/O error: There is not enough space on the disk. (os error 112)")

    errors = {112: OSError(errno.ENOSPC, "There is not enough space on the disk.")}
    monkeypatch.setattr(ctypes, "WinError", errors.get, raising=False)
    monkeypatch.setattr(container, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(container, "save_file", save_file)
    with pytest.raises(OSError, match=r"^m cannot be written \(There is not enough space.*Free some space"):
        save(KernelRegressor().fit(X, X[:, 0]), "m")


def test_a_failed_save_names_no_flag(folder):
    with pytest.raises(FileNotFoundError, match="no folder") as error:
        save(KernelRegressor().fit(X, X[:, 0]), "nowhere/m")
    assert " -o" not in str(error.value)


@pytest.mark.parametrize(
    ("old", "new"), [(b'bandwidth\\": 77.0', b'bandwidth\\": 78.0'), (b"model_crc32", b"model_crc33")]
)
def test_the_checksum_covers_the_settings(folder, old, new):
    save(KernelRegressor(bandwidth=77.0).fit(X, X[:, 0]), "m")
    Path("m").write_bytes(Path("m").read_bytes().replace(old, new))
    with pytest.raises(ValueError, match="damaged"):
        load("m")


def test_a_refused_checkpoint_prints_only_the_refusal(folder, cli):
    status, out, err = cli("fit", "digits", "--bandwidth", 3, "--ridge", 0, "--solver", "cg", "--checkpoint", "m")
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_redirected_output_is_utf_8(folder, cli, monkeypatch):
    Path("t.csv").write_text("a,y\n1,Łódź\n2,東京\n4,Łódź\n", encoding="utf-8")
    cli("fit", "t.csv", "--bandwidth", 3, "--ridge", 0, "-o", "m")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    cli("predict", "m", "t.csv")
    assert written.getvalue().decode().split() == ["prediction", "Łódź", "東京", "Łódź"]


@pytest.mark.parametrize("name", ["t.csv", "t.libsvm", "t.npz"])
def test_readers_respect_a_containers_memory(folder, cli, monkeypatch, name):
    Path("t.csv").write_text("a,y\n" + "1,2\n3,5\n" * 50)
    Path("t.libsvm").write_text("1 1:2\n2 1:3\n" * 50)
    np.savez("t.npz", x_train=X, y_train=X[:, 0])
    monkeypatch.setattr("ridgeless.files.limits.cgroup_headrooms", lambda: [1000], raising=False)
    assert "more than the free memory" in cli("fit", name, "--dry-run")[2]


@linux
def test_an_npy_file_asks_for_no_memory(folder, cli, monkeypatch):
    """The system charges a private, writable map in full, and so refuses one that is larger than the memory."""
    np.save("x", X)
    np.save("y", X[:, 0] + 0.5)
    maps, fit = [], Job.fit

    def watched(*arguments):
        maps.extend(
            line.split()[1] for line in Path("/proc/self/maps").read_text().splitlines() if f"{folder}/x" in line
        )
        return fit(*arguments)

    monkeypatch.setattr(Job, "fit", watched)
    assert cli("fit", "x.npy", "-t", "y.npy", "--bandwidth", 90, "--ridge", 1)[0] == 0
    assert maps == ["r--s"]
