"""Solvers for (K + ridge)·α = y. Pass an instance as an estimator's `solver`, or subclass `Solver` for your own."""

from ridgeless.engine.solvers.base import Cost, Solver
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.eigenpro import EigenPro
from ridgeless.engine.solvers.inverse import Inverse

__all__ = ["CG", "Cost", "Direct", "EigenPro", "Inverse", "Solver"]
