"""The whole selection: search on a sample, learn a metric, and validate the choice on more rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.engine.solvers.terms import is_alone
from ridgeless.fitting.selection.features import learn_metric
from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.samples import Split
from ridgeless.fitting.selection.search import best_ridges, search
from ridgeless.fitting.selection.study import Candidate, Study
from ridgeless.fitting.selection.validation import EXACT_ROWS, exact_residuals, held_out_errors, validate_on_more_rows
from ridgeless.kernels.scaled import ScaledKernel

# Learning needs only Cholesky factors, so it can afford more rows than the search's eigendecompositions.
LEARNING_ROWS = 1.5
# This share of the rows, and at most so many, are held out to judge a metric or a trial fit.
HELD_OUT = 0.25, 4000
# With fewer rows to judge a metric on, the guard could not tell it from luck.
_FEWEST_JUDGES = 10
# Many rows are fitted by iteration, which stalls on a nearly flat kernel. So a wide bandwidth must gain this much.
_TOLL = 0.01
_PILOT_FROM = 2000
_SPECTRUM_TARGETS = 8
_SPECTRUM_ROWS = 8000


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    ids: Tensor  # These rows have a left-out prediction.
    predictions: Tensor
    importances: Tensor | None
    coef: Tensor | None = None  # The fit of all the points, in their own order, if the selection has made it.


def select(
    study: Study, kernel: ScaledKernel, splits: list[Split], grid: Grid, search_rows: int, metrics: list[str]
) -> Choice:
    columns = splits[0].train.targets.shape[1]
    rows = study.dense_rows(search_rows, columns)
    best = Candidate(kernel, grid.ridges[:1].expand(columns))
    n = max(len(split.train) for split in splits)
    leaves_one_out = splits[0].test is None
    grid = replace(grid, toll=_TOLL) if n > EXACT_ROWS else grid
    at_once = (
        leaves_one_out
        and not study.place
        and grid.per_target
        and shares_one_spectrum(study.dense_rows(n, columns), n, columns)
    )

    def search_on(count: int) -> Candidate:
        if at_once and not metrics and len(grid.bandwidths or ()) == 1:
            return replace(best, kernel=replace(kernel, bandwidth=grid.bandwidths[0]))  # type: ignore[index]
        return search(study, best, [split.at_most(count) for split in splits], grid)

    # A metric and trial fits both go on to move the bandwidth, so with them half the sample does to search for it.
    pilot = rows // 2 if metrics and n > 2 * rows >= 2 * _PILOT_FROM else rows
    best = search_on(pilot)
    importances = None
    if metrics:
        # For time-ordered data, the last split is the one with the most training rows.
        learning = splits[-1].held_out(*HELD_OUT)
        learning = learning.at_most(study.dense_rows(int(LEARNING_ROWS * search_rows), columns))
        enough = min(len(learning.train), len(learning.scored)) >= _FEWEST_JUDGES
        best, importances = learn_metric(study, best, learning, grid, metrics if enough else [])
        if best.kernel.root is not None:
            splits = _unseen(splits, learning.train.index)
            best = search_on(pilot)
            if pilot < rows:
                *_, best = best_ridges(study, best, [split.at_most(rows) for split in splits], grid)
        elif pilot < rows:
            best = search_on(rows)

    coef = None
    if at_once:
        spectrum = study.spectrum(best.kernel, splits[0].train)
        if n > rows or not study.results:
            *_, best = best_ridges(study, best, splits, grid, spectrum)
        coef, residuals = spectrum.solve(best.ridges)
        coef = coef[splits[0].train.index.argsort()] if n == len(study.points) else None
    else:
        best, splits, residuals = _validate(study, best, splits, grid, rows)

    tested = [split.scored for split in splits]
    unseen = torch.cat([sample.scored for sample in tested]) > 0
    if splits[0].test is None:
        unseen &= ~is_alone(study.basis(tested[0], tested[0]))
    predictions = torch.cat([sample.targets for sample in tested]) - residuals
    return Choice(
        best, torch.cat([sample.ids for sample in tested])[unseen.cpu()], predictions[unseen], importances, coef
    )


def shares_one_spectrum(room: int, rows: int, targets: int) -> bool:
    """Say whether an eigendecomposition of all rows is quicker than a factorisation for each target's ridge."""
    return targets >= _SPECTRUM_TARGETS and rows <= min(room, _SPECTRUM_ROWS)


def _validate(
    study: Study, best: Candidate, splits: list[Split], grid: Grid, searched: int
) -> tuple[Candidate, list[Split], Tensor]:
    """Return the candidate for all rows, the splits on which it was last scored, and its residuals there."""
    tests = [split.held_out(*HELD_OUT) for split in splits]
    errors = None
    if study.place:
        study = replace(study, centres=study.place(best.kernel))
    # Trial fits tell more than the search did only if they have more rows than it had, or centres.
    if study.place or max(len(split.train) for split in tests) > searched:
        best, errors = validate_on_more_rows(study, best, tests, grid)
    exact = splits[0].test is None and not study.place
    residuals = exact_residuals(study, best, splits[0].train, searched) if exact else None
    if residuals is not None:
        return best, splits, residuals
    return best, tests, (errors or held_out_errors(study, best, tests)[0]).residuals


def _unseen(splits: list[Split], seen: Tensor) -> list[Split]:
    """Score the splits only on rows that were not among the points `seen` by a metric.

    The last of the caller's splits stands as given: its test rows were kept from the metric, even if copies were not.
    """
    *earlier, last = splits
    if last.test is None:
        return [Split(last.train.unseen_first(seen))]
    hidden = [Split(split.train, split.scored.unseen_first(seen)) for split in earlier]
    return [*(split for split in hidden if split.scored.scored.any()), last]
