"""What makes two fits the same problem: in two processes, or before and after a checkpoint."""

import hashlib
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.problem import Problem
from ridgeless.engine.processes import ProcessGroup
from ridgeless.errors import InputError
from ridgeless.fitting.rows import Rows

Signature = dict[str, Any]

# An automatic bandwidth varies a little with the processor and the threads.
_RELATIVE_TOLERANCE = 1e-9


def sign(problem: Problem, rows: Rows) -> Signature:
    """Describe the problem by plain values, under the names that a message uses."""
    sample = evenly_spaced(problem.points, 8).load(problem.kernel)
    signature: Signature = {
        "X": digest_rows(rows.x),
        "y": _digest(rows.targets),
        "sample_weight": _digest(rows.weights),
        "kernel": type(problem.kernel.formula).__name__,
        "bandwidth": problem.kernel.bandwidth,
        "fit_intercept": str(problem.fit_intercept),
        "kernel parameter": problem.kernel.tile(sample, sample).sum(1).tolist(),
    }
    if problem.linear:
        signature["trend"] = "linear"
    return signature


def first_difference(one: Signature, other: Signature) -> str | None:
    for name in one | other:
        if name not in one or not _same(one[name], other.get(name)):
            return name
    return None


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, str) or isinstance(b, str | None):
        return bool(a == b)
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=_RELATIVE_TOLERANCE, atol=0)


def require_agreement(group: ProcessGroup, signature: Signature) -> None:
    first, *others = group.gather(signature)
    for rank, other in enumerate(others, start=1):
        name = first_difference(first, other)
        if name:
            raise InputError(
                f"The processes of ranks 0 and {rank} differ in {name}. Give each all of the data, not a share of "
                "it, and the same settings."
            )


def digest_rows(x: Any) -> str:
    if sparse.issparse(x):
        return _digest(x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64))
    return _digest(x)


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
