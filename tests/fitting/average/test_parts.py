import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special, stats
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from ridgeless import KernelRegressor
from ridgeless.fitting.average import sites
from ridgeless.fitting.average.evidence import Observations
from ridgeless.fitting.average.knots import even_ramps, steep_ramps
from ridgeless.fitting.average.table_kernel import TableKernel
from ridgeless.fitting.average.weights import Judge
from ridgeless.fitting.holdout import Holdout, random_rank
from ridgeless.kernels import Matern32
from ridgeless.kernels.ramps import Ramps
from ridgeless.model.average import Mixture
from ridgeless.model.transform import Transform

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 5))


def test_a_ramp_is_a_clipped_line():
    found = Ramps((1, 1), (-1.0, 0.5), (1.0, 0.75))(torch.from_numpy(X))
    expected = [np.interp(X[:, 1], [-1, 1], [-0.5, 0.5]), np.interp(X[:, 1], [0.5, 0.75], [0, 1])]
    np.testing.assert_allclose(found.T, expected, atol=1e-15)


def test_the_steepest_ramp_lies_on_a_step():
    x = np.random.default_rng(0).standard_normal((500, 4))
    ramps, weights = steep_ramps(x, 1.0 * (x[:, [2]] > 0.37), np.arange(4), np.random.default_rng(0))
    best = weights.argmax()
    assert ramps.columns[best] == 2
    assert 0.33 < ramps.lows[best] < ramps.highs[best] < 0.41


def test_the_learned_matrix_is_the_frozen_kernels_and_its_gradient_the_likelihoods():
    x, y = torch.from_numpy(X), torch.from_numpy(np.sin(X[:, :2]))
    ramps, weights = even_ramps(X, y.numpy(), np.arange(3))
    kernel = TableKernel.of(x, Matern32(), ramps, torch.from_numpy(weights), [[3, 4]], 0.3)
    logs = torch.from_numpy(RNG.normal(0, 0.3, len(kernel.deviations))).requires_grad_()
    gram = kernel.matrix(logs, x)
    np.testing.assert_allclose(gram.detach(), kernel.frozen(logs.detach())(x, x), atol=1e-12)

    def likelihood(at):
        covariance = kernel.frozen(at)(x, x).numpy() + 1 + 0.1 * np.eye(len(x))
        return -stats.multivariate_normal(cov=covariance).logpdf(y.T).sum()

    observed = Observations.of(y, torch.ones(len(x), 1, dtype=torch.float64), classes=False)
    observed.loss(gram, torch.tensor(0.1), torch.arange(len(x))).backward()
    step = 1e-6 * logs.grad / logs.grad.norm()
    slope = (likelihood(logs.detach() + step) - likelihood(logs.detach() - step)) / 2e-6
    assert slope == pytest.approx(logs.grad.norm().item(), rel=0.01)


@pytest.mark.parametrize(("mean", "variance", "sign"), [(0.3, 2.0, 1.0), (2.0, 0.5, -1.0), (-1.0, 9.0, 1.0)])
def test_a_site_matches_the_moments(mean, variance, sign):
    def moment(power):
        density = stats.norm(mean, variance**0.5).pdf
        return integrate.quad(lambda f: f**power * density(f) * special.ndtr(sign * f), -30, 30)[0]

    arguments = (torch.tensor([[value]], dtype=torch.float64) for value in (mean, variance, sign))
    target, precision, _ = (float(part) for part in sites.propagated(*arguments))
    spread = 1 / (1 / variance + precision)
    assert spread * (mean / variance + precision * target) == pytest.approx(moment(1) / moment(0))
    assert spread == pytest.approx(moment(2) / moment(0) - (moment(1) / moment(0)) ** 2)


def test_the_sites_of_many_classes_settle():
    x = torch.from_numpy(RNG.standard_normal((120, 2)))
    labels = (x.atan2(x.roll(1, 1))[:, 0] * 5).long().unique(return_inverse=True)[1]
    observed = Observations.of(2.0 * torch.eye(int(labels.max()) + 1).double()[labels] - 1, x[:, :1] ** 0, classes=True)
    for _ in range(40):
        before = observed.values.clone()
        observed.loss(30 * Matern32()(x, x), torch.tensor(1.0), torch.arange(120))
    assert (observed.values - before).abs().max() < 0.01 * before.abs().max()


def test_weighted_ridge_fits_of_the_sites_reach_the_logistic_fit():
    signs = np.sign(X[:, :3] + RNG.standard_normal((60, 3)))
    logits = np.zeros((60, 3))
    for _ in range(40):
        targets, weights = (part.numpy() for part in sites.linearised(*map(torch.from_numpy, (logits, signs))))
        logits = X @ np.linalg.solve(X.T @ (X * weights) + np.eye(5), X.T @ (targets * weights))
    best = optimize.minimize(lambda b: np.logaddexp(0, -signs[:, 0] * (X @ b)).sum() + b @ b / 2, np.zeros(5)).x
    np.testing.assert_allclose(logits[:, 0], X @ best, atol=1e-4)


def test_weights_follow_the_members_errors():
    y, errors = torch.from_numpy(RNG.standard_normal((4000, 1))), torch.from_numpy(RNG.standard_normal((3, 4000, 1)))
    scores = [y + errors[0], y + 2 * errors[1], y + 20 * errors[2]]
    mixture = Judge(y, torch.ones(4000, dtype=y.dtype)).weighed(Mixture(np.ones(3) / 3, [], Transform()), scores)
    np.testing.assert_allclose(mixture.weights, [0.8, 0.2, 0], atol=0.03)


@pytest.mark.parametrize("shift", [0, -50])
def test_transforms_are_undone(shift):
    y = np.exp(X[:, :1]) + shift
    options = Transform.candidates(y, np.ones(60))
    assert [option.name for option in options] == ["none", "square root", "logarithm"]
    for option in options:
        np.testing.assert_allclose(option.inverse(torch.from_numpy(option(y))), y)
        np.testing.assert_allclose(option.slope(y), 1e-7 / (option(y + 1e-7) - option(y)), rtol=1e-4)
    assert len(Transform.candidates(X[:, :1], np.ones(60))) == 1


def holdout(x, folds=()):
    training = KernelRegressor()._training(x, x[:, 0], None)
    found = Holdout("splitter", list(folds)) if folds else Holdout.found(training)
    return found.single(training.rows, random_rank(training.rows.x, np.random.default_rng(0)))


def test_held_out_rows_have_no_copy_group_or_past_among_the_others():
    train, test = holdout(np.vstack([X, X + 1e-9, X]))
    assert len(test) == 36
    assert not set(train % 60) & set(test % 60)
    train, test = holdout(X, GroupKFold(20).split(X, groups=np.arange(60) % 20))
    assert len(test) == 9
    assert not set(train % 20) & set(test % 20)
    train, test = holdout(X, TimeSeriesSplit(11).split(X))
    assert (train.max(), test.min(), len(test)) == (49, 50, 10)
