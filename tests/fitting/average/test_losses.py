"""Medians, quantiles and rates, against the truth that made the data and against scikit-learn's measures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats
from sklearn import metrics
from sklearn.linear_model import PoissonRegressor

import ridgeless
from ridgeless import InputError, TableRegressor
from ridgeless.fitting.average import sites
from ridgeless.model.loss import Loss


def rows(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.uniform(-1, 1, (n, 2)), columns=["level", "spread"]), rng


@pytest.mark.parametrize(
    ("loss", "measure"),
    [
        (Loss("absolute"), metrics.mean_absolute_error),
        (Loss("quantile", 0.8), lambda y, found: metrics.mean_pinball_loss(y, found, alpha=0.8)),
        (Loss("poisson"), metrics.mean_poisson_deviance),
    ],
)
def test_the_losses_are_scikit_learns(loss, measure):
    rng = np.random.default_rng(0)
    y, found = rng.poisson(1.0, (50, 1)).astype(float), rng.uniform(0.1, 3, (50, 1))
    assert loss.of_rows(y, found).mean() == pytest.approx(measure(y, found))
    best = min(measure(y, np.full_like(y, value)) for value in [1e-9, y.mean(), *np.unique(y)[1:]])
    assert loss.of_baseline(y, np.ones(50)).mean() == pytest.approx(best, rel=1e-6)


def newton(x, step):
    terms = np.column_stack([np.ones(len(x)), x])
    scores = np.zeros((len(x), 1))
    for _ in range(60):
        targets, weights = (part.numpy() for part in step(torch.from_numpy(scores)))
        scores = terms @ np.linalg.solve(terms.T @ (terms * weights), terms.T @ (targets * weights))
    return terms, scores[:, 0]


def test_weighted_fits_of_the_sites_reach_the_poisson_and_the_quantile_fit():
    x, rng = rows(200, 0)
    counts = rng.poisson(np.exp(2 * x.level)).astype(float)
    y = torch.from_numpy(counts[:, None])
    _, logs = newton(x, lambda scores: sites.linearised_rates(scores, y, torch.ones(200, dtype=y.dtype), 0))
    np.testing.assert_allclose(np.exp(logs), PoissonRegressor(alpha=0, tol=1e-9).fit(x, counts).predict(x), rtol=1e-4)

    def rounded_pinball(slopes):
        errors = counts - terms @ slopes
        return (0.8 * errors + 0.25 * np.logaddexp(0, -errors / 0.25)).sum()

    terms, quantiles = newton(x, lambda scores: sites.linearised_quantile(scores, y, 0.8, 1.0))
    np.testing.assert_allclose(quantiles, terms @ optimize.minimize(rounded_pinball, np.zeros(3)).x, atol=1e-3)


def test_a_quantile_follows_the_spread_from_the_command_line_to_the_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, n, seed in [("train", 600, 0), ("test", 1500, 1)]:
        x, rng = rows(n, seed)
        x.assign(y=2 * x.level + (1.1 + x.spread) * rng.standard_normal(n)).to_csv(f"{name}.csv", index=False)
    status, out, err = cli("fit", "train.csv", "--loss", "quantile", "--quantile", "0.9", "-o", "q.safetensors")
    assert status == 0, err
    assert all(words in out for words in ("predicts the 0.9 quantile", "pinball loss", "D²"))

    model = ridgeless.load("q.safetensors")
    test = pd.read_csv("test.csv")
    found = model.predict(test)
    assert (model.loss, model.quantile) == ("quantile", 0.9)
    for half in (test.spread < 0, test.spread > 0):
        assert (test.y <= found)[half].mean() == pytest.approx(0.9, abs=0.05)
    pinball = metrics.mean_pinball_loss(test.y, found, alpha=0.9)
    ideal = 2 * test.level + (1.1 + test.spread) * stats.norm.ppf(0.9)
    assert pinball < 1.08 * metrics.mean_pinball_loss(test.y, ideal, alpha=0.9)
    assert model.score(test, test.y) == pytest.approx(metrics.d2_pinball_score(test.y, found, alpha=0.9), abs=1e-4)
    assert model.left_out_score_ == pytest.approx(model.score(test, test.y), abs=0.15)
    assert model.column_importances_["spread"] > 0.03  # It tells nothing of the mean.

    result = json.loads(cli("evaluate", "q.safetensors", "test.csv", "--json")[1])
    assert result["test_loss"] == pytest.approx(pinball)
    assert result["test_rmse"] == pytest.approx(metrics.root_mean_squared_error(test.y, found))
    assert "for always the 0.9 quantile" in cli("evaluate", "q.safetensors", "test.csv")[1]
    test[:200].to_csv("few.csv", index=False)
    assert cli("report", "q.safetensors", "few.csv", "-o", "q.html")[0] == 0
    assert all(
        words in Path("q.html").read_text("utf-8") for words in ("Pinball loss", "At or below", "clearly better")
    )


def test_a_median_resists_wild_targets():
    x, rng = rows(400, 0)
    y = np.sin(3 * x.level) + 0.1 * rng.standard_normal(400) + 20 * rng.exponential(size=400) * (rng.random(400) < 0.1)
    new, _ = rows(300, 1)
    found = TableRegressor(loss="absolute").fit(x, y).predict(new)
    assert np.abs(found - np.sin(3 * new.level)).mean() < 0.1


def test_a_quantile_of_replicates_is_not_that_of_their_means():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"shop": rng.choice(["a", "b", "c"], 1500)})
    y = x.shop.map({"a": 1, "b": 3, "c": 10}) * rng.exponential(size=1500)
    found = TableRegressor(loss="quantile", quantile=0.9).fit(x, y).predict(pd.DataFrame({"shop": ["a", "b", "c"]}))
    np.testing.assert_allclose(found, y.groupby(x.shop).quantile(0.9), rtol=0.15)


def test_rates_of_rare_events_are_positive_and_add_up():
    x, rng = rows(800, 0)
    exposure = rng.uniform(0.5, 2, 800)
    counts = rng.poisson(exposure * np.exp(2 * x.level - 2))
    model = TableRegressor(loss="poisson").fit(x, counts / exposure, sample_weight=exposure)
    new, _ = rows(500, 1)
    assert np.abs(np.log(model.predict(new)) - (2 * new.level - 2)).mean() < 0.3
    assert model.predict(x) @ exposure == pytest.approx(counts.sum(), rel=0.03)


@pytest.mark.parametrize("loss", ["absolute", "poisson"])
@pytest.mark.usefixtures("brief_searches")
def test_a_small_table_and_a_constant_target_take_a_loss(loss):
    x, _ = rows(12, 0)
    np.testing.assert_allclose(TableRegressor(loss=loss).fit(x, np.full(12, 3.0)).predict(x), 3, rtol=1e-3)


@pytest.mark.parametrize(
    ("parameters", "y", "words"),
    [
        ({"loss": "huber"}, np.arange(20), "must be one of"),
        ({"loss": "quantile", "quantile": 90}, np.arange(20), "between 0 and 1"),
        ({"quantile": 0.9}, np.arange(20), "is for the quantile loss"),
        ({"loss": "absolute", "kernel": "gaussian"}, np.arange(20), "`kernel` asks for one"),
        ({"loss": "absolute"}, np.ones((20, 2)), "takes one target"),
        ({"loss": "absolute"}, np.arange(5), "needs 10 rows"),
        ({"loss": "poisson"}, np.arange(20) - 1, "a target is -1"),
        ({"loss": "poisson"}, np.zeros(20), "Every target is 0"),
    ],
)
def test_what_a_loss_cannot_take_is_refused(parameters, y, words):
    with pytest.raises(InputError, match=words):
        TableRegressor(**parameters).fit(rows(len(y), 0)[0], y)
