"""From rows to an average: try each member on some rows, weigh them on the others, and fit those that count to all."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.average.members import Member, Recipe, Workshop, probabilities_of
from ridgeless.fitting.average.mixture import Mixture
from ridgeless.fitting.average.parts import Holdout, Part
from ridgeless.fitting.average.transform import Transform, standardised
from ridgeless.fitting.rows import Array
from ridgeless.model.expansion import Expansion

NAMES = ("smooth", "steep", "tuned")
# Learning one kernel may take this share of the time that is left.
_LEARNING_SHARE = 0.35
# A member's fit of all rows takes at most so many times as long as its trial fit.
_LAST_FIT = 2
# A second tuning has so many times the rows of the first, and takes at most so many times as long as a member.
_GROWTH = 4
_SECOND_TUNING = 8


@dataclass(frozen=True, eq=False)
class Average:
    members: list[Member]  # The heaviest comes first.
    mixture: Mixture
    left_out: Array  # These are the outputs for the held-out rows, from fits without them.
    tuner: Any  # This estimator tuned the last member, if there was time for it.


@dataclass(frozen=True, eq=False)
class _Trial:
    recipe: Recipe
    function: Expansion  # It has not seen the held-out rows.
    scores: Tensor  # These are its scores there.
    transform: Transform
    seconds: float  # Its fit took so long.


def average(
    workshop: Workshop, holdout: Holdout, everything: Part, deadline: float, announce: Callable[[str], None]
) -> Average:
    """The first member is always made. The others are, as long as all can be fitted before the `deadline`."""
    rng = replace(workshop.settings.context).rng
    trials = list[_Trial]()
    tuner = None
    longest = 0.0
    options = [Transform()] if workshop.classes else Transform.candidates(everything.targets, everything.weights)
    doubts: list[warnings.WarningMessage] = []
    for number, name in enumerate(NAMES, 1):
        started = time.perf_counter()
        stage = f"member {number} of {len(NAMES)}"
        left = _time_left(deadline, trials)
        if trials and left < 1.2 * longest:
            break
        seen = holdout.under(_most_symmetric(options, holdout.train))
        first = None
        if name == "tuned":
            announce(f"{stage}: tuning")
            with warnings.catch_warnings(record=True, action="always") as doubts:
                recipe, tuner = workshop.tuned(seen)
        else:
            show = partial(_show_learning, announce, stage)
            recipe, first = workshop.learned(name, seen.train, rng, started + _LEARNING_SHARE * left, show)
        announce(f"{stage}: fitting {len(holdout.train):,} rows")
        trials.append(_try(workshop, recipe, holdout, options, first))
        options = [trials[0].transform]
        longest = max(longest, time.perf_counter() - started)

    mixture = _weighed(workshop, trials, holdout.test)
    leads = trials[mixture.weights.argmax()].recipe.name == "tuned"
    if leads and workshop.gains_from_more_rows(holdout) and _time_left(deadline, trials) > _SECOND_TUNING * longest:
        announce("the tuned member leads: tuning it on more rows")
        with warnings.catch_warnings(record=True, action="always") as doubts:
            recipe, tuner = workshop.tuned(seen, _GROWTH)
        trials[-1] = _try(workshop, recipe, holdout, options, None)
        mixture = _weighed(workshop, trials, holdout.test)

    order = [int(place) for place in np.argsort(-mixture.weights, kind="stable") if mixture.weights[place]]
    if any(trials[place].recipe.name == "tuned" for place in order):  # Doubts about a dropped member would mislead.
        for doubt in doubts:
            warnings.warn(doubt.message, stacklevel=3)
    members = []
    everything = replace(everything, targets=options[0](everything.targets))
    for number, trial in enumerate((trials[place] for place in order), 1):
        announce(f"fitting member {number} of {len(order)} to all {len(everything):,} rows")
        fitted = workshop.fit(trial.recipe, everything, trial.function, workshop.settings.tol)
        members.append(Member(trial.recipe.name, trial.recipe.ridge, *fitted))
    return Average(members, mixture.of_members(order), mixture([trial.scores for trial in trials]).numpy(), tuner)


def _time_left(deadline: float, trials: list[_Trial]) -> float:
    """Return the seconds that remain once the last fits are set aside, with one for a further member."""
    return deadline - time.perf_counter() - _LAST_FIT * sum(trial.seconds for trial in [*trials, *trials[:1]])


def _weighed(workshop: Workshop, trials: list[_Trial], held_out: Part) -> Mixture:
    links = [trial.recipe.link for trial in trials]
    transform = None if workshop.classes else trials[0].transform
    equal = Mixture(np.full(len(trials), 1 / len(trials)), links, transform)
    return equal.fitted([trial.scores for trial in trials], *_truth(workshop, held_out))


def _try(
    workshop: Workshop, recipe: Recipe, holdout: Holdout, options: list[Transform], first: Expansion | None
) -> _Trial:
    """One fit serves all the transforms, and the held-out error, in the target's own units, chooses among them."""
    started = time.perf_counter()
    truth = _truth(workshop, holdout.test)
    targets = np.hstack([option(holdout.train.targets) for option in options])
    function = workshop.fit(recipe, replace(holdout.train, targets=targets), first)[0]
    scores = torch.from_numpy(workshop.scores(function, holdout.test))
    best = 0
    if len(options) > 1:
        alone = zip((Mixture(np.ones(1), [None], option) for option in options), scores.split(1, 1), strict=True)
        best = int(np.argmin([one.unbiased([own], *truth).loss([own], *truth) for one, own in alone]))
        function = replace(function, coef=function.coef[:, [best]], intercept=np.take(function.intercept, [best]))
        scores = scores[:, [best]]
    return _Trial(recipe, function, scores, options[best], time.perf_counter() - started)


def _most_symmetric(options: list[Transform], part: Part) -> Transform:
    """A kernel is learned for this form of the target, in which a few large values cannot steer it."""
    return min(options, key=lambda option: abs(np.mean(standardised(option(part.targets), part.weights) ** 3)))


def _truth(workshop: Workshop, part: Part) -> tuple[Tensor, Tensor]:
    outputs = probabilities_of(part.targets) if workshop.classes else part.targets
    return torch.from_numpy(outputs), torch.from_numpy(part.weights)


def _show_learning(announce: Callable[[str], None], stage: str, done: float) -> None:
    announce(f"{stage}: learning its kernel, {done:.0%}")
