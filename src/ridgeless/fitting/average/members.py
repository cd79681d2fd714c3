"""The members of an average: how each chooses its kernel, and how it is fitted to some rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from ridgeless.engine import mapped
from ridgeless.engine.solvers.terms import sloped_columns
from ridgeless.fitting.average import sites
from ridgeless.fitting.average.evidence import Observations, learn
from ridgeless.fitting.average.knots import even_ramps, steep_ramps
from ridgeless.fitting.average.memory import learning_row_bytes
from ridgeless.fitting.average.parts import Part, Parts
from ridgeless.fitting.average.table_kernel import TableKernel
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Array, Examples
from ridgeless.fitting.settings import Search, Settings
from ridgeless.fitting.training import Solution, Training
from ridgeless.fitting.tuning import fit_tuned
from ridgeless.fitting.validation import scored
from ridgeless.kernels import Laplace, Matern32
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Expansion
from ridgeless.model.link import Link
from ridgeless.model.model import Tuning
from ridgeless.model.target import Classes, Target
from ridgeless.model.transform import standardised

# A trial fit need only be good enough to weigh the members.
TRIAL_TOL = 1e-2
_MOST_LEARNING_ROWS = 20_000
_MOST_LEARNING_ENTRIES = 20_000_000
# A logistic fit takes its first steps on a sample, and the tuned member is tuned on one.
SAMPLE_ROWS = 2000
SEARCH_ROWS = 500
# The other members learn a scale for each column, so up to this width the tuned one learns directions.
_MOST_COLUMNS_TO_ROTATE = 512
_NEWTON_STEPS = 4


@dataclass(frozen=True, eq=False)
class MemberSettings:
    """What a member has chosen: enough to fit any rows."""

    name: str
    kernel: ScaledKernel
    ridge: float
    link: Link | None = None  # A member for classes has one.
    tuning: Tuning | None = None
    error_size: float = 0.0  # Until a member for a quantile has one, it is fitted by least squares.

    @property
    def is_logistic(self) -> bool:
        return self.link is not None and self.link.slopes is None


@dataclass(frozen=True, eq=False)
class MemberFitter:
    """The distinct rows, and the settings with which members are made from them."""

    x: Array
    settings: Settings  # Its `centres` are None or a number.
    target: Target
    blocks: list[list[int]]

    def rows(self, part: Part) -> Array:
        return mapped.take(self.x, part.index)

    def scores(self, function: Expansion, part: Part) -> Array:
        return function.predict(self.rows(part), self.settings.context)

    def fit(
        self, member: MemberSettings, part: Part, start: Expansion | None = None, tol: float = TRIAL_TOL
    ) -> Solution:
        """Fit some rows, going on from the function `start`. Any loss but squares takes one Newton step from there."""
        part = self._linearised(member, part, start)
        kernel = member.kernel
        examples = Examples.of_columns(self.rows(part), part.targets, part.weights)
        settings = replace(
            self.settings, kernel=kernel.formula, bandwidth=kernel.bandwidth, ridge=member.ridge, tol=tol
        )
        return Training.of(examples, settings).with_kernel(kernel).solve(start)

    def trial(self, member: MemberSettings, part: Part, start: Expansion | None = None) -> Expansion:
        machine, _ = self.fit(member, part, start)
        return machine.expansion

    def refit(self, member: MemberSettings, part: Part) -> Expansion:
        """Fit other rows with the choices that a member made, and with no function to go on from."""
        takes_steps = member.is_logistic or not self.target.loss.is_squared
        return self.trial(member, part, self.on_sample(member, part) if takes_steps else None)

    def on_sample(self, member: MemberSettings, part: Part, start: Expansion | None = None) -> Expansion:
        """Take the first Newton steps, for which a sample of the rows will do."""
        sample = part.sample(SAMPLE_ROWS)
        function = self.trial(member, sample, start)
        for _ in range(_NEWTON_STEPS - 1):
            function = self.trial(member, sample, function)
        return function

    def learned(
        self, name: str, part: Part, rng: np.random.Generator, deadline: float, show: Callable[[float], None]
    ) -> tuple[MemberSettings, Expansion | None]:
        """Learn a "smooth" or a "steep" kernel. For classes, also return a first fit of a sample."""
        width = self.x.shape[1]
        room = self.settings.context.memory // (2 * learning_row_bytes(width))
        n_rows = max(min(_MOST_LEARNING_ROWS, _MOST_LEARNING_ENTRIES // width, room), SEARCH_ROWS)
        part = part[:n_rows]
        x = self.rows(part).astype(np.float32)
        context = self.settings.context
        classifies = self.target.classifies
        if classifies:  # Where a row's copies disagree, one of their labels is drawn.
            targets = np.where(_signs(part.targets) > rng.uniform(-1, 1, (len(x), 1)), 1.0, -1.0)
        else:
            targets = standardised(self._without_trend(x, part), part.weights)
        apart = np.setdiff1d(np.arange(x.shape[1]), [place for block in self.blocks for place in block])
        smooth = name == "smooth"
        unit = part.weights.mean()
        ramps, reaches = even_ramps(x, targets, apart) if smooth else steep_ramps(x, targets, apart, rng)

        def tensor(array: Array) -> torch.Tensor:
            return torch.tensor(array, dtype=torch.float32, device=context.device)

        rows = tensor(x)
        radial = Laplace() if smooth else Matern32()
        amplitude = 1.0 if classifies else 0.3
        kernel = TableKernel.of(rows, radial, ramps, tensor(reaches), self.blocks, amplitude)
        shares = (part.weights[:, None] / unit).clip(min=1e-6)
        observed = Observations.of(tensor(targets), tensor(shares), classifies, self.target.loss.aims_at_quantile)
        with context.computing():
            formula, noise = learn(kernel, rows, observed, smooth, rng, deadline, show)
        if not classifies:
            return MemberSettings(name, ScaledKernel(formula), noise * unit), None

        # The kernel was learned for probits, and the fits give logits.
        member = MemberSettings(name, ScaledKernel(formula), unit / sites.SLOPE**2)
        probits = observed.values.double().cpu().numpy()
        precisions = observed.precisions.double().cpu().numpy()
        first = Part(part.index, sites.SLOPE * probits, part.weights * precisions[:, 0] / sites.SLOPE**2)
        return replace(member, link=Link(None)), self.trial(member, first[:SAMPLE_ROWS])

    def gains_from_more_rows(self, parts: Parts) -> bool:
        """Say whether tuning on a larger sample could help. Centres would blur the finer metric."""
        return len(parts.train) > 2 * SAMPLE_ROWS and self.settings.centres is None

    def tuned(self, parts: Parts, rows_factor: int = 1) -> MemberSettings:
        """Tune a Laplace machine on a sample, by leave-one-out or on the caller's split."""
        sample = parts.train[: rows_factor * SAMPLE_ROWS]
        both = sample.followed_by(parts.test[:SAMPLE_ROWS]) if parts.given else sample
        examples, places = self._examples(both)
        holdout = Holdout()
        if parts.given:
            tested = places >= len(sample)
            holdout = Holdout("splitter", [(np.flatnonzero(~tested), np.flatnonzero(tested))])
        settings = replace(self.settings.plain(), tol=TRIAL_TOL, linear=self.settings.linear)
        metric = "full" if self.x.shape[1] <= _MOST_COLUMNS_TO_ROTATE else "diagonal"
        search = Search(learn_features=metric, rows=rows_factor * SEARCH_ROWS)
        model = fit_tuned(Training.of(examples, settings), search, holdout, scored)
        chosen = model.function.equations
        return MemberSettings("tuned", chosen.kernel, float(chosen.ridges[0]), model.target.link, model.tuning)

    def _linearised(self, member: MemberSettings, part: Part, start: Expansion | None) -> Part:
        """Return the targets and the weights whose ridge fit is a Newton step from `start`."""
        loss = self.target.loss
        values = torch.from_numpy(part.targets)

        def scores_or(first: torch.Tensor) -> torch.Tensor:
            return first if start is None else torch.from_numpy(self.scores(start, part))

        if member.is_logistic:
            signs = torch.from_numpy(_signs(part.targets))
            targets, precisions = sites.linearised(scores_or(torch.zeros_like(values)), signs)
        elif loss.name == "poisson":
            counts = values.exp()
            logs = scores_or((counts + counts.mean() / 4).log())
            first_rows = torch.tensor(self.rows(part[:SEARCH_ROWS]), dtype=torch.float64, device="cpu")
            level = member.kernel.diagonal(member.kernel.to_coordinates(first_rows)).mean().item()
            weights = torch.tensor(part.weights, device="cpu")
            targets, precisions = sites.linearised_rates(logs, counts, weights, member.ridge / level)
        elif member.error_size and start is not None:
            targets, precisions = sites.linearised_quantile(scores_or(values), values, loss.quantile, member.error_size)
        else:
            return part
        return Part(part.index, targets.numpy(), part.weights * precisions.numpy()[:, 0])

    def _without_trend(self, x: Array, part: Part) -> Array:
        """The fit's own slopes will carry the trend, so the kernel is learned for the rest."""
        columns = list(sloped_columns(self.settings.linear, x.shape[1]))
        if not columns:
            return part.targets
        terms = np.column_stack([np.ones(len(x)), x[:, columns]])
        roots = np.sqrt(part.weights)[:, None]
        return part.targets - terms @ np.linalg.lstsq(roots * terms, roots * part.targets)[0]

    def _examples(self, part: Part) -> tuple[Examples, Array]:
        """Return the part as examples, and each one's place in it."""
        if not self.target.classifies:
            return Examples.of_columns(self.rows(part), part.targets, part.weights), np.arange(len(part))
        # Each row comes once for each class, weighted by its share. A class with no row here keeps a trace.
        shares = self.target.truth(part.targets)
        shares[0] = np.where(shares.any(0), shares[0], 1e-9)
        places, labels = shares.nonzero()
        target = Classes(np.arange(shares.shape[1]))
        weights = part.weights[places] * shares[places, labels]
        examples = Examples.of_columns(self.rows(part[places]), target.encode(labels), weights)
        return replace(examples, target=target), places


def _signs(targets: Array) -> Array:
    return 2 * targets - 1 if targets.shape[1] > 1 else targets
