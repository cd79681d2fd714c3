"""Try weights for the terms, and keep for each target those, and the ridge, that have its least left-out error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.banded.bands import Bands, Decomposition
from ridgeless.fitting.rows import Array
from ridgeless.fitting.selection.grid import RIDGES

_CANDIDATES_EACH_TERM = 8
_MOST_CANDIDATES = 48
# A later candidate multiplies some target's best shares by log-normal factors of this spread,
_MUTATION = 1.2
# after adding this to each, so that a term can come back.
_LEAST_SHARE = 0.01
# Of this many such, the one that is furthest from all that were tried goes next.
_PROPOSALS = 6
# A ridge is at least this share of K's diagonal.
_LEAST_RIDGE = 1e-10


@dataclass(frozen=True)
class Best:
    """Each array's last axis is the targets. The search fills them in."""

    losses: Tensor
    shares: Array  # Each term has this share of K's diagonal.
    weights: Array
    ridges: Tensor
    residuals: Tensor
    coef: Tensor  # These are for the first split's training rows.


def n_candidates(n_terms: int) -> int:
    return max(min(_CANDIDATES_EACH_TERM * n_terms, _MOST_CANDIDATES), 2 * n_terms)


def search(
    splits: list[Bands],
    given_ridges: tuple[float, ...] | None,
    rng: np.random.Generator,
    announce: Callable[[str], None],
) -> Best:
    first = splits[0]
    like = first.targets
    n_targets = like.shape[1]
    levels = first.levels.numpy()
    levels = np.where(levels > 1e-14 * levels.max(), levels, levels.max() or 1.0)  # A constant term has none.
    best = Best(
        losses=like.new_full((n_targets,), torch.inf),
        shares=np.empty((len(levels), n_targets)),
        weights=np.empty((len(levels), n_targets)),
        ridges=like.new_empty(n_targets),
        residuals=like.new_empty(sum(len(one.split.scored) for one in splits), n_targets),
        coef=torch.empty_like(like),
    )
    for number, shares in enumerate(_candidates(best, rng), 1):
        announce(f"trying weights {number} of {n_candidates(len(levels))}")
        weights = shares / levels / (shares / levels).sum()
        level = float(weights @ levels)
        grid = like.new_tensor(given_ridges or [level * ridge for ridge in RIDGES])
        grid = grid.clamp(min=_LEAST_RIDGE * level).unique()
        decompositions = [one.decomposed(torch.from_numpy(weights)) for one in splits]
        losses, ridges = _best_ridges(decompositions, grid)

        columns = (losses < best.losses).nonzero()[:, 0]
        places = columns.cpu().numpy()
        best.shares[:, places] = shares[:, None]
        best.weights[:, places] = weights[:, None]
        best.losses[columns] = losses[columns]
        best.ridges[columns] = ridges[columns]
        best.residuals[:, columns] = torch.cat([one.residuals(columns, ridges[columns]) for one in decompositions])
        best.coef[:, columns] = decompositions[0].coef(columns, ridges[columns])
    return best


def _candidates(best: Best, rng: np.random.Generator) -> Iterator[Array]:
    """Yield equal shares, then each term alone, and then variations on what the targets have liked so far."""
    n_terms, n_targets = best.shares.shape
    tried = [np.full(n_terms, 1 / n_terms), *np.eye(n_terms)]
    yield from tried
    while len(tried) < n_candidates(n_terms):
        parents = best.shares[:, rng.integers(n_targets, size=_PROPOSALS)].T
        proposals = (parents + _LEAST_SHARE) * np.exp(_MUTATION * rng.standard_normal(parents.shape))
        proposals /= proposals.sum(1, keepdims=True)
        distances = np.linalg.norm(np.cbrt(proposals[:, None]) - np.cbrt(tried), axis=2)
        tried.append(proposals[distances.min(1).argmax()])
        yield tried[-1]


def _best_ridges(decompositions: list[Decomposition], grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return each target's loss and ridge. It starts at its likeliest ridge, and walks while its error falls."""

    def losses_of(columns: Tensor, places: Tensor) -> Tensor:
        squares = (
            one.bands.split.scored.score_weights @ one.residuals(columns, grid[places]).square_()
            for one in decompositions
        )
        return torch.stack(list(squares)).sum(0).nan_to_num(1e300, 1e300)

    places = decompositions[0].likeliest(grid)
    everyone = torch.arange(len(places), device=places.device)
    losses = losses_of(everyone, places)
    start = places.clone()
    for step in (1, -1):
        walking = everyone[places == start]
        while len(walking):
            trial = (places[walking] + step).clamp(0, len(grid) - 1)
            found = losses_of(walking, trial)
            gains = (found < losses[walking]) & (trial != places[walking])
            walking = walking[gains]
            places[walking] = trial[gains]
            losses[walking] = found[gains]
    return losses, grid[places]
