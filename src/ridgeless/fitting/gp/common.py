"""What the fits of the two Gaussian processes share."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from ridgeless.engine.solvers.direct import Direct
from ridgeless.errors import InputError
from ridgeless.fitting.budget import Planner, affordable, warn_if_long
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Solution, Training
from ridgeless.kernels import Kernel, Linear
from ridgeless.kernels.radial import ScalableKernel
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.model import Likelihood


@dataclass(frozen=True)
class Learning:
    """What a Gaussian process learns of its kernel."""

    optimize: bool
    scale_each_column: bool
    n_restarts: int | None = None  # None stands for as many as are cheap.

    def first_kernel(self, training: Training, rows: LikelihoodRows) -> Kernel:
        kernel = training.settings.kernel
        if self.optimize and self.scale_each_column and isinstance(kernel, ScalableKernel | Linear):
            return kernel.with_arguments(scale=rows.scales.tolist())
        return kernel

    def likelihood(self, log_marginal: float, is_exact: bool, rows: LikelihoodRows) -> Likelihood:
        if not math.isfinite(log_marginal):
            raise InputError("The likelihood is not finite. Rescale X and y, or use a positive definite kernel.")
        if not self.optimize:
            return Likelihood(log_marginal, is_exact, "nothing")
        return Likelihood(log_marginal, is_exact, "all rows" if rows.learns_exactly else "batches")


def with_covariance(training: Training, kernel: Kernel, ridges: torch.Tensor, plan_of: Planner) -> Training:
    """Return the fit with this kernel and a ridge for each target, and with as many centres as it can afford."""
    training = replace(training.with_kernel(ScaledKernel(kernel)), ridges=ridges.cpu())
    training = affordable(training, plan_of)
    warn_if_long(training, plan_of)
    return training


def solve_process(training: Training, rows: LikelihoodRows, amplitudes: Array) -> Solution:
    """Each target's covariance is its multiple, among the `amplitudes`, of the kernel and its ridge."""
    if rows.is_whole and not training.count and training.settings.solver is None:
        training = training.with_settings(solver=Direct(), dtype=torch.float64)
    machine, report = training.solve()
    report.warn_of_shortfalls(training.settings.tol)
    posterior = replace(machine.posterior, amplitudes=np.sqrt(amplitudes))
    return replace(machine, posterior=posterior), report


def learning_status(loss: torch.Tensor, n_rows: int) -> str:
    return f"learning the kernel: log likelihood {-float(loss.detach()):.6g} on {n_rows:,} rows"
