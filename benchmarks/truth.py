"""Scores and residuals in float64, by code that shares nothing with any method."""

import numpy as np
import torch

# A residual is accepted or reported on at least this many random rows.
CHECKED_ROWS = 5000


def profile_(distance, kernel):
    return distance.neg_().exp_() if kernel == "laplace" else distance.square_().div_(-2).exp_()


def scores(queries, x, coef, case):
    """K(queries, x) @ coef, in tiles so small that a check does not raise a method's peak memory."""

    def load(array):
        return torch.from_numpy(array).to(case.device).double()

    tile = 1024 if case.device == "cpu" else 4096
    out = torch.zeros(len(queries), coef.shape[1], dtype=torch.float64, device=case.device)
    for j in range(0, len(x), tile):
        centres, weights = load(x[j : j + tile]), load(coef[j : j + tile])
        for i in range(0, len(queries), tile):
            distance = torch.cdist(load(queries[i : i + tile]), centres).div_(case.bandwidth)
            out[i : i + tile] += profile_(distance, case.kernel) @ weights
    return out.cpu().numpy()


def residual(x, y, coef, case, at_least=CHECKED_ROWS):
    """Return the largest ‖(K + ridge·I) α − y‖/‖y‖ over the columns, and the number of rows that it rests on.

    All rows would often cost more than the fit. So a random sample grows until it is four standard errors
    to one side of the tolerance, or holds every row.
    """
    n = len(x)
    order, scale = np.random.default_rng(0).permutation(n), np.mean(np.square(y, dtype=np.float64), axis=0)
    squares, wanted = np.empty((0, y.shape[1])), at_least
    while True:
        rows = order[len(squares) : wanted]
        misfit = scores(x[rows], x, coef, case) + case.ridge * coef[rows].astype(np.float64) - y[rows]
        squares = np.concatenate([squares, misfit**2 / scale])
        mean, count = squares.mean(0), len(squares)
        doubt = 4 * squares.std(0) * np.sqrt(1 / count - 1 / n)
        above = not (mean - doubt <= case.tol**2).all()  # NaN included
        below = (mean + doubt <= case.tol**2).all() and count >= CHECKED_ROWS
        if above or below or count == n:
            return float(np.sqrt(mean.max())), count
        wanted = 2 * count
