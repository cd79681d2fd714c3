"""Replicates are left out singly, and copies and relatives together."""

from pathlib import Path

import kinds
import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import StandardScaler

from ridgeless import (
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    LocalClassifier,
    LocalRegressor,
    TableClassifier,
    TableFeatures,
    TableRegressor,
    load,
)
from ridgeless.files import table as table_files
from ridgeless.fitting.holdout import Holdout

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")


def rmse(model, table):
    return np.sqrt(np.mean((model.predict(table) - table.y) ** 2))


def coverage(model, table):
    lower, upper = model.predict_interval(table).T
    return np.mean((lower <= table.y) & (table.y <= upper))


def n_units(x, y):
    return Holdout.found(KernelRegressor()._training(x, y, None)).units.max() + 1


@pytest.mark.parametrize(("n_levels", "noise"), [(3, 0.1), (30, 0.1), (30, 0.0), (80, 0.1)])
def test_one_column_of_categories_gives_the_groups_means(n_levels, noise):
    rng = np.random.default_rng(n_levels)
    means = rng.normal(size=n_levels)
    level = np.arange(320) % n_levels
    table = pd.DataFrame({"level": [f"level {one}" for one in level]})
    y = rng.normal(means[level], noise)
    model = TableRegressor().fit(table, y)
    np.testing.assert_allclose(model.predict(table[:n_levels]), pd.Series(y).groupby(level).mean(), atol=0.15)
    assert model.model_.validation.score.error == pytest.approx(noise, abs=0.05)


@pytest.mark.parametrize("kind", [KernelRegressorCV, LocalRegressor])
@pytest.mark.parametrize("code", ["one-hot", "standardised", "numbers"])
def test_a_design_with_replicates_gives_the_cells_means_on_arrays(kind, code):
    rng = np.random.default_rng(0)
    cell = np.arange(240) % 6
    x = np.c_[cell % 2, cell // 2] if code == "numbers" else np.c_[np.eye(2)[cell % 2], np.eye(3)[cell // 2]]
    x = StandardScaler().fit_transform(x) if code == "standardised" else x
    y = rng.normal(np.array([0, 3, 2, -1, 1, 1])[cell], 0.1)
    model = kind().fit(x, y)
    np.testing.assert_allclose(model.predict(x[:6]), pd.Series(y).groupby(cell).mean(), atol=0.03)
    assert model.left_out_score_ > 0.98
    np.testing.assert_allclose(np.diff(model.predict_interval(x[:6])), 2 * 1.645 * 0.1, rtol=0.3)


def test_a_replicates_left_out_prediction_is_that_of_a_fit_without_it_alone():
    x = np.arange(24.0)[:, None] % 4
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(size=24)
    model = KernelRegressorCV(bandwidths=2, ridges=0.5).fit(x, y)
    matrix = np.block([[np.exp(-cdist(x, x) / 2) + 0.5 * np.eye(24), np.ones((24, 1))], [np.ones(24), 0]])
    for row in range(24):
        others = np.delete(np.arange(25), row)
        coef = np.linalg.solve(matrix[np.ix_(others, others)], np.r_[y, 0][others])
        assert model.left_out_predictions_[row] == pytest.approx(matrix[row, others] @ coef)


def test_doses_between_those_of_a_design_follow_the_curve():
    dose = np.arange(240.0) % 6
    for seed in range(4):
        y = np.random.default_rng(seed).normal(dose / (dose + 2), 0.05)
        between = np.arange(1.5, 5)
        model = KernelRegressorCV().fit(dose[:, None], y)
        np.testing.assert_allclose(model.predict(between[:, None]), between / (between + 2), atol=0.04)


@pytest.mark.parametrize("kind", [TableClassifier, KernelClassifierCV, LocalClassifier])
def test_two_arms_get_their_rates(kind):
    arm = np.arange(200) // 100
    cured = np.where(arm, np.arange(200) % 20 > 0, np.arange(200) % 20 == 0)
    x = pd.DataFrame({"arm": np.array(["placebo", "drug"])[arm]}) if kind is TableClassifier else arm[:, None]
    np.testing.assert_allclose(kind().fit(x, cured).predict_proba(x[::100])[:, 1], [0.05, 0.95], atol=0.02)


def test_a_table_of_counts_is_its_rows():
    model = KernelClassifierCV().fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[95, 5, 5, 95])
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.05, 0.95], atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_copies_and_replicates_are_told_apart(seed):
    rng = np.random.default_rng(seed)
    for width, digits in [(1, 15), (2, 2), (3, 1), (200, 15)]:
        x = rng.normal(size=(200, width)).round(digits)
        for y in (rng.normal(size=200), rng.integers(2, size=200)):
            assert n_units(np.tile(x, (2, 1)), np.tile(y, 2)) <= 215
    level = rng.integers(150, size=300)
    y = rng.normal(size=300)
    for x in (level[:, None], np.eye(150)[level], sparse.csr_array(np.eye(150)[level])):
        assert n_units(x, y) == n_units(x, y > 0) == n_units(x, np.sin(level)) == 300
    assert n_units(np.tile(level, 2)[:, None], np.tile(y, 2)) < 360


def test_independent_rows_have_no_relatives():
    for seed in range(10):
        x, y, _ = reference.problem(300, 1 + seed, seed=seed)
        assert not Holdout.found(KernelRegressor()._training(x.round(seed % 3), y, None)).relatives


@pytest.mark.parametrize("route", ["python", "command", "batches"])
def test_copies_give_each_other_no_mean_target(route, fit_file, monkeypatch):
    data = kinds.copies(np.random.default_rng(1), 400)
    if route == "python":
        model = TableRegressor(target="y", ignore=["id"]).fit(data.train, data.train.y)
    else:
        if route == "batches":
            monkeypatch.setattr(table_files.TableFile, "is_large", True)
        assert "rows with no copy here" in fit_file(data.train, "--kernel", "laplace")
        model = load("model")
    assert model.n_merged_ == 200
    assert model.model_.validation.score.error == pytest.approx(rmse(model, data.fresh), rel=0.25)
    assert coverage(model, data.fresh) > 0.8


def test_the_features_alone_keep_copies_together():
    table = kinds.copies(np.random.default_rng(0), 400).train
    features = TableFeatures().fit_transform(table.drop(columns="y"), table.y)
    np.testing.assert_array_equal(features[:200], features[200:])


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_houses_that_are_listed_three_times_are_held_out_together(real_data, fit_file):
    houses = pd.read_parquet(real_data / "suite/house_sales.parquet").rename(columns={"target": "y"})
    houses = houses.sample(2400, random_state=0).filter(regex="^(?!date)")
    rng = np.random.default_rng(0)
    listed = pd.concat([houses[:400]] * 3)
    listed = listed.assign(month=rng.integers(1, 13, 1200), y=(listed.y * rng.uniform(0.98, 1.02, 1200)).round())
    said = fit_file(listed)
    assert "near copies of others, with the same" in said
    assert "'lat'" in said
    assert "'month'" not in said
    model = load("model")
    fresh = houses[400:].assign(month=rng.integers(1, 13, 2000))
    assert model.model_.validation.score.error > 0.6 * rmse(model, fresh)
    assert 0.83 < coverage(model, fresh) < 0.97


def test_visits_of_one_patient_are_found_with_no_group():
    data = kinds.groups(np.random.default_rng(0), 600)
    with pytest.warns(UserWarning, match="450 row.s. are near copies of others, with the same"):
        model = TableRegressor(target="y", ignore=["patient"], kernel="laplace").fit(data.train, data.train.y)
    assert model.model_.validation.score.error == pytest.approx(rmse(model, data.fresh), rel=0.25)


@pytest.mark.parametrize("options", [{}, {"kernel": "laplace"}])
def test_a_useless_column_of_many_categories_has_no_importance(options):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": rng.normal(size=600), "shop": [f"shop {one}" for one in rng.integers(40, size=600)]})
    model = TableRegressor(**options).fit(table, table.a + rng.normal(size=600))
    assert model.column_importances_ == {"a": 1, "shop": 0}


@pytest.mark.parametrize("classifies", [False, True])
def test_a_column_that_gives_the_target_away_is_named(classifies, fit_file, cli):
    table = kinds.slips(np.random.default_rng(0), 100).fresh[:100].round(2)
    table["tax"] = (0.0178 * table.y).round()
    table["y"] = table.y > 200_000 if classifies else table.y
    assert "Column 'tax' all but gives the target" in fit_file(table)
    cli("report", "model", "-o", "report.html")
    assert "tax</bdi> all but gives the target" in Path("report.html").read_text(encoding="utf-8")
    assert "all but gives" not in fit_file(table, "--keep", "tax")
    assert "all but gives" not in fit_file(table.drop(columns="tax").sort_values("y").assign(shift="day"))


def test_a_metric_that_has_seen_every_level_leaves_replicates_to_score():
    data = kinds.categories(np.random.default_rng(5), 400)
    model = TableRegressor(target="y", kernel="laplace").fit(data.train, data.train.y)
    assert np.ptp(model.metric_) > 0
    assert model.model_.validation.score.error == pytest.approx(0.2, rel=0.25)
