"""One kernel machine."""

from dataclasses import dataclass, field

import numpy as np
from torch import nn

from ridgeless.engine.context import Context
from ridgeless.kernels.combination import terms_of
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.model.dense import DensePosterior, Deviation, dense_bytes
from ridgeless.model.expansion import Array, Expansion, require_finite
from ridgeless.model.function import Equations, Process, Reduction
from ridgeless.model.kept import Kept
from ridgeless.model.posterior import Posterior
from ridgeless.model.resources import Resources
from ridgeless.model.vecchia.function import Vecchia

# Up to these numbers of new rows and of training rows, a dense posterior answers before a plan is made.
_FEW_NEW_ROWS = 4
_FEW_ROWS = 1000
_FEW_RIDGES = 8


@dataclass(frozen=True, eq=False)
class Machine(Process):
    """An expansion, with the Gaussian process whose mean it is."""

    expansion: Expansion
    posterior: Posterior
    vecchia: Vecchia | None = None  # If there is one, the deviations and the draws come from it.
    _kept: Kept = field(default_factory=Kept, init=False, repr=False)

    @property
    def rows(self) -> Array:
        return self.expansion.centres

    @property
    def equations(self) -> Equations:
        posterior = self.posterior
        weights = 1 / posterior.inverse_weights
        return Equations(self.expansion.kernel, posterior.ridges, weights, posterior.fit_intercept, posterior.linear)

    @property
    def main_expansion(self) -> Expansion:
        return self.expansion

    @property
    def multiples(self) -> Array:
        return self.posterior.amplitudes**2

    @property
    def has_distances(self) -> bool:
        return not isinstance(self.expansion.kernel.formula, Precomputed)

    def require_distances(self) -> None:
        if not self.has_distances:
            Precomputed().refuse("give novelty, explanations or suspects")

    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array:
        if self.expansion.is_quick_for(x):  # Measuring the free memory would take longer than the prediction.
            return then(self.expansion.predict_few(x))
        return self.expansion.predict(x, self.context(resources), then)

    def std(self, x: Array, resources: Resources) -> Array:
        if self.vecchia:
            return self.vecchia.std(x, resources)
        return self.posterior.predictive_std(self.expansion, x, resources.context())

    def scores_and_std(self, x: Array, resources: Resources) -> tuple[Array, Array]:
        if not self._suits_dense(x, resources):
            return super().scores_and_std(x, resources)
        scores, std = self.dense.scores_and_std(self.expansion, x)
        return require_finite(scores), std

    def terms(self, x: Array, resources: Resources) -> Array:
        parts = map(self.expansion.with_formula, terms_of(self.expansion.kernel.formula))
        return np.stack([part.predict(x, self.context(resources)) for part in parts], axis=1)

    def covariances(self, x: Array, resources: Resources) -> Array:
        if self.vecchia:
            return self.vecchia.covariances(x, resources)
        return self.posterior.predictive_cov(self.expansion, x, resources.context())

    def errors(self, x: Array, resources: Resources, count: int, rng: np.random.RandomState) -> Array:
        if self.vecchia:
            return self.vecchia.errors(x, resources, count, rng)
        values, vectors = np.linalg.eigh(self.covariances(x, resources).transpose(2, 0, 1))
        roots = vectors * np.sqrt(values.clip(min=0))[:, None]
        normals = rng.standard_normal((x.shape[0], len(roots), count))
        return (roots @ normals.transpose(1, 0, 2)).transpose(1, 0, 2)

    def to_module(self) -> nn.Sequential:
        return self.expansion.to_module()

    def std_module(self) -> nn.Module:
        return self.vecchia.std_module() if self.vecchia else Deviation(self.dense)

    @property
    def dense(self) -> DensePosterior:
        if not self._kept:
            self.keep(DensePosterior.of(self.expansion, self.posterior))
        return self._kept["dense"]

    def keep(self, dense: DensePosterior) -> None:
        self._kept["dense"] = dense

    def context(self, resources: Resources) -> Context:
        return self.posterior.remaining(self.expansion, resources.context())

    def free_memory(self) -> None:
        self._kept.clear()
        self.posterior.free_memory()
        if self.vecchia:
            self.vecchia.free_memory()

    def _suits_dense(self, x: Array, resources: Resources) -> bool:
        rows = self.rows
        if self.vecchia or not (isinstance(x, np.ndarray) and isinstance(rows, np.ndarray) and self.has_distances):
            return False
        budget = resources.budget
        if budget is not None and dense_bytes(len(rows), self.posterior.ridges) > budget:
            self._kept.clear()
            return False
        if len(rows) > _FEW_ROWS:  # A factor that is at hand saves making another.
            return bool(self._kept)
        return len(x) <= _FEW_NEW_ROWS and (bool(self._kept) or len(set(self.posterior.ridges.tolist())) <= _FEW_RIDGES)
