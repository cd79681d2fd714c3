"""The matrix product, by the fastest route and at full precision."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch
from torch import Tensor

# Below this, oneDNN's set-up costs more than it saves.
_ONEDNN_FEWEST_MULTIPLY_ADDS = 2**18


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b.

    On x86, torch sends `@` to MKL, which is slow on AMD processors and for thin operands. oneDNN
    picks its code by instruction set and not by vendor, so float32 goes there.
    """
    large = a.numel() * b.shape[1] >= _ONEDNN_FEWEST_MULTIPLY_ADDS
    if not (large and a.is_cpu and a.dtype == torch.float32 and _has_onednn()):
        return a @ b
    # oneDNN copies a left operand that is not row-major, so a large transposed one goes on the right.
    if not a.is_contiguous() and a.numel() > b.numel():
        return _onednn_linear(b.T, a).T
    return _onednn_linear(a, b.T)


def _onednn_linear(rows: Tensor, weight: Tensor) -> Tensor:
    if not (weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()  # Other strides fall to oneDNN's slow reference code.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")  # noqa: SLF001 (it has no public name)


@cache
def _has_onednn() -> bool:
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off autograd, autocast, TF32 and bfloat16 products, and restore the caller's settings after."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False), _ieee_products():
        yield


@contextmanager
def _ieee_products() -> Iterator[None]:
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    saved = [backend.fp32_precision for backend in backends]
    if set(saved) <= {"none", "ieee"}:
        yield
        return

    # torch has an old and a new switch, and refuses to read the old one when only the new one was set.
    old_switch = "highest"
    with suppress(RuntimeError):
        old_switch = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old_switch)
        for backend, precision in zip(backends, saved, strict=True):
            backend.fp32_precision = "none"  # It inherits the global setting, as it may have before.
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
