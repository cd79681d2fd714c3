"""The CPU path for rows on a grid, such as pixels and counts: exact distances from 16-bit products.

x86 multiplies twice as many 16-bit integers as floats in a cycle. The profile follows in registers.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from ridgeless.engine.backends.vector_math import profile
from ridgeless.engine.linalg import jit
from ridgeless.kernels.spans import spans
from ridgeless.kernels.tracing import Program

# With fewer columns the product is too small a part of an entry's cost.
_FEWEST_FEATURES = 32
# A block of results in registers is _ROWS × _PANEL. A job's rows stay in the second-level cache.
_ROWS = 8 if jit.HAS_AVX512 else 4
_PANEL = 16
_JOB_ROWS = 128
# A value may lie off the grid by float32's own rounding, as a share of the range and of the kernel's scale.
_SLACK = 2.0**-22
_SAMPLE_ROWS = 64
# A squared distance is at most four times the larger squared norm, and must fit 31 bits.
_SQUARED_NORM_LIMIT = 2**29


@dataclass(frozen=True)
class IntegerRows:
    """Rows as whole multiples of `step`, padded with zeros to whole panels."""

    rows: Tensor  # They are int16, of shape (n, d).
    panels: Tensor  # These are the rows as (n/_PANEL, d/2, _PANEL, 2), the order in which the loop reads them.
    norms: Tensor  # They are squared, and int32.
    step: float
    count: int

    @classmethod
    def of(cls, source: Tensor, index: Tensor | None, scale: float, tile: int) -> "IntegerRows | None":
        """Convert the rows source[index]/scale, if they lie on a grid whose squared distances fit 31 bits."""
        n = len(source if index is None else index)
        d = source.shape[1]
        if d < _FEWEST_FEATURES or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            return None
        origin = source[0].double()
        stride = math.ceil(len(source) / _SAMPLE_ROWS)
        sample = source[::stride].double().sub(origin).abs()
        reach = float(sample.max())
        if not reach > 0:
            return None
        least_gap = float(sample[sample > 64 * _SLACK * reach].min())
        step = reach / round(reach / least_gap)
        slack = _SLACK * min(reach, scale) / step

        rows = torch.zeros(n + -n % _PANEL, d + d % 2, dtype=torch.int16, device="cpu")
        norms = torch.zeros(len(rows), dtype=torch.int32, device="cpu")
        for part in spans(n, tile):
            chosen = part if index is None else index[part]
            values = source[chosen].double().sub(origin).div_(step)
            whole = values.round()
            squares = whole.norm(dim=1).square_().round_()
            off_grid = values.sub_(whole).abs_().max()
            if not (off_grid <= slack and squares.max() < _SQUARED_NORM_LIMIT):
                return None
            rows[part, :d] = whole
            norms[part] = squares
        panels = rows.view(torch.int32).view(-1, _PANEL, rows.shape[1] // 2).mT.contiguous()
        return cls(rows, panels, norms, step / scale, n)

    def __getitem__(self, rows: slice | Tensor) -> "IntegerRows | None":
        """Return None unless the rows are a slice that begins a panel."""
        if not isinstance(rows, slice):
            return None
        start, stop, stride = rows.indices(self.count)
        if start % _PANEL or stride != 1:
            return None
        return IntegerRows(
            self.rows[start:], self.panels[start // _PANEL :], self.norms[start:], self.step, stop - start
        )

    def tile(self, program: Program, other: "IntegerRows", offset: float, out: Tensor) -> Tensor:
        """Write K(self, other) − offset into `out`, which is contiguous and in float32."""
        m = self.count + -self.count % _ROWS
        n = other.count + -other.count % _PANEL
        padded = out if (m, n) == out.shape else out.new_empty(m, n)
        loop = _loop(program, self.rows.shape[1])
        numbers = out.new_tensor([self.step**2, offset])
        job_rows = min(_JOB_ROWS, max(m // (8 * _ROWS), 1) * _ROWS)
        jit.run_each(
            loop.address,
            jit.row_addresses(self.rows[:m], job_rows),
            jit.row_addresses(self.norms[:m], job_rows),
            jit.row_addresses(padded, job_rows),
            np.diff([*range(0, m, job_rows), m]),
            other.panels.data_ptr(),
            other.norms.data_ptr(),
            numbers.data_ptr(),
            n,
        )
        if padded is not out:
            out.copy_(padded[: self.count, : other.count])
        return out


@lru_cache(jit.KEPT_LOOPS)
def _loop(program: Program, d: int) -> jit.Loop:
    """Compile a loop (x, x_norms, out, m, panels, z_norms, (step², offset), n) that fills m × n entries."""
    code = jit.Code()
    number = jit.FLOATS[torch.float32]
    x, x_norms, out, m, panels, z_norms, numbers, n = code.arguments(
        jit.INT32, jit.INT32, number, None, jit.INT32, jit.INT32, number, None
    )
    pairs = d // 2
    shorts = ir.VectorType(jit.INT16, 2 * _PANEL)

    def widened(vector: jit.Register) -> jit.Register:
        return code.emit("bitcast", vector.raw, shorts).to("sext", jit.INT32)

    with code.loop(n, _PANEL) as j, code.loop(m, _ROWS) as i:
        sums = [code.variable(jit.INT32, _PANEL) for _ in range(_ROWS)]
        with code.loop(pairs) as k:
            right = widened((panels + j * pairs + k * _PANEL).load(_PANEL))
            for row, total in enumerate(sums):
                left = widened((x + (i + row) * pairs + k).load().broadcast(_PANEL))
                # LLVM turns these steps into one multiply-add of adjacent pairs.
                products = left * right
                even = products.pick(range(0, 2 * _PANEL, 2))
                odd = products.pick(range(1, 2 * _PANEL, 2))
                total.add(even + odd)
        unit = numbers.load().broadcast(_PANEL)
        offset = (numbers + 1).load().broadcast(_PANEL)
        for row, total in enumerate(sums):
            x_norm = (x_norms + i + row).load().broadcast(_PANEL)
            squared = x_norm + (z_norms + j).load(_PANEL) - total.get() * 2
            target = out + (i + row) * n + j
            entries = profile(program, squared.to("sitofp", number) * unit)
            target.store(entries - offset)
    return code.compile()
