"""A quick, seeded part of `benchmarks/trust.py claims`: every kind of data, and every family of models."""

import claims
import numpy as np
import pytest
from kinds import KINDS

SEEDS = range(3)
ROWS = 300
CASES = [(kind, claims.FAMILIES[place % len(claims.FAMILIES)]) for place, kind in enumerate(KINDS)]


@pytest.mark.parametrize(("kind", "family"), CASES)
def test_the_claimed_error_is_the_real_one(kind, family):
    (found,) = claims.compare([kind], [family], SEEDS, ROWS).itertuples()
    assert 0.75 <= found.ratio <= 1.25
    assert np.isnan(found.coverage) or 0.85 <= found.coverage <= 0.95
