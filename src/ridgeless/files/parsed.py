"""The cells of a large file, kept on disk so that its text is parsed only once."""

import pickle
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator

import pandas as pd

from ridgeless.atomic import disk_space


class ParsedBlocks:
    """Each column of a block can be read alone. The file has no name, so only this process can write what it loads."""

    def __init__(self) -> None:
        self.is_complete = False
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, dict[str, int]]] = []  # These are the offsets of the index and of the columns.

    def keep(self, blocks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Pass the blocks on, and write each."""
        for block in blocks:
            with disk_space(f"A file of cells in {tempfile.gettempdir()} (set by TMPDIR)"):
                offsets = {name: self._write(cells.array) for name, cells in block.items()}
                self._blocks.append((self._write(block.index), offsets))
                self._file.flush()
            yield block
        self.is_complete = True

    def read(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """Yield the blocks again, with those of the named columns that they have."""
        for index_offset, offsets in self._blocks:
            index = self._load(index_offset)
            arrays = {name: self._load(offset) for name, offset in offsets.items() if name in names}
            columns = {name: pd.Series(cells, index, cells.dtype) for name, cells in arrays.items()}
            yield pd.DataFrame(columns, index)

    def _write(self, value: object) -> int:
        offset = self._file.tell()
        pickle.dump(value, self._file)
        return offset

    def _load(self, offset: int) -> pd.Index | pd.api.extensions.ExtensionArray:
        self._file.seek(offset)
        return pickle.load(self._file)
