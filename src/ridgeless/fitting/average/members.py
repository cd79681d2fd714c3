"""The members of an average: how each chooses its kernel, and how it is fitted to some rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ridgeless.engine import mapped
from ridgeless.engine.report import FitReport
from ridgeless.estimators.cv import KernelClassifierCV, KernelRegressorCV
from ridgeless.fitting.average import sites
from ridgeless.fitting.average.evidence import Observations, learn
from ridgeless.fitting.average.knots import even_ramps, steep_ramps
from ridgeless.fitting.average.parts import Holdout, Part
from ridgeless.fitting.average.table_kernel import TableKernel, radial_part
from ridgeless.fitting.average.transform import standardised
from ridgeless.fitting.rows import Array, Examples
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Fitted, Training
from ridgeless.kernels import Laplace, Matern32
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Expansion
from ridgeless.model.posterior import Posterior

# A trial fit need only be good enough to weigh the members.
TRIAL_TOL = 1e-2
# A kernel is learned from so many rows at most, and so many entries of them.
_LEARNING_ROWS = 20_000
_LEARNING_ENTRIES = 20_000_000
# A logistic fit takes its first steps on so many rows, and the tuned machine is tuned on so many.
SAMPLE_ROWS = 2000
SEARCH_ROWS = 500
_NEWTON_STEPS = 4


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a member has chosen: enough to fit any rows."""

    name: str
    kernel: ScaledKernel
    ridge: float
    logistic: bool = False
    link: Array | None = None  # A least-squares fit of classes has one.


@dataclass(frozen=True, eq=False)
class Member:
    """One machine of an average.

    Attributes
    ----------
    name : "smooth", "steep" or "tuned"
    ridge : float
    expansion : Expansion
        Its function of the features, which gives the transformed target, or scores of the classes.
    report : FitReport
    """

    name: str
    ridge: float
    expansion: Expansion
    report: FitReport
    posterior: Posterior

    @property
    def metric(self) -> ScaledKernel:
        """The radial part of its kernel, which measures distances."""
        return replace(self.expansion.kernel, formula=radial_part(self.expansion.kernel.formula))


@dataclass(frozen=True, eq=False)
class Workshop:
    """The distinct rows, and the settings with which members are made from them."""

    x: Array
    settings: Settings  # Its `centres` are None or a number.
    classes: bool
    blocks: list[list[int]]
    flat: bool = False  # One column of scores has no axis of its own.

    def rows(self, part: Part) -> Array:
        return mapped.take(self.x, part.index)

    def scores(self, function: Expansion, part: Part) -> Array:
        return function.predict(self.rows(part), self.settings.context).reshape(len(part), -1)

    def fit(self, recipe: Recipe, part: Part, last: Expansion | None = None, tol: float = TRIAL_TOL) -> Fitted:
        """Fit some rows, going on from the function `last`. A logistic fit takes one Newton step from there."""
        if recipe.logistic:
            logits = np.zeros_like(part.targets) if last is None else self.scores(last, part)
            targets, precisions = sites.linearised(torch.from_numpy(logits), torch.from_numpy(_signs(part.targets)))
            part = Part(part.index, targets.numpy(), part.weights * precisions.numpy()[:, 0])
        kernel = recipe.kernel
        shape = () if self.flat and part.targets.shape[1] == 1 else part.targets.shape[1:]
        examples = Examples(self.rows(part), part.targets, part.weights, part.weights > 0, shape)
        settings = replace(
            self.settings, kernel=kernel.formula, bandwidth=kernel.bandwidth, ridge=recipe.ridge, tol=tol
        )
        return Training.of(examples, settings).with_kernel(kernel).solve(last, np.asarray)

    def refit(self, member: Member, link: Array | None, part: Part) -> Expansion:
        """Fit other rows with the choices that a member made."""
        recipe = Recipe(member.name, member.expansion.kernel, member.ridge, self.classes and link is None)
        last = None
        for _ in range(_NEWTON_STEPS * recipe.logistic):
            last = self.fit(recipe, part[:: -(-len(part) // SAMPLE_ROWS)], last)[0]
        return self.fit(recipe, part, last)[0]

    def learned(
        self, name: str, part: Part, rng: np.random.Generator, deadline: float, show: Callable[[float], None]
    ) -> tuple[Recipe, Expansion | None]:
        """Learn a "smooth" or a "steep" kernel. For classes, also return a first fit of a sample."""
        part = part[: max(min(_LEARNING_ROWS, _LEARNING_ENTRIES // self.x.shape[1]), SEARCH_ROWS)]
        x = self.rows(part).astype(np.float32)
        context = self.settings.context
        if self.classes:  # Where a row's copies disagree, one of their labels is drawn.
            targets = np.where(_signs(part.targets) > rng.uniform(-1, 1, (len(x), 1)), 1.0, -1.0)
        else:
            targets = standardised(part.targets, part.weights)
        apart = np.setdiff1d(np.arange(x.shape[1]), [place for block in self.blocks for place in block])
        smooth = name == "smooth"
        unit = part.weights.mean()
        ramps, reaches = even_ramps(x, targets, apart) if smooth else steep_ramps(x, targets, apart, rng)

        rows, weights, values, shares = (
            torch.tensor(array, dtype=torch.float32, device=context.device)
            for array in (x, reaches, targets, (part.weights[:, None] / unit).clip(min=1e-6))
        )
        radial = Laplace() if smooth else Matern32()
        amplitude = 1.0 if self.classes else 0.3
        kernel = TableKernel.of(rows, radial, ramps, weights, self.blocks, amplitude)
        observed = Observations.of(values, shares, self.classes)
        with context.computing():
            formula, noise = learn(kernel, rows, observed, smooth, rng, deadline, show)
        recipe = Recipe(name, ScaledKernel(formula), noise * unit)
        if not self.classes:
            return recipe, None
        # The kernel was learned for probits, and the fits give logits.
        recipe = replace(recipe, ridge=unit / sites.SLOPE**2)
        logits, precisions = (array.double().cpu().numpy() for array in (observed.values, observed.precisions))
        first = Part(part.index, sites.SLOPE * logits, part.weights * precisions[:, 0] / sites.SLOPE**2)
        return replace(recipe, logistic=True), self.fit(recipe, first[:SAMPLE_ROWS])[0]

    def gains_from_more_rows(self, holdout: Holdout) -> bool:
        """Say whether tuning on a larger sample could help. Centres would blur the finer metric."""
        return len(holdout.train) > 2 * SAMPLE_ROWS and self.settings.centres is None

    def tuned(self, holdout: Holdout, growth: int = 1) -> tuple[Recipe, Any]:
        """Tune a Laplace machine on a sample, by leave-one-out or on the caller's split. Return the tuner too."""
        sample = holdout.train[: growth * SAMPLE_ROWS]
        judges = holdout.test[: SAMPLE_ROWS * holdout.given]
        cv: Any = [np.split(np.arange(len(sample) + len(judges)), [len(sample)])] if holdout.given else None
        both = Part(*map(np.concatenate, zip(vars(sample).values(), vars(judges).values(), strict=True)))
        context = self.settings.context
        tuner = (KernelClassifierCV if self.classes else KernelRegressorCV)(
            cv=cv, learn_features=True, search_rows=growth * SEARCH_ROWS, tol=TRIAL_TOL, random_state=context.seed
        ).set_params(device=str(context.device), memory=context.budget or "auto")
        if not self.classes:
            tuner.fit(self.rows(both), both.targets, both.weights)
            return Recipe("tuned", tuner.expansion_.kernel, tuner.ridge_), tuner
        # Each row comes once for each class, weighted by its share. A class with no row here keeps a trace.
        shares = probabilities_of(both.targets)
        shares[0] = np.where(shares.any(0), shares[0], 1e-9)
        rows, labels = shares.nonzero()
        cv = cv and [tuple(np.flatnonzero(np.isin(rows, places)) for places in cv[0])]
        tuner.set_params(cv=cv).fit(self.rows(both[rows]), labels, both.weights[rows] * shares[rows, labels])
        return Recipe("tuned", tuner.expansion_.kernel, tuner.ridge_, link=tuner.link_), tuner


def probabilities_of(targets: Array) -> Array:
    """Turn a classifier's targets, one ±1 column or a 0/1 column for each class, into a column for each class."""
    return targets.copy() if targets.shape[1] > 1 else (1 + targets * [-1, 1]) / 2


def _signs(targets: Array) -> Array:
    return 2 * targets - 1 if targets.shape[1] > 1 else targets
