"""Image sets, as rows of grey pixels in [0, 1]."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat
from sklearn.datasets import load_digits

from ridgeless.datasets.files import Download, blaming_file, find_local, find_or_download
from ridgeless.errors import InputError
from ridgeless.files import archives
from ridgeless.files.dataset import Dataset
from ridgeless.files.npz import read_npz

MNIST_FILES = [
    Download(f"mnist/{name}", f"https://storage.googleapis.com/cvdf-datasets/mnist/{name}", sha256)
    for name, sha256 in {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    }.items()
]
CIFAR_FILE = Download(
    "cifar10/cifar-10-binary.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
SVHN_FILES = [
    Download(f"svhn/{name}", f"http://ufldl.stanford.edu/housenumbers/{name}", sha256)
    for name, sha256 in {
        "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    }.items()
]
_SVHN_OFFICIAL_ROWS = 73_257
_SVHN_DRAWN_ROWS = 20_000
_PLANE_PIXELS = 32 * 32
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def digits() -> Dataset:
    """Load scikit-learn's 1,797 digits of 8 × 8 pixels, with every fifth held out."""
    x, y = load_digits(return_X_y=True)
    test = np.arange(len(x)) % 5 == 4
    return Dataset("digits", x[~test] / 16, y[~test], x[test] / 16, y[test])


def mnist(download: bool) -> Dataset:
    """Load the 60,000 and 10,000 digits of 28 × 28 pixels by LeCun, Cortes and Burges."""
    paths = [find_or_download(file, download) for file in MNIST_FILES]
    train_images, train_labels, test_images, test_labels = paths
    x_train, y_train = _labelled_images(train_images, train_labels)
    x_test, y_test = _labelled_images(test_images, test_labels)
    return Dataset("mnist", x_train, y_train, x_test, y_test)


def cifar10(download: bool) -> Dataset:
    """Load the 50,000 and 10,000 images of 32 × 32 pixels by Krizhevsky (2009), made grey."""
    path = find_local("cifar10/cifar10_grey.npz")
    if path:
        grey = read_npz(path)
        with blaming_file(path):
            if grey.x_test is None:
                raise InputError("it has no x_test")
        return Dataset("cifar10", grey.x_train / 255, grey.y_train, grey.x_test / 255, grey.y_test)

    path = find_or_download(CIFAR_FILE, download)
    with blaming_file(path):
        batches = {Path(name).name: content for name, content in archives.read_tar(path).items()}
        x_train, y_train = _cifar_records(b"".join(batches[f"data_batch_{i}.bin"] for i in range(1, 6)))
        x_test, y_test = _cifar_records(batches["test_batch.bin"])
    return Dataset("cifar10", x_train, y_train, x_test, y_test)


def svhn(download: bool) -> Dataset:
    """Load the 32 × 32 house numbers by Netzer et al. (2011), made grey, and draw 20,000 for training."""
    train_path, test_path = [find_or_download(file, download) for file in SVHN_FILES]
    x, y = _read_svhn(train_path)
    x_test, y_test = _read_svhn(test_path)
    note = "" if len(x) == _SVHN_OFFICIAL_ROWS else f"a copy with {len(x):,} training images, not the official split"
    drawn = np.random.default_rng(0).permutation(len(x))[:_SVHN_DRAWN_ROWS]
    return Dataset("svhn", x[drawn], y[drawn], x_test, y_test, note=note)


def _cifar_records(content: bytes) -> tuple[NDArray[Any], NDArray[Any]]:
    """A record is the label, then the red, green and blue planes."""
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * _PLANE_PIXELS)
    planes = records[:, 1:].reshape(-1, 3, _PLANE_PIXELS)
    return _grey(planes), records[:, 0].astype(np.int64)


def _read_svhn(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    with blaming_file(path):
        content = loadmat(path)
        labels = content["y"][:, 0].astype(np.int64) % 10  # The label 10 is the digit 0.
        planes = content["X"].transpose(3, 2, 0, 1).reshape(len(labels), 3, _PLANE_PIXELS)
        return _grey(planes), labels


def _grey(planes: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.einsum("ncp,c->np", planes, _LUMA_WEIGHTS / 255)


def _labelled_images(images: Path, labels: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    x = _read_idx(images, axes=3)
    y = _read_idx(labels, axes=1)
    if len(x) != len(y):
        raise InputError(f"{images} has {len(x)} images but {labels} has {len(y)} labels. Replace both.")
    return x.reshape(len(x), -1) / np.float32(255), y.astype(np.int64)


def _read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    """Read a gzipped IDX file, which holds a type code, a big-endian length for each axis, then the bytes."""
    with blaming_file(path), archives.open_unpacked(path) as stream:
        data = stream.read()
        code, *shape = struct.unpack_from(f">{1 + axes}I", data)
        if code != 0x800 + axes:
            raise InputError("wrong IDX type code")
        return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(shape)
