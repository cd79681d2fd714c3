"""How an average shares its memory between learning kernels and fitting rows."""

from dataclasses import replace

from ridgeless.engine.context import Context
from ridgeless.engine.sizes import format_bytes
from ridgeless.errors import InputError
from ridgeless.fitting.average import evidence
from ridgeless.fitting.average.knots import most_ramps

# A step of the learning holds float32 matrices of a batch's size, and float32 copies of the rows and their ramps.
_BATCH_MATRICES = 12
_BATCH_MATRICES_PER_BLOCK = 3
_ROW_COPIES = 4
# The heap keeps small blocks that are freed, and each of the many fits frees other sizes. Large ones are given back.
_MOST_KEPT_BY_HEAP = 100_000_000


def learning_row_bytes(width: int) -> int:
    return 4 * _ROW_COPIES * (width + most_ramps(width))


def members_context(context: Context, n_rows: int, width: int, n_blocks: int) -> Context:
    """Return the context for the members' fits. A batch of the learning, and what the heap keeps, are set aside."""
    batch = min(n_rows, evidence.BATCH)
    matrices = _BATCH_MATRICES + _BATCH_MATRICES_PER_BLOCK * n_blocks
    learning = 4 * matrices * batch**2 + batch * learning_row_bytes(width)
    if context.memory < 3 * learning:
        raise InputError(
            f"An average of machines needs {format_bytes(3 * learning)} of memory for this table, but only "
            f"{format_bytes(context.memory)} is allowed or free. Raise memory."
        )
    reserve = learning + min((context.memory - learning) // 2, _MOST_KEPT_BY_HEAP)
    budget = None if context.budget is None else context.budget - reserve
    return replace(context, memory=context.memory - reserve, budget=budget)
