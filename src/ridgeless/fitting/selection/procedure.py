"""The whole selection: search on a sample, learn a metric, and validate the choice on more rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.engine.solvers.terms import is_alone
from ridgeless.fitting.selection.features import learn_metric
from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.samples import Sample, Split
from ridgeless.fitting.selection.search import best_ridges, search
from ridgeless.fitting.selection.study import Candidate, Study
from ridgeless.fitting.selection.validation import EXACT_ROWS, exact_residuals, held_out_errors, validate_on_more_rows
from ridgeless.kernels.scaled import ScaledKernel

# Learning needs only Cholesky factors, so it can afford more rows than the search's eigendecompositions.
LEARNING_ROWS_FACTOR = 1.5
# These rows judge a metric or a trial fit.
HELD_OUT_SHARE = 0.25
_MAX_HELD_OUT_ROWS = 4000
# With fewer rows to judge a metric on, the paired test could not tell it from luck.
_MIN_LEARNING_ROWS = 10
# Many rows are fitted by iteration, which stalls on a nearly flat kernel. So a wide bandwidth must gain this much.
_WIDENING_PENALTY = 0.01
_PILOT_FROM_ROWS = 2000
_SPECTRUM_MIN_TARGETS = 8
_SPECTRUM_MAX_ROWS = 8000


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
    n_targets = splits[0].train.targets.shape[1]
    n = max(len(split.train) for split in splits)
    rows = study.dense_rows(search_rows, n_targets)
    if n > EXACT_ROWS:
        grid = replace(grid, widening_penalty=_WIDENING_PENALTY)
    leaves_one_out = splits[0].test is None
    by_one_spectrum = (
        leaves_one_out
        and not study.place
        and grid.per_target
        and shares_one_spectrum(study.dense_rows(n, n_targets), n, n_targets)
    )
    # A metric and trial fits both go on to move the bandwidth, so with them half the sample does to search for it.
    has_pilot = bool(metrics) and rows >= _PILOT_FROM_ROWS and n > 2 * rows
    pilot_rows = rows // 2 if has_pilot else rows

    best = Candidate(kernel, grid.ridges[:1].expand(n_targets))
    if by_one_spectrum and not metrics and grid.bandwidths and len(grid.bandwidths) == 1:
        best = best.with_bandwidth(grid.bandwidths[0])
    else:
        best = search(study, best, _at_most(splits, pilot_rows), grid)

    importances = None
    if metrics:
        # For time-ordered data, the last split is the one with the most training rows.
        held_out = splits[-1].held_out(HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS)
        learning_rows = study.dense_rows(int(LEARNING_ROWS_FACTOR * search_rows), n_targets)
        learning = held_out.at_most(learning_rows)
        enough = min(len(learning.train), len(learning.scored)) >= _MIN_LEARNING_ROWS
        best, importances = learn_metric(study, best, learning, grid, metrics if enough else [])
        if best.kernel.root is not None:
            splits = _unseen(splits, learning.train, first=len(held_out.scored))
            best = search(study, best, _at_most(splits, pilot_rows), grid)
            if has_pilot:
                best = best_ridges(study, best, _at_most(splits, rows), grid).candidate
        elif has_pilot:
            best = search(study, best, _at_most(splits, rows), grid)

    coef = None
    if by_one_spectrum:
        train = splits[0].train
        spectrum = study.spectrum(best.kernel, train)
        if n > rows or not study.results:
            best = best_ridges(study, best, splits, grid, spectrum).candidate
        shuffled_coef, residuals = spectrum.solve(best.ridges)
        if n == len(study.points) == len(train.index.unique()):
            coef = shuffled_coef[train.index.argsort()]
    else:
        best, splits, residuals = _validate(study, best, splits, grid, rows)

    ids, predictions = _left_out_predictions(study, splits, residuals)
    return Choice(best, ids, predictions, importances, coef)


def judge(study: Study, candidate: Candidate, splits: list[Split]) -> Choice:
    """Return the left-out predictions of a candidate that was chosen in some other way."""
    residuals = None
    if splits[0].test is None and study.centres is None:
        residuals = exact_residuals(study, candidate, splits[0].train, searched=0)
    if residuals is None:
        splits = [split.held_out(HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS) for split in splits]
        errors, _ = held_out_errors(study, candidate, splits)
        residuals = errors.residuals
    return Choice(candidate, *_left_out_predictions(study, splits, residuals), importances=None)


def shares_one_spectrum(room: int, rows: int, targets: int) -> bool:
    """Say whether an eigendecomposition of all rows is quicker than a factorisation for each target's ridge."""
    return targets >= _SPECTRUM_MIN_TARGETS and rows <= min(room, _SPECTRUM_MAX_ROWS)


def _at_most(splits: list[Split], rows: int) -> list[Split]:
    return [split.at_most(rows) for split in splits]


def _left_out_predictions(study: Study, splits: list[Split], residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ids of the rows that have a prediction from a fit that never saw them, and those predictions."""
    samples = [split.scored for split in splits]
    unseen = torch.cat([sample.score_weights for sample in samples]) > 0
    if splits[0].test is None:
        unseen &= ~is_alone(study.basis(samples[0], samples[0]))
    ids = torch.cat([sample.ids for sample in samples])
    predictions = torch.cat([sample.targets for sample in samples]) - residuals
    return ids[unseen.cpu()], predictions[unseen]


def _validate(
    study: Study, best: Candidate, splits: list[Split], grid: Grid, searched: int
) -> tuple[Candidate, list[Split], Tensor]:
    """Return the candidate for all rows, the splits on which it was last scored, and its residuals there."""
    tests = [split.held_out(HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS) for split in splits]
    errors = None
    if study.place:
        study = replace(study, centres=study.place(best.kernel))
    # Trial fits tell more than the search did only if they have more rows than it had, or centres.
    if study.place or max(len(split.train) for split in tests) > searched:
        best, errors = validate_on_more_rows(study, best, tests, grid)
    if splits[0].test is None and not study.place:
        residuals = exact_residuals(study, best, splits[0].train, searched)
        if residuals is not None:
            return best, splits, residuals
    if errors is None:
        errors, _ = held_out_errors(study, best, tests)
    return best, tests, errors.residuals


def _unseen(splits: list[Split], seen: Sample, first: int) -> list[Split]:
    """Score the splits only on rows that a metric has not `seen`. In leave-one-out, those begin at the place `first`.

    The last of the caller's splits stands as given: its test rows were kept from the metric, even if copies were not.
    """
    *earlier, last = splits
    if last.test is None:
        places = torch.arange(len(last.train), device="cpu") - first  # Replicates share a point, but not a place.
        return [Split(last.train.unseen_first((places >= 0) & (places < len(seen))))]
    hidden = [Split(one.train, one.scored.unseen_first(torch.isin(one.scored.index, seen.index))) for one in earlier]
    scorable = [split for split in hidden if split.scored.score_weights.any()]
    return [*scorable, last]
