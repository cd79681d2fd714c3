"""Score every ridge at each bandwidth, on samples small enough for an eigendecomposition."""

from dataclasses import replace

import torch
from torch import Tensor

from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.leave_one_out import ridge_path
from ridgeless.fitting.selection.samples import Split
from ridgeless.fitting.selection.spectrum import Spectrum
from ridgeless.fitting.selection.study import Candidate, Study

# Losses this close are a tie, which goes to the smaller ridge and then to the bandwidth that was tried first.
_TIE = 1e-8
_NO_LOSS = 1e-24
# The search for a bandwidth goes on while a step gains this share of the loss.
_WORTH_A_STEP = 1e-3


def search(study: Study, start: Candidate, splits: list[Split], grid: Grid) -> Candidate:
    """Find the best candidate with the metric of `start`. An automatic grid widens from the bandwidth of `start`."""
    tried: dict[float, tuple[float, bool, Candidate]] = {}

    def loss_at(bandwidth: float) -> float:
        if bandwidth not in tried:
            candidate = replace(start, kernel=replace(start.kernel, bandwidth=bandwidth))
            loss, singular, best = best_ridges(study, candidate, splits, grid)
            tried[bandwidth] = loss * grid.handicap(bandwidth), singular, best
        return tried[bandwidth][0]

    def winner() -> Candidate:
        sound = [entry for entry in tried.values() if not entry[1]] or list(tried.values())
        return sound[int(_first_best(torch.tensor([entry[0] for entry in sound], dtype=torch.float64)))][2]

    if grid.bandwidths is not None:
        for bandwidth in grid.bandwidths:
            loss_at(bandwidth)
        return winner()

    loss_at(centre := start.kernel.bandwidth)
    while True:
        neighbours = sorted(filter(grid.allows, (centre / 4, centre * 4)), key=loss_at)
        last = centre
        centre = winner().kernel.bandwidth
        if loss_at(centre) >= (1 - _WORTH_A_STEP) * loss_at(last):
            break
    if centre == last and neighbours:  # The best lies between, unless the losses have levelled off.
        loss_at(centre * 2 if neighbours[0] > centre else centre / 2)
    return winner()


def best_ridges(
    study: Study, start: Candidate, splits: list[Split], grid: Grid, spectrum: Spectrum | None = None
) -> tuple[float, bool, Candidate]:
    """Return the least loss with the kernel of `start`, whether every ridge left A singular, and the candidate."""
    total = sum(float(split.scored.scored.sum()) for split in splits)
    rows = max(len(split.train) for split in splits)
    ridges = grid.ridges
    study.announce(f"trying bandwidth {start.kernel.bandwidth:.3g} on {rows:,} rows")
    paths = [ridge_path(study, start.kernel, split, ridges, spectrum) for split in splits]
    losses = torch.stack([sums for sums, _ in paths]).sum(0).div(total).nan_to_num(torch.inf)
    singular = torch.stack([flags for _, flags in paths]).any(0)
    if not singular.all():
        losses[singular] = torch.inf
    for ridge, loss in zip(ridges, losses.mean(1).nan_to_num(posinf=torch.nan), strict=True):
        study.record("search", replace(start, ridges=ridge[None]), rows, float(loss))
    best = _first_best(losses if grid.per_target else losses.mean(1, keepdim=True).expand_as(losses))
    return float(losses.gather(0, best[None]).mean()), bool(singular.all()), replace(start, ridges=ridges[best])


def _first_best(losses: Tensor) -> Tensor:
    return (losses <= losses.amin(0) * (1 + _TIE) + _NO_LOSS).byte().argmax(0)
