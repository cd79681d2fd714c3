"""The spectrum's predictions, against closed forms and real fits."""

import numpy as np
import pytest
import reference

from ridgeless import datasets, lab
from ridgeless.errors import InputError
from ridgeless.lab import theory
from ridgeless.lab.experiments import learning_curves
from ridgeless.lab.spectra import Spectrum

X, Y, _ = reference.problem(150, 6)


@pytest.mark.parametrize("a", [2, 3, 4])
def test_on_a_power_law_the_cost_of_pure_noise_tends_to_its_exponent(a):
    eigenvalues = np.arange(1.0, 200_001) ** -a
    few, many = (theory.interpolation_cost(eigenvalues, n) for n in (5, 300))
    assert abs(many - a) < min(0.01 * a, abs(few - a))
    pure_noise = np.full(len(eigenvalues), 1 / len(eigenvalues))
    assert theory.predicted_mse(eigenvalues, pure_noise, 300) == pytest.approx(many)


def test_a_flat_spectrum_gives_the_errors_of_linear_regression():
    """With d isotropic features, least norm leaves 1 − n/d of the signal, and noise costs d/(d − n)."""
    eigenvalues = np.r_[np.ones(400), np.full(99_600, 1e-14)]
    signal = np.r_[np.full(400, 1 / 400), np.zeros(99_600)]
    assert theory.interpolation_cost(eigenvalues, 100) == pytest.approx(400 / 300, rel=0.01)
    assert theory.predicted_mse(eigenvalues, signal, 100) == pytest.approx(0.75, rel=0.01)
    assert theory.effective_dimension(eigenvalues, 100, ridge=100) == pytest.approx(200)
    with pytest.raises(InputError, match="from 1 to the 5 eigenvalues"):
        theory.interpolation_cost(np.ones(5), 6)


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_at_the_samples_own_size_the_prediction_is_leave_one_out(ridge):
    gram = reference.gram("laplace", X[:40], X[:40], 3.0)
    errors = []
    for row in range(40):
        rest = np.delete(np.arange(40), row)
        errors.append(
            Y[row] - gram[row, rest] @ np.linalg.solve(gram[np.ix_(rest, rest)] + ridge * np.eye(39), Y[rest])
        )
    (prediction,) = Spectrum.of(gram).predict([Y[:40, None]], 40, ridge)
    assert prediction.mse == pytest.approx(np.mean(np.square(errors)))


def test_the_table_has_every_eigenvalue_and_the_targets_whole_power():
    table = lab.spectrum(datasets.Dataset("mine", X, Y, X + 1, Y), kernels="laplace", bandwidths=3)
    gram = reference.gram("laplace", X, X, 3.0)
    values, vectors = np.linalg.eigh(gram / 150)
    assert list(table["rank"]) == list(range(1, 151))
    np.testing.assert_allclose(table["eigenvalue"], values[::-1], rtol=1e-5)
    np.testing.assert_allclose(table["target_power"], ((Y - Y.mean()) @ vectors)[::-1] ** 2 / 150, atol=1e-6)
    assert table["effective_dimension"][0] == pytest.approx(np.trace(np.linalg.solve(gram + np.eye(150), gram)))


def test_the_spectrum_explains_the_cost_of_noise_and_the_epochs():
    table = lab.spectrum("digits", sizes=400)
    assert set(lab.verdicts(table)["outcome"]) == {"holds"}
    laplace, gaussian = table.query("rank == 1").itertuples()
    assert gaussian.predicted_epochs > 3 * laplace.predicted_epochs
    assert f"gaussian {gaussian.interpolation_cost:.3g}" in table.attrs["conclusions"][0]


def test_predictions_follow_real_fits_and_say_where_they_end(monkeypatch):
    for name, value in {"SAMPLE_ROWS": 800, "TEST_ROWS": 2000, "MOST_DRAWS": 3, "RIDGES": (0.0, 1.0)}.items():
        monkeypatch.setattr(learning_curves, name, value)
    table = lab.learning_curves("synthetic2", kernels="gaussian", noise=[0, 0.3], sizes=[100, 400, 900])
    np.testing.assert_allclose(table["predicted_mse"], table["test_mse"], rtol=0.1)
    assert (table["norm_bound"] > 2 * table["test_mse"]).all()
    assert list(table["safe"]) == list(table["n"] <= 800)
    assert "first unsafe at 900 rows, since that is past the sample's size" in table.attrs["conclusions"][0]


def test_more_rows_buy_what_was_predicted(monkeypatch):
    monkeypatch.setattr(learning_curves, "RIDGES", (0.0, 1.0))
    monkeypatch.setattr(learning_curves, "SAMPLE_ROWS", 600)
    table = lab.learning_curves("digits", kernels="laplace", noise=0, sizes=[150, 300])
    fewer, more = table.query("ridge == 0").itertuples()
    assert fewer.doubled_mse == more.predicted_mse
    assert fewer.doubled_mse / fewer.predicted_mse == pytest.approx(more.test_mse / fewer.test_mse, rel=0.1)
    assert "from 300 to 600 rows should change the mse by -" in table.attrs["conclusions"][0]


def test_a_smooth_kernel_on_few_columns_is_not_safe_to_predict(small):
    table = lab.learning_curves(X[:, :2], Y, kernels="gaussian", noise=0.3)
    assert not table.query("ridge == 0")["safe"].any()
    assert np.isfinite(table["predicted_mse"]).all()
