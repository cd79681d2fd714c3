"""Score every ridge at each bandwidth, on samples small enough for an eigendecomposition."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.leave_one_out import ridge_path
from ridgeless.fitting.selection.samples import Split
from ridgeless.fitting.selection.spectrum import Spectrum
from ridgeless.fitting.selection.study import Candidate, Study

# Losses this close are a tie, which goes to the smaller ridge and then to the bandwidth that was tried first.
_RELATIVE_TIE = 1e-8
_ABSOLUTE_TIE = 1e-24
# The search for a bandwidth goes on while a step gains this share of the loss.
_MIN_STEP_GAIN = 1e-3


@dataclass(frozen=True)
class BestRidges:
    """The outcome of trying every ridge with one kernel."""

    candidate: Candidate
    loss: float
    singular: bool  # Every ridge left A singular.


def search(study: Study, start: Candidate, splits: list[Split], grid: Grid) -> Candidate:
    """Find the best candidate with the metric of `start`. An automatic grid widens from the bandwidth of `start`."""
    tried: dict[float, BestRidges] = {}

    def loss_at(bandwidth: float) -> float:
        if bandwidth not in tried:
            found = best_ridges(study, start.with_bandwidth(bandwidth), splits, grid)
            tried[bandwidth] = replace(found, loss=found.loss * grid.penalty(bandwidth))
        return tried[bandwidth].loss

    def winner() -> Candidate:
        regular = [found for found in tried.values() if not found.singular]
        eligible = regular or list(tried.values())
        losses = torch.tensor([found.loss for found in eligible], dtype=torch.float64, device="cpu")
        return eligible[int(_first_best(losses))].candidate

    if grid.bandwidths is not None:
        for bandwidth in grid.bandwidths:
            loss_at(bandwidth)
        return winner()

    current = start.kernel.bandwidth
    loss_at(current)
    while True:
        neighbours = [bandwidth for bandwidth in (current / 4, current * 4) if grid.allows(bandwidth)]
        neighbours.sort(key=loss_at)
        previous = current
        current = winner().kernel.bandwidth
        if loss_at(current) >= (1 - _MIN_STEP_GAIN) * loss_at(previous):
            break
    if current == previous and neighbours:  # The best lies between, unless the losses have levelled off.
        loss_at(current * 2 if neighbours[0] > current else current / 2)
    return winner()


def best_ridges(
    study: Study, start: Candidate, splits: list[Split], grid: Grid, spectrum: Spectrum | None = None
) -> BestRidges:
    """Try every ridge with the kernel of `start`."""
    total_weight = sum(float(split.scored.score_weights.sum()) for split in splits)
    rows = max(len(split.train) for split in splits)
    ridges = grid.ridges
    study.announce(f"trying bandwidth {start.kernel.bandwidth:.3g} on {rows:,} rows")
    paths = [ridge_path(study, start.kernel, split, ridges, spectrum) for split in splits]
    squared_errors = torch.stack([sums for sums, _ in paths]).sum(0)
    losses = (squared_errors / total_weight).nan_to_num(torch.inf)
    singular = torch.stack([flags for _, flags in paths]).any(0)
    if not singular.all():
        losses[singular] = torch.inf

    mean_losses = losses.mean(1, keepdim=True)
    for ridge, loss in zip(ridges, mean_losses.nan_to_num(posinf=torch.nan), strict=True):
        study.record("search", replace(start, ridges=ridge[None]), rows, float(loss))
    best = _first_best(losses if grid.per_target else mean_losses.expand_as(losses))
    best_loss = float(losses.gather(0, best[None]).mean())
    return BestRidges(replace(start, ridges=ridges[best]), best_loss, bool(singular.all()))


def _first_best(losses: Tensor) -> Tensor:
    ties = losses <= losses.amin(0) * (1 + _RELATIVE_TIE) + _ABSOLUTE_TIE
    return ties.byte().argmax(0)
