"""From rows to an average: try each member on some rows, weigh them on the others, and fit those that count to all."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ridgeless.errors import warn
from ridgeless.fitting.average.cost import MEMBER_NAMES, affordable_average, plan_members
from ridgeless.fitting.average.members import SAMPLE_ROWS, MemberFitter, MemberSettings
from ridgeless.fitting.average.memory import members_context
from ridgeless.fitting.average.parts import Part, Parts
from ridgeless.fitting.average.weights import Judge
from ridgeless.fitting.budget import warn_if_long
from ridgeless.fitting.holdout import Holdout, random_rank
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.fitting.validation import validated
from ridgeless.model.average import Average, Member, Mixture
from ridgeless.model.expansion import Expansion
from ridgeless.model.model import Model, Tuning
from ridgeless.model.transform import Transform, standardised

_LEARNING_SHARE_OF_TIME_LEFT = 0.35
_LAST_FIT_COST_IN_TRIALS = 2
_RETUNING_FROM_SHARE = 0.5
_RETUNING_ROWS_FACTOR = 4
_RETUNING_COST_IN_MEMBERS = 8
_IMPORTANCE_ROWS = 1000
# A kernel for rates is learned on the logarithms of the counts, plus this share of their mean.
_SHIFT_OF_COUNTS = 0.5


@dataclass(frozen=True, eq=False)
class _Trial:
    """A member that has not seen the held-out rows, with its scores there."""

    member: MemberSettings
    function: Expansion
    scores: Tensor
    transform: Transform
    fit_seconds: float
    warnings: list[Warning | str] = field(default_factory=list)  # They are given only if the member is kept.


def fit_average(training: Training, holdout: Holdout, blocks: list[list[int]], time_limit: float | None) -> Model:
    """The features of each of the `blocks` share a scale and a kernel."""
    deadline = time.perf_counter() + (time_limit or math.inf)
    training = affordable_average(training, time_limit)
    warn_if_long(training, plan_members)
    training.plan()  # What does not fit in memory is refused before the learning.
    rows = training.rows
    settings = training.settings
    target = rows.examples.target
    rank = random_rank(rows.x, replace(settings.context).rng)
    fold = holdout.single(rows, rank)
    parts = Parts.of(rows, holdout, fold, rank)
    context = members_context(settings.context, rows.x.shape[0], rows.x.shape[1], len(blocks))
    for_members = replace(settings, context=context, centres=training.centres, verbose=False)
    fitter = MemberFitter(rows.x, for_members, target, blocks)
    everything = Part.whole(rows, target.loss.aims_at_quantile)

    with status_line(settings.verbose) as announce:
        trials, mixture = _try_members(fitter, parts, everything, deadline, announce)
        order = [int(place) for place in np.argsort(-mixture.weights, kind="stable") if mixture.weights[place]]
        members = _fit_members(fitter, [trials[place] for place in order], everything, announce)
    average = Average(members, mixture.of_members(order))
    if target.loss.name == "poisson":
        average = _totalling(average, fitter, everything)
    worst = max((member.report for member in members), key=lambda report: report.residual)
    report = replace(members[0].report, residual=worst.residual, status=worst.status, merged_rows=rows.merged)
    report.warn_of_shortfalls(settings.tol)

    by_row = np.full(rows.targets.shape, np.nan)
    by_row[parts.test.index] = mixture.scores([trial.scores for trial in trials]).numpy()
    _, tested = fold
    scores = np.full(rows.examples.targets.shape, np.nan)
    scores[tested] = by_row[rows.group[tested]]

    model = replace(
        model_of(training, average, report),
        target=replace(target, calibrated=target.classifies),  # Its scores are probabilities, and need no link.
        tuning=_tuning(members[0], trials[-1].member.tuning, rows.x[parts.train.index[:_IMPORTANCE_ROWS]]),
    )
    return validated(model, rows, replace(holdout, folds=[fold] if holdout.folds else []), scores)


def _try_members(
    fitter: MemberFitter, parts: Parts, everything: Part, deadline: float, announce: Callable[[str], None]
) -> tuple[list[_Trial], Mixture]:
    """The first member is always made. The others are, as long as all can be fitted before the `deadline`."""
    rng = replace(fitter.settings.context).rng
    loss = fitter.target.loss
    truth = torch.from_numpy(fitter.target.truth(parts.test.targets))
    judge = Judge(truth, torch.from_numpy(parts.test.weights), loss)
    transforms = [Transform()]
    if loss.name == "poisson":
        transforms = [Transform.for_rates(everything.targets, everything.weights)]
    elif not fitter.target.classifies:
        transforms = Transform.candidates(everything.targets, everything.weights)

    def for_learning() -> Parts:
        if loss.name == "poisson":
            return parts.for_learning(Transform.for_rates(everything.targets, everything.weights, _SHIFT_OF_COUNTS))
        return parts.for_learning(_most_symmetric(transforms, parts.train))

    def tuned(rows_factor: int) -> _Trial:
        with warnings.catch_warnings(record=True, action="always") as caught:
            member = fitter.tuned(for_learning(), rows_factor)
        trial = _try(fitter, member, parts, judge, transforms, None)
        return replace(trial, warnings=[warning.message for warning in caught])

    trials: list[_Trial] = []
    longest = 0.0
    for number, name in enumerate(MEMBER_NAMES, 1):
        started = time.perf_counter()
        stage = f"member {number} of {len(MEMBER_NAMES)}"
        time_left = _time_left(deadline, trials)
        if trials and time_left < 1.2 * longest:
            break
        if name == "tuned":
            announce(f"{stage}: tuning")
            trials.append(tuned(1))
        else:
            learning_deadline = started + _LEARNING_SHARE_OF_TIME_LEFT * time_left
            show = partial(_show_learning, announce, stage)
            member, start = fitter.learned(name, for_learning().train, rng, learning_deadline, show)
            announce(f"{stage}: fitting {len(parts.train):,} rows")
            trials.append(_try(fitter, member, parts, judge, transforms, start))
        transforms = [trials[0].transform]
        longest = max(longest, time.perf_counter() - started)

    mixture = _weighed(trials, judge)
    last_share = mixture.weights[-1] / mixture.weights.sum()
    tuned_leads = trials[-1].member.name == "tuned" and last_share > _RETUNING_FROM_SHARE
    has_time = _time_left(deadline, trials) > _RETUNING_COST_IN_MEMBERS * longest
    if tuned_leads and has_time and fitter.gains_from_more_rows(parts):
        announce("the tuned member leads: tuning it on more rows")
        trials[-1] = tuned(_RETUNING_ROWS_FACTOR)
        mixture = _weighed(trials, judge)
    return trials, mixture


def _fit_members(
    fitter: MemberFitter, trials: list[_Trial], everything: Part, announce: Callable[[str], None]
) -> list[Member]:
    everything = everything.under(trials[0].transform)
    members: list[Member] = []
    for number, trial in enumerate(trials, 1):
        for warning in trial.warnings:
            warn(str(warning), type(warning) if isinstance(warning, Warning) else UserWarning)
        announce(f"fitting member {number} of {len(trials)} to all {len(everything):,} rows")
        machine, report = fitter.fit(trial.member, everything, trial.function, fitter.settings.tol)
        if members and np.array_equal(machine.rows, members[0].machine.rows):  # One copy of the rows serves all.
            machine = replace(machine, expansion=replace(machine.expansion, centres=members[0].machine.rows))
        members.append(Member(trial.member.name, machine, report, trial.member.error_size))
    return members


def _totalling(average: Average, fitter: MemberFitter, everything: Part) -> Average:
    """Make the rates add up to the counts, as those of any one Poisson fit do. A mean of logarithms falls short."""
    mixture = average.mixture
    assert mixture.transform is not None
    scores = [torch.from_numpy(fitter.scores(member.machine.expansion, everything)) for member in average.members]
    counts, weights = (torch.tensor(values, device="cpu") for values in (everything.targets, everything.weights))
    transform = mixture.transform.totalling(mixture.total(scores), counts, weights)
    return replace(average, mixture=replace(mixture, transform=transform))


def _time_left(deadline: float, trials: list[_Trial]) -> float:
    """Return the seconds that remain once the last fits are set aside, with one for a further member."""
    last_fits = _LAST_FIT_COST_IN_TRIALS * sum(trial.fit_seconds for trial in [*trials, *trials[:1]])
    return deadline - time.perf_counter() - last_fits


def _weighed(trials: list[_Trial], judge: Judge) -> Mixture:
    links = [trial.member.link for trial in trials if trial.member.link is not None]
    equal = Mixture(np.full(len(trials), 1 / len(trials)), links, None if links else trials[0].transform)
    return judge.weighed(equal, [trial.scores for trial in trials])


def _try(
    fitter: MemberFitter,
    member: MemberSettings,
    parts: Parts,
    judge: Judge,
    transforms: list[Transform],
    start: Expansion | None,
) -> _Trial:
    started = time.perf_counter()
    loss = fitter.target.loss
    transform = transforms[0]
    if loss.is_squared:
        function, scores, transform = _with_best_transform(fitter, member, parts, judge, transforms, start)
        return _Trial(member, function, scores, transform, time.perf_counter() - started)

    if loss.aims_at_quantile:  # The errors of a least-squares fit say how far to round off the kink.
        sampled = replace(parts, train=parts.train.sample(SAMPLE_ROWS))
        start, scores, transform = _with_best_transform(fitter, member, sampled, judge, transforms, None)
        member = replace(member, error_size=judge.error_size(transform, scores))
    train = parts.train.under(transform)
    function = fitter.trial(member, train, fitter.on_sample(member, train, start))
    scores = torch.from_numpy(fitter.scores(function, parts.test))
    return _Trial(member, function, scores, transform, time.perf_counter() - started)


def _with_best_transform(
    fitter: MemberFitter,
    member: MemberSettings,
    parts: Parts,
    judge: Judge,
    transforms: list[Transform],
    start: Expansion | None,
) -> tuple[Expansion, Tensor, Transform]:
    """One fit serves all the transforms. Return the best one's function and held-out scores too."""
    targets = np.hstack([transform(parts.train.targets) for transform in transforms])
    function = fitter.trial(member, replace(parts.train, targets=targets), start)
    scores = torch.from_numpy(fitter.scores(function, parts.test))
    if len(transforms) == 1:
        return function, scores, transforms[0]
    best = judge.best_transform(transforms, scores)
    return function.column(best), scores[:, [best]], transforms[best]


def _most_symmetric(transforms: list[Transform], part: Part) -> Transform:
    """A kernel is learned for this form of the target, in which a few large values cannot steer it."""

    def skew(transform: Transform) -> float:
        values = standardised(transform(part.targets), part.weights)[:, 0]
        return abs(float(np.average(values**3, weights=part.weights)))

    return min(transforms, key=skew)


def _tuning(heaviest: Member, of_tuned_member: Tuning | None, sample: Array) -> Tuning:
    """Describe the heaviest member as a tuned machine. A learned kernel's metric is that of its radial part."""
    if of_tuned_member is not None and heaviest.name == "tuned":
        return of_tuned_member
    ones = torch.ones(1, sample.shape[1], dtype=torch.float64, device="cpu")
    metric = heaviest.metric.to_coordinates(ones)[0].square().numpy()
    if of_tuned_member is not None:
        return replace(of_tuned_member, ridge=heaviest.ridge, metric=metric)
    reach = metric * sample.var(0)
    return Tuning(heaviest.ridge, metric=metric, importances=reach / (reach.sum() or 1))


def _show_learning(announce: Callable[[str], None], stage: str, done: float) -> None:
    announce(f"{stage}: learning its kernel, {done:.0%}")
