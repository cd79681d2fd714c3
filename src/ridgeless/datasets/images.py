"""Image sets, as rows of grey pixels in [0, 1]."""

import gzip
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from ridgeless.datasets.files import Download, locate
from ridgeless.io.dataset import Dataset

MNIST_FILES = [
    Download(f"mnist/{name}", f"https://storage.googleapis.com/cvdf-datasets/mnist/{name}", sha256)
    for name, sha256 in {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    }.items()
]


def digits() -> Dataset:
    """scikit-learn's 1,797 digits of 8 × 8 pixels, with every fifth held out."""
    x, y = load_digits(return_X_y=True)
    test = np.arange(len(x)) % 5 == 4
    return Dataset("digits", x[~test] / 16, y[~test], x[test] / 16, y[test])


def mnist() -> Dataset:
    """LeCun, Cortes and Burges: 60,000 and 10,000 digits of 28 × 28 pixels."""
    paths = [locate(file) for file in MNIST_FILES]
    return Dataset("mnist", *_labelled_images(*paths[:2]), *_labelled_images(*paths[2:]))


def _labelled_images(images: Path, labels: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    x, y = _read_idx(images, axes=3), _read_idx(labels, axes=1)
    if len(x) != len(y):
        raise ValueError(f"{images} has {len(x)} images but {labels} has {len(y)} labels. Replace both.")
    return x.reshape(len(x), -1) / np.float32(255), y.astype(np.int64)


def _read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    """A gzipped IDX file: a type code, a big-endian length for each axis, then the bytes."""
    try:
        data = gzip.decompress(path.read_bytes())
        code, *shape = struct.unpack_from(f">{1 + axes}I", data)
        if code != 0x800 + axes:
            raise ValueError("wrong type code")
        return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, struct.error, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or not a gzipped IDX file ({error}). Delete or replace it."
        ) from None
