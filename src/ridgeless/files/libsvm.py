"""LIBSVM files: a target, then index:value pairs, on each line."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.files.limits import MOST_SPARSE_COLUMNS, check_memory, free_memory
from ridgeless.files.source import Source
from ridgeless.tables.cells import Array

_CHUNK_CHARACTERS = 2**22
_BYTES_PER_VALUE = 24  # A value and its index are held twice.
_LINE_ADVICE = "Each line is a number, then index:value pairs with rising indices, such as: -1 3:0.5 10:2"


class LibsvmRows(NamedTuple):
    x: Any
    y: Array  # This is NaN where a line to predict has no target.
    labels: set[str]  # These are the targets as the file spells them, such as +1.


def read_libsvm(source: Source, encoding: str | None = None) -> tuple[LibsvmRows, int]:
    """Return the rows, and the file's index of their first column. That is 1, unless the file has an index 0."""
    parts = []
    size = 0
    free = free_memory()
    for part in _parts(source, encoding, _CHUNK_CHARACTERS, need_targets=True):
        size += _BYTES_PER_VALUE * part.x.nnz
        check_memory(source.name, size, free)
        parts.append(part)
    blocks, targets, labels = zip(*parts, strict=True)
    width = max(block.shape[1] for block in blocks)
    x = sparse.vstack([_select(block, range(width)) for block in blocks], format="csr")
    if not x.nnz:
        raise InputError(f"{source.name} has no index:value pairs. {_LINE_ADVICE}")
    first = min(1, int(x.indices.min()))
    rows = LibsvmRows(x[:, first:], np.concatenate(targets), set().union(*labels))
    return rows, first


def libsvm_chunks(
    source: Source, indices: range, notes: list[str], encoding: str | None = None, characters: int = _CHUNK_CHARACTERS
) -> Iterator[LibsvmRows]:
    """Yield the columns of the training file, a few megabytes at a time. Lines may lack their target."""
    for x, y, labels in _parts(source, encoding, characters, need_targets=False):
        unknown = x.indices[(x.indices < indices.start) | (x.indices >= indices.stop)]
        if len(unknown) and not notes:
            known = f"the training file's {indices.start} to {indices[-1]}"
            notes.append(f"Ignored index {unknown[0]}, and any other outside {known}.")
        yield LibsvmRows(_select(x, indices), y, labels)


def _select(x: Any, indices: range) -> Any:
    x.resize(x.shape[0], indices.stop)
    return x[:, indices.start :] if indices.start else x


def _parts(source: Source, encoding: str | None, characters: int, need_targets: bool) -> Iterator[LibsvmRows]:
    lines: list[tuple[int, str]] = []
    size = 0
    for number, line in enumerate(source.lines(encoding), 1):
        line = line.partition("#")[0].strip()
        if not line:
            continue
        if size >= characters:
            yield _parse(lines, source.name, need_targets)
            lines = []
            size = 0
        size += len(line)
        if ":" in _first_word(line):  # The line has no target.
            line = f"nan {line}"
        lines.append((number, line))
    if not lines:
        raise InputError(f"{source.name} has no rows. {_LINE_ADVICE}")
    yield _parse(lines, source.name, need_targets)


def _parse(lines: list[tuple[int, str]], where: str, need_targets: bool) -> LibsvmRows:
    from sklearn.datasets import load_svmlight_file

    text = "\n".join(line for _, line in lines)
    try:
        # Indices are taken as written, because a guess at their base would differ between files and between chunks.
        x, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
        if x.shape[1] > MOST_SPARSE_COLUMNS + 1:
            raise ValueError(f"the index {x.shape[1] - 1:,} is past the limit of {MOST_SPARSE_COLUMNS:,}")
        if not np.isfinite(x.data).all() or np.isinf(y).any():
            raise ValueError("a value is NaN or infinite")
        if need_targets and np.isnan(y).any():
            raise ValueError("the target is missing")
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            number = lines[0][0]
            cause = str(error).rstrip(".")[:100]
            raise InputError(f"{where}, line {number}: {cause}. {_LINE_ADVICE}") from None
        # scikit-learn does not say which line it was, so the search is halved.
        middle = len(lines) // 2
        _parse(lines[:middle], where, need_targets)
        _parse(lines[middle:], where, need_targets)
        raise
    labels = {_first_word(line) for _, line in lines}
    return LibsvmRows(sparse.csr_matrix(x), y, labels)


def _first_word(line: str) -> str:
    return line.split(maxsplit=1)[0]
