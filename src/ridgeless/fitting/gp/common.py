"""What the fits of the two Gaussian processes share."""

import math
from dataclasses import dataclass

import torch

from ridgeless.errors import InputError
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel, Linear
from ridgeless.kernels.radial import ScalableKernel
from ridgeless.model.model import Likelihood


@dataclass(frozen=True)
class Learning:
    """What a Gaussian process learns of its kernel."""

    optimize: bool
    scale_each_column: bool
    n_restarts: int | None = None  # None stands for as many as are cheap.
    may_add_scales: bool = False  # On few columns, a sum of terms at several scales may take the kernel's place.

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


def learning_status(loss: torch.Tensor, n_rows: int) -> str:
    return f"learning the kernel: log likelihood {-float(loss.detach()):.6g} on {n_rows:,} rows"
