"""One kernel machine."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from ridgeless.engine.context import Context
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.function import Equations, Function, Reduction
from ridgeless.model.posterior import Posterior
from ridgeless.model.resources import Resources


@dataclass(frozen=True, eq=False)
class Machine(Function):
    """An expansion, with the Gaussian process whose mean it is."""

    expansion: Expansion
    posterior: Posterior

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
        return self.posterior.predictive_std(self.expansion, x, resources.context())

    def covariances(self, x: Array, resources: Resources) -> Array:
        """Return the posterior covariance of each column at x, with shape (len(x), len(x), n_columns)."""
        return self.posterior.predictive_cov(self.expansion, x, resources.context())

    def to_module(self) -> nn.Sequential:
        return self.expansion.to_module()

    def context(self, resources: Resources) -> Context:
        return self.posterior.remaining(self.expansion, resources.context())

    def free_memory(self) -> None:
        self.posterior.free_memory()
