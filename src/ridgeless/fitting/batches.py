"""What `partial_fit` keeps from one batch to the next."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ridgeless.engine.centres.totals import Totals, add_batch
from ridgeless.errors import InputError
from ridgeless.fitting.rows import Array
from ridgeless.fitting.signature import digest_rows, first_difference
from ridgeless.fitting.training import Fitted, Training
from ridgeless.kernels import Kernel
from ridgeless.model.expansion import Expansion


@dataclass(frozen=True)
class Batches:
    totals: Totals
    fixed: dict[str, str]  # The sums hold only for these settings.
    rows: int
    scatter: Array
    cell_weights: Array


def fit_batch(training: Training, last: Expansion | None, seen: Batches | None) -> tuple[Batches, Fitted]:
    """Add the training's rows to those `seen`, with the kernel and the centres of the `last` fit if there is one."""
    settings = training.settings
    rows = training.rows
    if settings.checkpoint or settings.context.group.size > 1:
        raise InputError("partial_fit takes no checkpoint, and runs in one process. Give fit a mapped array for those.")
    centres = str(settings.centres) if isinstance(settings.centres, int) else digest_rows(settings.centres)
    fixed = {name: repr(getattr(settings, name)) for name in ("bandwidth", "fit_intercept")} | {
        "trend": str(settings.linear),
        "centers": centres,
        "kernel": _name(settings.kernel),
    }
    if seen and (name := first_difference(fixed, seen.fixed)):
        raise InputError(f"{name} cannot change between batches. Set it back, or begin again with a clone.")
    if last is None and len(rows.weights) == 1 and settings.bandwidth is None and not settings.kernel.has_own_scale():
        raise InputError("The first batch sets the bandwidth, and has only 1 sample or its copies. Give a bandwidth.")
    if last is not None:
        if last.coef.shape[1:] != rows.examples.score_shape:
            raise InputError("y must have the same columns in every batch.")
        training = replace(training.with_kernel(last.kernel), centres=last.centres)
    elif training.centres is None:
        if settings.centres > len(rows.weights):
            raise InputError(
                f"The centres come from the first batch, which has {len(rows.weights):,} distinct row(s) for "
                f"{settings.centres:,} centres. Begin with a larger batch, or give centers as an array."
            )
        training = replace(training, centres=np.array(rows.x) if isinstance(rows.x, np.ndarray) else rows.x)
    training = training.placed()

    with settings.context.computing():
        batch = training.centred().part(torch.arange(len(training.ridges), device="cpu"), settings.ridge)
        totals, fit = add_batch(seen.totals if seen else None, batch, settings.context)
        now = Batches(totals, fixed, len(rows.group), rows.scatter, training.cell_weights())
    if seen:
        now = Batches(
            totals,
            fixed,
            seen.rows + now.rows,
            np.hypot(seen.scatter, now.scatter),
            seen.cell_weights + now.cell_weights,
        )
    return now, training.fitted_centres(fit, now.rows, now.scatter, now.cell_weights)


def _name(kernel: Kernel) -> str:
    """Leave out the address in a default repr, which changes when a model is pickled."""
    return repr(kernel).partition(" object at ")[0]
