import numpy as np
import reference

from ridgeless import KernelRegressor
from ridgeless.engine.solvers.eigenpro import AuthorsEigenPro

X, Y, _ = reference.problem(400, 20)


def first_epoch(bandwidth, **solver):
    states = []
    settings = {"bandwidth": bandwidth, "fit_intercept": False, "dtype": "float64", "random_state": 0}
    KernelRegressor(solver=AuthorsEigenPro(**solver), callback=lambda s: states.append(s) or True, **settings).fit(X, Y)
    return states[0]


def test_one_batch_takes_the_authors_step():
    # The randomised SVD is only near the exact one, which the tolerance allows for.
    gram = reference.gram("laplace", X, X, 6)
    values, vectors = (part[..., ::-1][..., :21] for part in np.linalg.eigh(gram))
    step = 1.5 / (400 * np.sqrt(values[0] * values[20]) / 400)
    damped = Y - vectors @ ((1 - np.sqrt(values[20] / values)) * (vectors.T @ Y))
    state = first_epoch(6, batch_size=400, n_components=20)
    assert np.linalg.norm(state.dual_coef - step * damped) < 0.1 * np.linalg.norm(step * damped)
    np.testing.assert_allclose(state.train_scores, gram @ state.dual_coef, atol=1e-9)


def test_the_step_never_overshoots_a_lone_row():
    # Their formula gives hundreds for batches of one row.
    assert first_epoch(2, batch_size=1).residual < 1
