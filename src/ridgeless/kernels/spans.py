"""Rows cut into runs, so that work on many of them stays inside a memory budget."""

from collections.abc import Callable

from torch import Tensor


def spans(stop: int, size: int, start: int = 0) -> list[slice]:
    """Cut start..stop into slices of `size`; the last may be shorter."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def by_spans(compute: Callable[[slice], Tensor], stop: int, size: int) -> Tensor:
    """Join the results for each span. Kept in a list, they would pin the heap's space for their large temporaries."""
    first = compute(slice(0, min(size, stop)))
    if stop <= size:
        return first
    out = first.new_empty(stop, *first.shape[1:])
    out[:size] = first
    for part in spans(stop, size, size):
        out[part] = compute(part)
    return out


def length(span: slice) -> int:
    return span.stop - span.start
