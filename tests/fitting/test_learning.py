import numpy as np
import pytest
import torch
from scipy.special import expit

from ridgeless.fitting.learning.gaussian import factor, gaussian_loss, inverse_of, separate_gaussian_loss
from ridgeless.fitting.learning.laplace import Outcomes, laplace_loss
from ridgeless.fitting.learning.optimisers import adam
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.kernels import NTK, Cauchy, Gaussian, Laplace, Linear, Matern32, Matern52, Periodic, Polynomial, Tanimoto
from ridgeless.model.link import averaged_logits

X = torch.tensor(np.random.default_rng(0).standard_normal((25, 2)))
WEIGHTS = torch.linspace(0.5, 2, 25, dtype=torch.float64)
KERNEL = (
    Matern32(scale=[1, 2]) * (Laplace() + 0.5) + Periodic(2, columns=[1]) * Gaussian() + 2 * Matern52() * Cauchy()
) + (Linear(scale=[1, 3]) + Polynomial(2) + Tanimoto(scale=[1, 2]) + NTK() + 1)
CLASSES = torch.eye(3, dtype=torch.float64)[torch.arange(25) % 3]
LOSSES = {
    "gaussian": lambda gram: gaussian_loss(gram, WEIGHTS, X.sin(), torch.ones_like(X[:, :1])),
    "separate": lambda gram: separate_gaussian_loss(gram, WEIGHTS, WEIGHTS[:2], WEIGHTS[-2:], X.sin(), X + 1),
    "logistic": lambda gram: laplace_loss(gram, Outcomes(CLASSES[:, :1], WEIGHTS[:, None]))[0],
    "softmax": lambda gram: laplace_loss(gram, Outcomes(CLASSES, WEIGHTS[:, None]))[0],
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_gradient_is_that_of_the_frozen_kernels_likelihood(name, monkeypatch):
    monkeypatch.setattr("ridgeless.fitting.learning.parameters._STRIP", 10)
    parameters, loss = Parameters(KERNEL, X), LOSSES[name]
    logs = parameters.start.clone().requires_grad_()
    (found,) = torch.autograd.grad(loss(parameters.matrix(logs, X)), logs)
    moves = 1e-4 * torch.eye(len(logs), dtype=torch.float64)
    up, down = (np.array([float(loss(parameters.kernel(logs + m)(X, X))) for m in side]) for side in (moves, -moves))
    np.testing.assert_allclose(found, (up - down) / 2e-4, atol=1e-5, rtol=1e-4)

    single = gaussian_loss(parameters.matrix(logs, X.float()), WEIGHTS.float(), X.sin().float(), torch.ones(25, 1))
    if name == "gaussian":
        np.testing.assert_allclose(torch.autograd.grad(single, logs)[0], found, atol=1e-3)


def test_targets_with_their_own_noise_have_the_sum_of_their_likelihoods():
    gram, targets, basis = Laplace()(X, X), X.sin(), X + 1
    amplitudes, noises = X.new_tensor([1, 50]), X.new_tensor([0.3, 0.01])
    apart = [gaussian_loss(amplitudes[t] * gram, noises[t] * WEIGHTS, targets[:, [t]], basis) for t in range(2)]
    assert separate_gaussian_loss(gram, WEIGHTS, amplitudes, noises, targets, basis) == pytest.approx(sum(apart))


def test_a_singular_matrix_gets_a_finite_likelihood_and_stays_as_it_was():
    gram = torch.ones(25, 25, dtype=torch.float64, requires_grad=True)
    assert gaussian_loss(gram, 0 * WEIGHTS, X, X[:, :0]).isfinite()
    assert (gram == 1).all()


def test_averaged_probabilities_are_the_integrals():
    mean, variance = np.array([0, 0.3, -2, 8, -15, 40.0]), np.array([1, 0, 0.1, 4, 0, 900.0])
    z = np.linspace(-9, 9, 20_001)[:, None]
    expected = np.average(expit(mean + z * np.sqrt(variance)), axis=0, weights=np.exp(-(z[:, 0] ** 2) / 2))
    np.testing.assert_allclose(expit(averaged_logits(mean[:, None], variance[:, None])[:, 0]), expected, rtol=1e-3)


def test_a_float32_inverse_by_halves():
    x = torch.randn(301, 3, generator=torch.Generator().manual_seed(0))
    matrix = Laplace()(x, x) + torch.eye(301)
    np.testing.assert_allclose(inverse_of(factor(matrix)), matrix.double().inverse(), atol=1e-5)


def test_adam_weighs_the_prior_and_keeps_to_a_deadline():
    arguments = lambda logs, _: (logs - 2).square().sum() / 2, torch.zeros(1), torch.ones(1), range(200), 200
    assert float(adam(*arguments, precision=1.0)) == pytest.approx(1, abs=0.02)
    assert float(adam(*arguments, deadline=0)) == 0
