"""The CPU path for many columns: distances from products of 16-bit or 8-bit whole numbers.

Rows on a grid, such as pixels and counts, give exact distances. Others can be rounded to a grid of their own, which
leaves K positive definite. Columns that are zero in a few rows together are skipped. The profile follows in registers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.vector_math import profile
from ridgeless.engine.linalg import jit
from ridgeless.engine.linalg.dots import Dot, add_neighbours, dots_of
from ridgeless.kernels.spans import spans
from ridgeless.kernels.tracing import Program

# With fewer columns the product is too small a part of an entry's cost. A list of words has 16-bit entries.
_FEWEST_FEATURES = 32
_MOST_FEATURES = 30_000
# A block of results in registers has this many rows. A job's rows stay in the second-level cache.
_BLOCK_ROWS = 4
_JOB_ROWS = 128
# A value may lie off the grid by float32's own rounding, as a share of the range and of the kernel's scale.
_SLACK = 2.0**-22
_SAMPLE_ROWS = 64
# Rows are converted in pieces of this many values, which stay in the cache.
_VALUES_AT_ONCE = 2**17
# An inner product is at most the product of the norms, and must fit 31 bits.
_NORM_LIMIT = math.isqrt(2**31 - 1)
_SHORT_LIMIT = 2**15 - 1
_BYTE_LIMIT = 2**8 - 1
# Rounding moves a row by a share of its norm. An audit could miss a few rows that move far more than the typical one.
_MOST_NORM_RATIO = 8


@dataclass(frozen=True)
class Grid:
    """The points origin + step·k, for vectors k of whole numbers."""

    origin: Tensor
    step: float
    slack: float  # This is in steps.

    @classmethod
    def guess(cls, source: Tensor, scale: float) -> "Grid | None":
        """Return the grid that a sample of the rows lies on, if there is one."""
        sample = _sample(source).double()
        # The median is on the grid, and is the commonest value if most are equal.
        origin = sample.median(0).values
        gaps = (sample - origin).abs_()
        reach = float(gaps.max())
        if not 0 < reach < math.inf:
            return None
        least_gap = float(gaps[gaps > 64 * _SLACK * reach].min())
        step = reach / round(reach / least_gap)
        grid = cls(origin, step, _SLACK * min(reach, scale) / step)
        return grid if grid.count_steps(sample) is not None else None

    def count_steps(self, rows: Tensor) -> Tensor | None:
        """Return k, unless a row is off the grid or too far along it."""
        values = (rows - self.origin).div_(self.step)
        whole = values.round()
        low, high = values.sub_(whole).aminmax()
        return whole if -self.slack <= low and high <= self.slack and _fits(whole) else None


@dataclass(frozen=True)
class IntegerRows:
    """Each row as whole multiples of its step, packed into 32-bit words, and padded with zeros to whole panels."""

    dot: Dot
    rows: Tensor  # They have shape (n, words).
    panels: Tensor  # These are the rows as (n/panel, words, panel), the order in which the loop reads them.
    active: Tensor  # For each block of rows, this has the count of the words that are not all zero, and then those.
    numbers: Tensor  # These are the steps, the squared norms, and those less the bias's part, with shape (3, n).
    unit: float  # A squared distance is multiplied by this.
    count: int
    exact: bool

    @classmethod
    def on_grid(cls, source: Tensor, index: Tensor | None, scale: float) -> "IntegerRows | None":
        """Convert the rows source[index]/scale, if they lie on a grid."""
        dots = _dots(source.shape[1])
        grid = Grid.guess(source, scale) if dots else None
        if grid is None:
            return None
        n = len(source if index is None else index)
        whole = torch.empty(n, source.shape[1], dtype=torch.int16, device="cpu")
        for part in _pieces(whole):
            steps = grid.count_steps(source[part] if index is None else source.index_select(0, index[part]))
            if steps is None:
                return None
            whole[part] = steps
        dot = _narrowest(whole, dots)
        if dot is None:
            return None
        if dot.bits == 8:
            whole = whole.sub_(whole.amin(0)).byte()
        return cls._packed(dot, whole, grid.origin.new_ones(n), (grid.step / scale) ** 2, exact=True)

    @classmethod
    def rounded(cls, load: Callable[[slice], Tensor], n: int, d: int) -> "IntegerRows | None":
        """Round the n rows that `load` gives, each to the finest grid that it fits."""
        dot = _dots(d).get(16)
        if dot is None:
            return None
        whole = torch.empty(n, d, dtype=torch.int16, device="cpu")
        steps = torch.empty(n, dtype=torch.float64, device="cpu")
        for part in _pieces(whole):
            rows = load(part)
            least = torch.maximum(rows.norm(dim=1) / (_NORM_LIMIT - math.sqrt(d)), rows.abs().amax(1) / _SHORT_LIMIT)
            # With a step of 8 bits a squared norm is exact in float64, so equal rows are at distance 0.
            step = (least * (1 + 2**-7)).clamp_(min=2.0**-100).bfloat16().float()
            whole[part] = (rows / step[:, None]).round_()
            steps[part] = step
        if not steps.max() <= _MOST_NORM_RATIO * steps.median() < math.inf:
            return None
        return cls._packed(dot, whole, steps, 1.0, exact=False)

    @classmethod
    def _packed(cls, dot: Dot, whole: Tensor, steps: Tensor, unit: float, exact: bool) -> "IntegerRows":
        n, d = whole.shape
        padded = torch.nn.functional.pad(whole, (0, -d % (32 // dot.bits), 0, -n % dot.panel))
        rows = padded.view(torch.int32)
        numbers = steps.new_zeros(3, len(rows))
        for part in _pieces(whole):
            values = whole[part].double()
            norms = values.norm(dim=1).square_().round_() * steps[part].square()
            numbers[0, part] = steps[part]
            numbers[1, part] = norms
            numbers[2, part] = norms - 2 * dot.bias * values.sum(1)
        panels = rows.view(-1, dot.panel, rows.shape[1]).mT.clone(memory_format=torch.contiguous_format)
        if dot.bias:  # This wraps around, which gives the bits of a number with a sign.
            panels.view(torch.uint8).sub_(dot.bias)
        return cls(dot, rows, panels, _active_words(rows), numbers, unit, n, exact)

    def __getitem__(self, rows: slice | Tensor) -> "IntegerRows | None":
        """Return None unless the rows are a slice that begins a panel."""
        if not isinstance(rows, slice):
            return None
        start, stop, stride = rows.indices(self.count)
        if start % self.dot.panel or stride != 1:
            return None
        return replace(
            self,
            rows=self.rows[start:],
            panels=self.panels[start // self.dot.panel :],
            active=self.active[start // _BLOCK_ROWS :],
            numbers=self.numbers[:, start:],
            count=stop - start,
        )

    def tile(self, program: Program, other: "IntegerRows", offset: float, out: Tensor) -> Tensor:
        """Write K(self, other) − offset into `out`, which is contiguous and in float32."""
        m = self.count + -self.count % _BLOCK_ROWS
        n = other.count + -other.count % self.dot.panel
        padded = out if (m, n) == out.shape else out.new_empty(m, n)
        loop = _loop(program, self.rows.shape[1], self.dot)
        constants = np.array([self.unit, offset])
        job_rows = min(_JOB_ROWS, max(m // (4 * torch.get_num_threads() * _BLOCK_ROWS), 1) * _BLOCK_ROWS)
        starts = np.arange(0, m, job_rows)
        jit.run_each(
            loop.address,
            jit.row_addresses(self.rows, starts),
            jit.row_addresses(self.active, starts // _BLOCK_ROWS),
            jit.row_addresses(self.numbers.T, starts),
            np.minimum(m - starts, job_rows),
            other.panels.data_ptr(),
            other.numbers.data_ptr(),
            n,
            self.numbers.stride(0),
            constants.ctypes.data,
            jit.row_addresses(padded, starts),
        )
        if padded is not out:
            out.copy_(padded[: self.count, : other.count])
        return out


def rounded_cost(features: int) -> float | None:
    """Return the time of the product of rounded rows, as a share of the time in float32, if there is such a product."""
    dot = _dots(features).get(16)
    return 1 / dot.speedup if dot else None


def exact_cost(source: Tensor, scale: float) -> float | None:
    """Return the same for the rows as they are, judged on a sample."""
    sample = IntegerRows.on_grid(_sample(source), None, scale)
    if sample is None:
        return None
    counts = sample.active[: math.ceil(sample.count / _BLOCK_ROWS), 0]
    return float(counts.double().mean()) / sample.rows.shape[1] / sample.dot.speedup


def _dots(features: int) -> dict[int, Dot]:
    return dots_of(jit.host()) if _FEWEST_FEATURES <= features <= _MOST_FEATURES else {}


def _sample(source: Tensor) -> Tensor:
    return source[:: math.ceil(len(source) / _SAMPLE_ROWS)]


def _pieces(rows: Tensor) -> list[slice]:
    return spans(len(rows), math.ceil(_VALUES_AT_ONCE / rows.shape[1]))


def _fits(whole: Tensor) -> bool:
    largest_norm = whole.norm(dim=1).max()
    return bool(largest_norm <= _SHORT_LIMIT or (largest_norm <= _NORM_LIMIT and whole.abs().max() <= _SHORT_LIMIT))


def _narrowest(whole: Tensor, dots: dict[int, Dot]) -> Dot | None:
    if 8 in dots and (whole.amax(0).int() - whole.amin(0)).max() <= _BYTE_LIMIT:
        return dots[8]
    return dots.get(16)


def _active_words(rows: Tensor) -> Tensor:
    """The first word is always listed, because a loop may not be empty."""
    blocks = rows.view(-1, _BLOCK_ROWS, rows.shape[1])
    active = torch.empty(len(blocks), 1 + rows.shape[1], dtype=torch.int16, device="cpu")
    for part in _pieces(active):
        is_zero = ~np.bitwise_or.reduce(blocks[part].numpy(), axis=1).astype(bool)
        is_zero[:, 0] = False
        active.numpy()[part, 0] = rows.shape[1] - is_zero.sum(1)
        active.numpy()[part, 1:] = is_zero.argsort(axis=1, kind="stable")
    return active


@lru_cache(jit.KEPT_LOOPS)
def _loop(program: Program, words: int, dot: Dot) -> jit.Loop:
    return write_loop(program, words, dot).compile()


def write_loop(program: Program, words: int, dot: Dot) -> jit.Code:
    """Write a loop that fills m × n entries. `length` is that of a row of the numbers."""
    code = jit.Code()
    single = jit.FLOATS[torch.float32]
    double = jit.FLOATS[torch.float64]
    lanes = dot.lanes
    x, active, x_numbers, m, panels, z_numbers, n, length, constants, out = code.arguments(
        jit.INT32, jit.INT16, double, None, jit.INT32, double, None, None, double, single
    )
    columns = range(0, dot.panel, lanes)
    products = code.array(jit.INT32, _BLOCK_ROWS * dot.panel)
    with code.loop(n, dot.panel) as j, code.loop(m, _BLOCK_ROWS) as i:
        sums = {
            (row, column): code.variable(jit.INT32, lanes * dot.sums_each_word)
            for row in range(_BLOCK_ROWS)
            for column in columns
        }
        listed = active + code.emit("udiv", i.raw, jit.INDEX(_BLOCK_ROWS)) * (1 + words)
        with code.loop(listed.load_index()) as position:
            k = (listed + position + 1).load_index()
            rights = {column: (panels + j * words + k * dot.panel + column).load(lanes) for column in columns}
            for row in range(_BLOCK_ROWS):
                left = (x + (i + row) * words + k).load().broadcast(lanes)
                for column, right in rights.items():
                    total = sums[row, column]
                    total.set(dot.add(total.get(), left, right))
        for (row, column), total in sums.items():
            product = total.get() if dot.sums_each_word == 1 else add_neighbours(total.get())
            (products + row * dot.panel + column).store(product)

        unit = constants.load().broadcast(lanes)
        offset = (constants + 1).load().broadcast(lanes).to("fptrunc", single)
        with code.loop(_BLOCK_ROWS) as r:
            x_step = (x_numbers + i + r).load().broadcast(lanes)
            x_norm = (x_numbers + length * 2 + i + r).load().broadcast(lanes)
            for column in columns:
                z_steps = (z_numbers + j + column).load(lanes)
                z_norms = (z_numbers + length + j + column).load(lanes)
                inner = (products + r * dot.panel + column).load(lanes).to("sitofp", double)
                squared = ((x_norm + z_norms - x_step * 2 * z_steps * inner) * unit).to("fptrunc", single)
                entries = profile(program, squared.at_least(squared.constant(0.0)))
                (out + (i + r) * n + j + column).store(entries - offset)
    return code
