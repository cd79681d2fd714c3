"""The CPU path for rows on a grid, such as pixels and counts: exact distances from 16-bit products.

x86 multiplies twice as many 16-bit integers as floats in a cycle. The profile follows in registers.
"""

from dataclasses import dataclass, replace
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
_ROWS = 8 if jit.WIDE else 4
_PANEL = 16
_JOB_ROWS = 128
# How far a value may lie off the grid, as a share of the range and of the kernel's scale: float32's own rounding.
_SLACK = 2.0**-22


@dataclass(frozen=True)
class IntegerRows:
    """Rows as whole multiples of `step`, padded with zeros to whole panels."""

    rows: Tensor  # int16, (n, d)
    panels: Tensor  # the same as (n/_PANEL, d/2, _PANEL, 2), the order in which the loop reads them
    norms: Tensor  # int32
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
        sample = source[:: -(-len(source) // 64)].double().sub(origin).abs()
        reach = float(sample.max())
        if not reach > 0:
            return None
        step = reach / round(reach / float(sample[sample > 64 * _SLACK * reach].min()))
        slack = _SLACK * min(reach, scale) / step

        rows = torch.zeros(n + -n % _PANEL, d + d % 2, dtype=torch.int16, device="cpu")
        norms = torch.zeros(len(rows), dtype=torch.int32, device="cpu")
        for part in spans(n, tile):
            values = (source[part] if index is None else source[index[part]]).double().sub(origin).div_(step)
            whole = values.round()
            squares = whole.norm(dim=1).square_().round_()
            if not (values.sub_(whole).abs_().max() <= slack and squares.max() < 2**29):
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
        views = {"rows": self.rows[start:], "panels": self.panels[start // _PANEL :], "norms": self.norms[start:]}
        return replace(self, count=stop - start, **views)  # type: ignore[arg-type]

    def tile(self, program: Program, other: "IntegerRows", offset: float, out: Tensor) -> Tensor:
        """Write K(self, other) − offset into `out`, which is contiguous and in float32."""
        m = self.count + -self.count % _ROWS
        n = other.count + -other.count % _PANEL
        padded = out if (m, n) == out.shape else out.new_empty(m, n)
        loop = _loop(program, self.rows.shape[1])
        numbers = out.new_tensor([self.step**2, offset])
        shared = other.panels.data_ptr(), other.norms.data_ptr(), numbers.data_ptr(), n
        step = min(_JOB_ROWS, max(m // (8 * _ROWS), 1) * _ROWS)
        own = (jit.row_addresses(array[:m], step) for array in (self.rows, self.norms, padded))
        jit.run_each(loop.address, *own, np.diff([*range(0, m, step), m]), *shared)
        return out if padded is out else out.copy_(padded[: self.count, : other.count])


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

    def widened(vector: jit.Value) -> jit.Value:
        return code.emit("bitcast", vector.raw, shorts).to("sext", jit.INT32)

    with code.loop(n, _PANEL) as j, code.loop(m, _ROWS) as i:
        sums = [code.variable(jit.INT32, _PANEL) for _ in range(_ROWS)]
        with code.loop(pairs) as k:
            right = widened((panels + j * pairs + k * _PANEL).load(_PANEL))
            for row, total in enumerate(sums):
                # LLVM turns this into one multiply-add of adjacent pairs.
                products = widened((x + (i + row) * pairs + k).load().broadcast(_PANEL)) * right
                total.add(products.pick(range(0, 2 * _PANEL, 2)) + products.pick(range(1, 2 * _PANEL, 2)))
        unit, offset = ((numbers + position).load().broadcast(_PANEL) for position in range(2))
        for row, total in enumerate(sums):
            squared = (x_norms + i + row).load().broadcast(_PANEL) + (z_norms + j).load(_PANEL) - total.get() * 2
            (out + (i + row) * n + j).store(profile(program, squared.to("sitofp", number) * unit) - offset)
    return code.compile()
