"""Solvers. An instance, passed as an estimator's `solver`, overrules the planner's settings."""

from ridgeless.solvers.cg import CG
from ridgeless.solvers.direct import Direct
from ridgeless.solvers.eigenpro import EigenPro

__all__ = ["CG", "Direct", "EigenPro"]
