"""Export a fitted model to ONNX. docs/export.md describes the file's inputs and outputs."""

from pathlib import Path
from typing import Any

__all__ = ["to_onnx"]


def to_onnx(model: Any, path: str | Path) -> None:
    """Write a fitted model, with its preprocessing, as an ONNX file that needs neither torch nor ridgeless.

    Parameters
    ----------
    model : estimator
        What `save` takes, with radial kernels, their sums and products, or `KernelRidge`'s "rbf" or "linear".
    path : str or Path
        The file to write. It will contain the centres, which in an exact fit are the training rows.
    """
    try:  # onnx is optional, so the package must import without it.
        from ridgeless.storage.export.model import write_onnx
    except ModuleNotFoundError as error:
        error.add_note("Export needs ridgeless with its extra: ridgeless[onnx].")
        raise
    write_onnx(model, path)
