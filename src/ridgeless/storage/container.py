"""A tree of plain values and arrays, as one safetensors file."""

import ctypes
import importlib.metadata
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save, save_file
from scipy import sparse

from ridgeless.atomic import atomic_path, atomic_write, is_stream
from ridgeless.errors import InputError

FORMAT = 2
_LONGEST_HEADER = 2**24  # safetensors refuses one of 100 MB, and escapes can double the text.

Tree = dict[str, Any]
Tensors = dict[str, NDArray[Any]]

_FIRST_KEYS = {"ridgeless_format", "ridgeless_version", "crc32", "model"}
_SPARSE = {"csr": sparse.csr_array, "csc": sparse.csc_array}
_ITEMS = {"text": str, "object": object}
_DAMAGE = (SafetensorError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def write_tree(tree: Tree, path: str | Path) -> None:
    packer = _Packer()
    text = json.dumps(packer.pack(tree, ""), allow_nan=False)
    tensors = packer.tensors
    metadata = {"ridgeless_format": str(FORMAT), "ridgeless_version": importlib.metadata.version("ridgeless")}
    if len(text) <= _LONGEST_HEADER:
        metadata["model"] = text
    else:
        tensors["model"] = np.frombuffer(text.encode(), np.uint8)
    metadata |= {"crc32": _checksum(tensors), "model_crc32": f"{zlib.crc32(text.encode()):08x}"}
    if is_stream(path):
        with atomic_write(path) as file:
            file.write(save(tensors, metadata))
        return
    with atomic_path(path) as draft:
        try:
            save_file(tensors, draft, metadata)  # Unlike `save`, this takes mapped rows that exceed the memory.
        except SafetensorError as error:  # It gives the system's error only as text.
            code = re.search(r"(?:os error|code:) (\d+)", str(error))
            if code is None:
                raise
            raise _system_error(int(code[1])) from None


def _system_error(code: int) -> OSError:
    if sys.platform == "win32":  # There the code is Win32's, and no errno.
        return ctypes.WinError(code)
    return OSError(code, os.strerror(code))


def read_tree(path: str | Path) -> tuple[Tree, int, str]:
    """Return the file's tree, its format, and the release that wrote it."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file {path}. Check the path, or make one with `ridgeless fit`.")
    with Path(path).open("rb") as start:
        if start.read(9)[8:] != b"{":
            raise _foreign(path)
    with damage(path):
        file = safe_open(str(path), "numpy")
    with file:
        metadata = file.metadata() or {}
        version = metadata.get("ridgeless_format", "")
        release = metadata.get("ridgeless_version", "unknown")
        if not version.isdecimal():
            raise _foreign(path)
        if int(version) > FORMAT:
            raise InputError(
                f"{path} has the newer model format {version}, from ridgeless {release}. This release reads "
                f"formats up to {FORMAT}. Upgrade ridgeless."
            )
        with damage(path):
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            if _checksum(tensors) != metadata["crc32"]:
                raise InputError("its arrays do not match their checksum")
            text = tensors["model"].tobytes() if "model" in tensors else metadata["model"].encode()
            # The first release kept no checksum of the JSON, and no key but these.
            if metadata.keys() - _FIRST_KEYS and f"{zlib.crc32(text):08x}" != metadata["model_crc32"]:
                raise InputError("its settings do not match their checksum")
            return _unpack(json.loads(text), tensors), int(version), release


@contextmanager
def damage(path: str | Path) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file is the file's fault."""
    try:
        yield
    except _DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(f"{path} is damaged or cut short ({cause}). Copy it again, or fit the model again.") from None


def _foreign(path: str | Path) -> InputError:
    return InputError(f"{path} is not a ridgeless model. Give a file from `ridgeless fit` or `ridgeless.save`.")


def _checksum(tensors: Tensors) -> str:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


class _Packer:
    """It moves a tree's arrays into `tensors`, each under its place in the tree. One that recurs is kept once."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}
        self._names: dict[int, str] = {}

    def pack(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: self.pack(item, f"{name}.{key}".lstrip(".")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.pack(item, f"{name}.{place}") for place, item in enumerate(value)]
        if sparse.issparse(value):
            parts = {"values": value.data, "indices": value.indices, "pointers": value.indptr}
            return self.pack({"$sparse": value.format, "shape": value.shape, **parts}, name)
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUT":
            return {"$items": self.pack(value.tolist(), name), "type": "text" if value.dtype.kind == "U" else "object"}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return self._pack_tensor(value, name)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        kind = str(getattr(value, "dtype", type(value).__name__))
        raise InputError(f"A model file cannot hold {kind}, as in {name}. Use numbers, text or booleans.")

    def _pack_tensor(self, array: NDArray[Any], name: str) -> Tree:
        name = self._names.setdefault(id(array), name)
        if name not in self.tensors:
            self.tensors[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        # safetensors takes the bytes as they lie. The order is restored, because it sways a product's rounding.
        return {"$tensor": name, "order": "F"} if np.isfortran(array) else {"$tensor": name}


def _unpack(value: Any, tensors: Tensors) -> Any:
    if isinstance(value, list):
        return [_unpack(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _unpack(item, tensors) for key, item in value.items()}
    if "$tensor" in value:
        return np.asarray(tensors[value["$tensor"]], order=value.get("order", "C"))
    if "$items" in value:
        return np.array(value["$items"], dtype=_ITEMS[value["type"]])
    if "$sparse" in value:
        parts = value["values"], value["indices"], value["pointers"]
        matrix = _SPARSE[value["$sparse"]](parts, shape=tuple(value["shape"]))
        matrix.check_format(full_check=True)  # SciPy's products trust the indices.
        return matrix
    return float(value["$float"]) if "$float" in value else value
