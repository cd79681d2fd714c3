"""A Gaussian process classifier's logits as a graph: its scores, averaged over their posterior."""

import numpy as np

from ridgeless.errors import warn
from ridgeless.model.dense import DensePosterior
from ridgeless.model.function import Function
from ridgeless.model.machine import Machine
from ridgeless.storage.export.function import Centres
from ridgeless.storage.export.graph import Value, side_by_side

# The variance takes a matrix of 8·n² bytes.
_MOST_ROWS = 5000
# The mean over a normal score is taken at these many deviations from its own mean.
_NODES = np.linspace(-8, 8, 321)


def averaged_logits(function: Function, x: Value, means: Value) -> Value | None:
    """Return what `Model.decision_scores` does, unless the file would be too large."""
    n_rows = function.rows.shape[0]
    if n_rows > _MOST_ROWS or not isinstance(function, Machine):
        warn(
            f"The file has no probabilities, since they need a matrix of {n_rows:,} rows and columns. For them, "
            f"first `compress` the model to {_MOST_ROWS:,} centres or fewer."
        )
        return None
    variances = _variances(function, x)
    if len(function.posterior.ridges) > 1:
        return means / (variances * (np.pi / 8) + 1.0).then("Sqrt")
    scores = means + variances.then("Sqrt") * _NODES
    densities = np.exp(-(_NODES[:, None] ** 2) / 2)
    second, first = ((((scores * sign).then("Exp") + 1.0).then("Reciprocal") @ densities) for sign in (-1.0, 1.0))
    return second.then("Log") - first.then("Log")


def _variances(machine: Machine, x: Value) -> Value:
    """Return k(x, x) − ‖v‖² + ‖hR⁻¹ − vQ‖² with v = L⁻¹k, as `DensePosterior` does, of shape (n_rows, n_columns)."""
    matrices = DensePosterior.of(machine.expansion, machine.posterior).matrices
    origin, *of_ridges = matrices.arrays
    centres = Centres.of(machine.expansion.kernel, machine.rows)

    def variances(batch: Value) -> Value:
        rows = centres.scaled(batch)
        k = centres.matrix(rows)
        found = []
        for whitener, q, mixing in zip(of_ridges[::3], of_ridges[1::3], of_ridges[2::3], strict=True):
            v = k @ np.ascontiguousarray(whitener.T)
            variance = centres.diagonal(rows) - v.then("ReduceSumSquare", [1])
            if q.size:
                unexplained = v @ np.ascontiguousarray(q) - mixing[0]
                if len(origin):
                    unexplained -= (batch - origin) @ np.ascontiguousarray(mixing[1:])
                variance += unexplained.then("ReduceSumSquare", [1])
            found.append(variance)
        return side_by_side(found)

    by_ridge = centres.in_batches(variances, x).then("Max", 0.0)
    return by_ridge.then("Gather", matrices.places, axis=1) * machine.posterior.amplitudes**2
