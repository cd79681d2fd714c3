"""A solver that lives in this file alone is planned for and run."""

import numpy as np
import pytest
import reference
import torch

from ridgeless import InputError, KernelClassifierCV, KernelRegressor
from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.costs import Layout
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.kernels import Laplace
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.solvers import CG, Cost, Direct, EigenPro, Inverse, Solver


class Eigenbasis(Inverse):
    def __init__(self, matrix):
        self.values, self.vectors = torch.linalg.eigh(matrix)

    def solve(self, rhs):
        return self.vectors @ (self.vectors.T @ rhs.to(self.vectors) / self.values[:, None])


class Spectral(Solver):
    name = "spectral"

    def cost(self, work):
        n = work.shape.rows
        return Cost(bytes=4 * n * n * work.layout.dtype.itemsize, seconds=work.build_seconds + 9 * n**3 / work.rate)

    def prepare(self, operator, ridge):
        return Eigenbasis(operator.plus_ridge(ridge).dense())


X, Y, NEW = reference.problem(300, 5, targets=2)


@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_it_gives_the_dense_answer_with_an_intercept_and_a_true_residual(dtype):
    model = KernelRegressor(bandwidth=3, ridge=0.1, solver=Spectral(), dtype=dtype, tol=1e-5).fit(X, Y)
    coef, intercept = reference.solve(reference.gram("laplace", X, X, 3) + 0.1 * np.eye(300), Y, True)
    np.testing.assert_allclose(model.predict(NEW), reference.gram("laplace", NEW, X, 3) @ coef + intercept, atol=1e-4)
    assert (model.solver_, model.converged_) == ("spectral", True)
    assert reference.residual(model, Y) <= 1e-5


def test_the_planner_believes_its_cost():
    free = KernelRegressor(solver=Spectral()).plan(X, Y)
    assert (free.solver, free.dtype) == ("spectral", "float64")
    assert free.memory > 4 * 8 * 300**2
    assert KernelRegressor(solver=Spectral(), memory="2.5MB").plan(X, Y).dtype == "float32"
    with pytest.raises(InputError, match=r"The spectral solver needs 1\.\d+ MB"):
        KernelRegressor(solver=Spectral(), memory="1MB").fit(X, Y)


def test_a_tuned_estimator_takes_it():
    assert KernelClassifierCV(solver=Spectral(), search_rows=100).fit(X, Y[:, 0] > 0).solver_ == "spectral"


@pytest.mark.parametrize(
    "solver", [Direct(), CG(landmarks=64), EigenPro(batch_size=32), Spectral()], ids=lambda s: s.name
)
def test_an_inverse_is_prepared_once_and_solves_many_times(solver):
    kernel, cpu, ridge = ScaledKernel(Laplace(), 1.0), torch.device("cpu"), np.linspace(1, 2, 300)
    operator = SymmetricOperator(kernel, Points.of(X, kernel, cpu), Layout(torch.float64, 64), Context.detect(cpu))
    inverse, dense = solver.prepare(operator, torch.tensor(ridge)), reference.gram("laplace", X, X) + np.diag(ridge)
    for rhs in (Y, 1e6 * X):
        expected = np.linalg.solve(dense, rhs)
        np.testing.assert_allclose(inverse.solve(torch.tensor(rhs)), expected, atol=1e-5 * np.abs(expected).max())
    np.testing.assert_allclose(inverse.quadratic_form(torch.tensor(Y)), (Y * np.linalg.solve(dense, Y)).sum(0), 1e-6)
    if solver.name == "direct":
        np.testing.assert_allclose(inverse.diagonal(), np.linalg.inv(dense).diagonal())
        assert inverse.logdet() == pytest.approx(np.linalg.slogdet(dense)[1])
