"""A fit with centres that takes its rows a batch at a time, and what it keeps from one batch to the next."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ridgeless.engine.centres.totals import Totals, add_batch
from ridgeless.errors import InputError
from ridgeless.fitting.rows import Array
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.signature import digest_rows, first_difference
from ridgeless.fitting.training import Training
from ridgeless.model.expansion import Expansion
from ridgeless.model.model import Model


@dataclass(frozen=True)
class Batches:
    totals: Totals
    fixed: dict[str, str]  # The sums hold only for these settings.
    n_examples: int
    scatter: Array
    cell_weights: Array


def fit_batch(training: Training, last: Expansion | None, seen: Batches | None) -> tuple[Model, Batches]:
    """Add the training's rows to those `seen`, with the kernel and the centres of the `last` fit if there is one."""
    settings = training.settings
    rows = training.rows
    if settings.checkpoint or settings.context.group.size > 1:
        raise InputError("partial_fit takes no checkpoint, and runs in one process. Give fit a mapped array for those.")
    fixed = _fixed_settings(settings)
    changed = seen and first_difference(fixed, seen.fixed)
    if changed:
        raise InputError(f"{changed} cannot change between batches. Set it back, or begin again with a clone.")
    if last is None:
        training = _first_batch(training)
    else:
        training = replace(training.with_kernel(last.kernel), centres=last.centres)
    training = training.placed()

    with settings.context.computing():
        batch = training.centred().part(torch.arange(len(training.ridges), device="cpu"), settings.ridge)
        totals, fit = add_batch(seen.totals if seen else None, batch, settings.context)
        now = Batches(totals, fixed, len(rows.group), rows.scatter, training.cell_weights())
    if seen:
        now = replace(
            now,
            n_examples=seen.n_examples + now.n_examples,
            scatter=np.hypot(seen.scatter, now.scatter),
            cell_weights=seen.cell_weights + now.cell_weights,
        )
    machine, report = training.solution_on_centres(fit, now.n_examples, now.scatter, now.cell_weights)
    report.warn_of_shortfalls(settings.tol)
    return Model(rows.examples.inputs, machine, rows.examples.target, report, resources=settings.resources), now


def _first_batch(training: Training) -> Training:
    settings = training.settings
    x = training.rows.x
    n_rows = x.shape[0]
    if n_rows == 1 and settings.bandwidth is None and not settings.kernel.has_own_scale():
        raise InputError("The first batch sets the bandwidth, and has only 1 sample or its copies. Give a bandwidth.")
    if training.centres is not None:
        return training
    if settings.centres > n_rows:
        raise InputError(
            f"The centres come from the first batch, which has {n_rows:,} distinct row(s) for "
            f"{settings.centres:,} centres. Begin with a larger batch, or give centers as an array."
        )
    return replace(training, centres=np.array(x) if isinstance(x, np.ndarray) else x)


def _fixed_settings(settings: Settings) -> dict[str, str]:
    return {
        "bandwidth": repr(settings.bandwidth),
        "fit_intercept": repr(settings.fit_intercept),
        "trend": str(settings.linear),
        "centers": str(settings.centres) if isinstance(settings.centres, int) else digest_rows(settings.centres),
        # The address in a default repr changes when a model is pickled.
        "kernel": repr(settings.kernel).partition(" object at ")[0],
    }
