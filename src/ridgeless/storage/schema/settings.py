"""The kernels and solvers that a file may name."""

from collections.abc import Callable
from typing import Any

from ridgeless import kernels
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.eigenpro import EigenPro
from ridgeless.kernels.combination import combine
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.ramps import OnRamps, Ramps

# These are made from their constructors' parameters alone.
SETTINGS: dict[str, Callable[..., Any]] = {
    "laplace": kernels.Laplace,
    "gaussian": kernels.Gaussian,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "cauchy": kernels.Cauchy,
    "ntk": kernels.NTK,
    "linear": kernels.Linear,
    "polynomial": kernels.Polynomial,
    "periodic": kernels.Periodic,
    "constant": kernels.Constant,
    "tanimoto": kernels.Tanimoto,
    "precomputed": Precomputed,
    "combination": combine,
    "ramps": Ramps,
    "on_ramps": OnRamps,
    "on_sphere": kernels.OnSphere,
    "bounded": kernels.Bounded,
    "fixed": kernels.Fixed,
    "direct": Direct,
    "cg": CG,
    "eigenpro": EigenPro,
}
