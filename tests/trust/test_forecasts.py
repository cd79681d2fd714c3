"""With a time column, the held-out future decides on a trend, and the score and the width say how far they look."""

import kinds
import numpy as np
import pandas as pd
import pytest

from ridgeless import TableRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")


@pytest.mark.parametrize("options", [(), ("--no-learn-features",)])
def test_a_trend_is_carried_on(options, fit_file):
    data = kinds.trend(np.random.default_rng(0), 1095)
    said = fit_file(data.train, "--time", "date", *options)
    assert "it is carried on" in said
    assert "forecasts up to 274 days ahead" in said
    model = load("model")
    assert np.sqrt(np.mean((model.predict(data.fresh) - data.fresh.y) ** 2)) < 11.5
    assert model.model_.validation.score.error < 11.5
    lower, upper = model.predict_interval(data.fresh).T
    assert 0.83 < np.mean((lower <= data.fresh.y) & (data.fresh.y <= upper)) < 0.97


def test_a_rise_that_has_levelled_off_is_not_carried_on():
    day = np.arange(300)
    y = np.random.default_rng(0).normal(day.clip(max=120), 2)
    model = TableRegressor(time="day", kernel="laplace").fit(pd.DataFrame({"day": day}), y)
    assert not hasattr(model, "coef_")
    assert model.predict(pd.DataFrame({"day": [360]})) == pytest.approx(120, abs=8)


def test_the_error_and_the_width_grow_with_the_time_ahead(real_data):
    table = pd.read_parquet(real_data / "large/mauna_loa_co2.parquet")
    table["month"] = (12 * table.year).astype(int) % 12
    y = table.pop("target")
    model = TableRegressor(time="year", kernel="laplace").fit(table[:-120], y[:-120])
    (near, near_error), *_, (far, far_error) = model.model_.validation.ahead.items()
    assert (float(near), float(far)) == pytest.approx((1.5, 14.6), abs=0.1)
    assert far_error > 2 * near_error
    assert np.sqrt(np.mean((model.predict(table[-120:]) - y[-120:]) ** 2)) < 1.25 * far_error
    lower, upper = model.predict_interval(table[-120:]).T
    assert (upper - lower)[-12:].mean() > 3 * (upper - lower)[:12].mean()
