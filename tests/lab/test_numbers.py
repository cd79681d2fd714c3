"""Numeric targets, and the fit of least norm on few columns."""

import numpy as np
import pandas as pd
import pytest
import reference
from sklearn.kernel_approximation import RBFSampler
from sklearn.neighbors import KNeighborsRegressor

from ridgeless import datasets, lab
from ridgeless.lab.task import Task

ROWS, VALUES, _ = reference.problem(220, 6)
PRICES = 5000 + 300 * VALUES
DATA = datasets.Dataset("mine", ROWS[:120], PRICES[:120], ROWS[120:], PRICES[120:])
MEAN = DATA.y_train.mean()


def mse(predicted):
    return np.mean((predicted - DATA.y_test) ** 2)


def test_numbers_are_fitted_as_numbers_and_scored_in_their_units():
    table = lab.neighbours(DATA, kernels="laplace", bandwidths=3, noise=0, sizes=120).set_index("model")
    gram, cross = (reference.gram("laplace", x, DATA.x_train, 3.0) for x in (DATA.x_train, DATA.x_test))
    expected = {
        "laplace": mse(MEAN + cross @ np.linalg.solve(gram, DATA.y_train - MEAN)),
        "3-NN": mse(KNeighborsRegressor(3).fit(DATA.x_train, DATA.y_train).predict(DATA.x_test)),
    }
    for model, value in expected.items():
        assert table.loc[model, "test_mse"] == pytest.approx(value, rel=1e-6)
        assert table.loc[model, "test_error"] == pytest.approx(value / DATA.y_train.var(), rel=1e-6)


@pytest.mark.parametrize("y", [PRICES, VALUES > 0, np.digitize(VALUES, [-0.3, 0.3]), np.c_[PRICES, ROWS[:, 0]]])
def test_the_expected_errors_are_the_means_over_noisy_test_labels(y):
    task = Task.from_dataset(datasets.Dataset("mine", ROWS, y, ROWS, y))
    targets = task.encode(task.labels)
    scores = 0.7 * targets + np.random.default_rng(0).normal(0, 0.4, targets.shape)
    draws = [task.train_measures(scores, task.noisy_labels(0.4, seed)) for seed in range(200)]
    expected = task.test_measures(scores, 0.4)
    means = pd.DataFrame(draws)[["train_error", "train_mse"]].mean()
    assert list(means) == pytest.approx([expected["test_error"], expected["test_mse"]], rel=0.02)
    if not task.has_classes:
        assert task.test_measures(0.6 * targets, 0.4)["test_error"] == pytest.approx(expected["bayes_risk"])


def test_counts_are_numbers_in_a_table_or_when_the_user_says_so(no_panels, cli):
    counts = np.round(3 * VALUES).astype(int)
    assert set(lab.interpolation(ROWS, counts)["target"]) == {"classes"}
    asked = lab.interpolation(ROWS, counts, task="regression")
    assert set(asked["target"]) == {"numbers"}
    pd.DataFrame(ROWS).add_prefix("x").assign(count=counts).to_csv("counts.csv", index=False)
    for options, target in ([], "numbers"), (["--task", "classification"], "classes"):
        assert cli("lab", "run", "interpolation", "--data", "counts.csv", "--target", "count", *options)[0] == 0
        assert set(pd.read_csv("ridgeless-lab/interpolation.csv")["target"]) == {target}


def test_a_question_about_classes_splits_even_a_target_that_is_mostly_at_its_limit():
    capped = np.minimum(VALUES, np.quantile(VALUES, 0.3))
    task = Task.from_dataset(datasets.Dataset("mine", ROWS, capped, ROWS, capped)).with_classes()
    assert task.labels.mean() == pytest.approx(0.7)
    assert "median" in task.note


def test_double_descent_has_its_true_peak_on_few_columns():
    table = lab.double_descent(DATA, bandwidths=4)
    sampler = RBFSampler(gamma=0.5 / 4**2, n_components=8 * 120, random_state=0).fit(DATA.x_train)
    train, test = sampler.transform(DATA.x_train), sampler.transform(DATA.x_test)
    for row in table.query("n == 120").itertuples():
        weights = np.linalg.pinv(train[:, : row.features]) @ (DATA.y_train - MEAN)
        assert row.test_mse == pytest.approx(mse(MEAN + test[:, : row.features] @ weights), rel=1e-5)

    by_rows = table.query("sweep == 'rows'").set_index("n")
    assert by_rows["test_mse"].idxmax() == by_rows["features"].iloc[0] == 60
    assert lab.verdicts(table).set_index("id")["outcome"]["double-descent.peak"] == "holds"


def test_an_interpolant_that_explodes_on_few_columns_loses_to_a_ridge(small):
    table = lab.ridge(ROWS[:, :3], PRICES, kernels="gaussian", sizes=170)
    assert table.query("ridge == 0")["test_error"].item() > 10
    assert lab.verdicts(table).set_index("id")["outcome"]["ridge.zero"] == "fails"


def test_features_that_cannot_interpolate_leave_the_peak_undecided():
    table = lab.double_descent(ROWS[:, :1], np.random.default_rng(0).normal(size=220))
    assert set(lab.verdicts(table)["outcome"]) == {"undecided"}
    assert "dependent to within round-off" in str(table.attrs["notes"])
