"""What makes two fits the same problem: in two processes, or before and after a checkpoint."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from ridgeless.engine import Problem
from ridgeless.estimators.rows import Rows
from ridgeless.team import Team

Signature = dict[str, Any]

# A tuned setting varies a little with the processor and the threads.
_CLOSE = 1e-4


def sign(problem: Problem, ridges: Tensor, rows: Rows) -> Signature:
    """Plain values, under the names that a message uses."""
    x: Any = rows.x
    arrays = [x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64)] if sparse.issparse(x) else [x]
    sample = problem.points[:: -(-len(problem.points) // 8)].load()
    return {
        "X": _digest(*arrays),
        "y": _digest(rows.targets),
        "sample_weight": _digest(rows.weights),
        "kernel": type(problem.kernel).__name__,
        "bandwidth": problem.points.bandwidth,
        "ridge": ridges.tolist(),
        "fit_intercept": str(problem.fit_intercept),
        "kernel parameter or metric": problem.kernel.tile(sample, sample).sum(1).tolist(),
    }


def first_difference(one: Signature, other: Signature) -> str | None:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, str) or isinstance(b, str | None):
            return bool(a == b)
        return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=_CLOSE, atol=0)

    return next((name for name, value in one.items() if not same(value, other.get(name))), None)


def agree_on_problem(team: Team, problem: Problem, ridges: Tensor, signature: Signature) -> tuple[Problem, Tensor]:
    """Refuse a team whose problems differ, and give all the leader's last digits."""
    first, *others = team.gather(signature)
    for rank, other in enumerate(others, start=1):
        if name := first_difference(first, other):
            raise ValueError(
                f"The processes of ranks 0 and {rank} differ in {name}. Give each all of the data, not a share of "
                "it, and the same settings."
            )
    points = problem.points
    bandwidth, ridges, root = team.agree((points.bandwidth, ridges, None if points.root is None else points.root.cpu()))
    points = replace(points, bandwidth=bandwidth, root=None if root is None else root.to(points.device))
    return replace(problem, points=points), ridges


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
