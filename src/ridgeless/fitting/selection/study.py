"""What every stage of a selection shares, and the record that they write."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.solvers.base import Solver
from ridgeless.engine.solvers.terms import Sloped, Terms
from ridgeless.fitting.selection.samples import Sample
from ridgeless.fitting.selection.spectrum import Spectrum
from ridgeless.kernels.scaled import ScaledKernel

# These are alive at once: dense float64 matrices of a sample's size, and copies of its rows.
DENSE_MATRICES = 8
_ROW_COPIES = 5


def dense_rows(wanted: int, width: int, context: Context) -> int:
    """Count as many of the `wanted` rows as dense matrices have room for. A row has `width` features and targets."""
    # n rows take 8·(a·n² + b·n) bytes, so the most that fit are a root of a quadratic.
    a = DENSE_MATRICES
    b = _ROW_COPIES * width
    discriminant = b * b + a * context.memory / 2
    room = int((math.sqrt(discriminant) - b) / (2 * a))
    return max(min(wanted, room), 2)


@dataclass(frozen=True)
class Candidate:
    kernel: ScaledKernel
    ridges: Tensor  # There is one for each target, on the CPU.
    metric: str = "none"

    def with_bandwidth(self, bandwidth: float) -> "Candidate":
        return replace(self, kernel=replace(self.kernel, bandwidth=bandwidth))


@dataclass(frozen=True)
class Study:
    points: Points
    fit_intercept: bool
    context: Context
    solver: Solver | None
    dtype: torch.dtype | None
    announce: Callable[[str], None]
    place: Callable[[ScaledKernel], Points] | None = None  # If the fit is to have centres, this places them.
    centres: Points | None = None
    linear: Sloped = False
    results: list[dict[str, Any]] = field(default_factory=list)

    def record(self, stage: str, candidate: Candidate, rows: int, loss: float) -> None:
        ridges = candidate.ridges.unique()
        self.results.append(
            {
                "stage": stage,
                "metric": candidate.metric,
                "param_bandwidth": candidate.kernel.bandwidth,
                "param_ridge": float(ridges[0]) if len(ridges) == 1 else math.nan,
                "n_train": rows,
                "mean_test_score": 1 - loss,
            }
        )

    def dense_rows(self, wanted: int, columns: int) -> int:
        return dense_rows(wanted, self.points.width + columns, self.context)

    def gram(self, kernel: ScaledKernel, x: Sample, z: Sample, dtype: torch.dtype = torch.float64) -> Tensor:
        points = replace(self.points, dtype=dtype)
        tile = max(len(x) // 8, 64)
        return Operator(kernel, points[x.index], points[z.index], tile).dense()

    def basis(self, train: Sample, rows: Sample) -> Tensor:
        """Return H at the `rows`, for a fit of the rows `train`."""
        terms = Terms.on(self.points[train.index], self.fit_intercept, self.linear)
        return terms.at(self.points[rows.index])

    def spectrum(self, kernel: ScaledKernel, rows: Sample) -> Spectrum:
        return Spectrum.of(self.gram(kernel, rows, rows), rows.weights, rows.targets, self.basis(rows, rows))
