"""A quick, seeded part of `benchmarks/trust.py claims`: every kind of data, and every family of models."""

import claims
import numpy as np
import pytest
from kinds import KINDS

from ridgeless.fitting.settings import Search

SEEDS = range(3)
ROWS = 300
CASES = [(kind, claims.FAMILIES[place % len(claims.FAMILIES)]) for place, kind in enumerate(KINDS)]


@pytest.fixture(autouse=True)
def shorter_searches(monkeypatch):
    """A claim must be true whatever a search has chosen."""
    monkeypatch.setattr("ridgeless.fitting.gp.search._CHEAP_RESTARTS", ())
    monkeypatch.setattr("ridgeless.fitting.learning.optimisers._MOST_ITERATIONS", 4)
    monkeypatch.setattr("ridgeless.fitting.local.search._TRIALS_EACH_FORMULA", 3)
    monkeypatch.setattr("ridgeless.fitting.selection.features._MAX_LIKELIHOOD_ROUNDS", 4)
    monkeypatch.setattr("ridgeless.fitting.trend._SEARCH", Search(learn_features="diagonal", rows=150))


@pytest.mark.parametrize(("kind", "family"), CASES)
def test_the_claimed_error_is_the_real_one(kind, family):
    (found,) = claims.compare([kind], [family], SEEDS, ROWS).itertuples()
    assert 0.75 <= found.ratio <= 1.25
    assert np.isnan(found.coverage) or 0.85 <= found.coverage <= 0.95
