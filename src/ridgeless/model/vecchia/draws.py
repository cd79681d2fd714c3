"""Joint draws from the posterior, in a time that is linear in the number of new rows."""

import numpy as np
import torch
from torch.linalg import solve_triangular

from ridgeless.model.expansion import Array
from ridgeless.model.vecchia.finder import Finder, compact_groups, most_wanted
from ridgeless.model.vecchia.prior import SplitPrior, robust_factor, with_noise
from ridgeless.model.vecchia.sizes import Sizes

_FEWEST_NEIGHBOURS = 32


def error_draws(
    prior: SplitPrior, root: Array, x: Array, noises: Array, new: Array, near: Array, normals: Array, sizes: Sizes
) -> Array:
    """Return draws of f less its mean at the `new` rows, a column for each column of `normals`.

    The weights are drawn first, from their precision's `root`. Then the remainder is, one compact group at a time,
    given the training rows that are `near` the group, and the values drawn so far around it.
    """
    weights = solve_triangular(prior.tensor(root).T, prior.tensor(normals[len(new) :]), upper=True)
    among_new = Sizes.of(max(sizes.for_new_row // 2, _FEWEST_NEIGHBOURS))
    finder = Finder(prior.kernel, new)
    is_drawn = np.zeros(len(new), dtype=bool)
    errors = np.empty((len(new), normals.shape[1]))
    for group in _pieces(compact_groups(finder.coordinates, among_new.group), near, 2 * sizes.given):
        seen = np.unique(near[group])
        around = finder.around(finder.coordinates[group], among_new.given)
        earlier = most_wanted(around, is_drawn[around], among_new.given)
        rows = prior.load(prior.tensor(np.vstack([x[seen], new[earlier], new[group]])))
        own_noises = np.pad(noises[seen], (0, len(earlier) + len(group)))
        factor = robust_factor(with_noise(prior.remainder(rows, rows), rows, prior.tensor(own_noises)), rows.variances)
        broad = rows.features @ weights
        # At a training row, the target less itself is 0.
        known = prior.tensor(np.pad(errors[earlier], ((len(seen), 0), (0, 0))))
        m = len(known)
        innovations = solve_triangular(factor[:m, :m], known - broad[:m], upper=False)
        remainder = factor[m:] @ torch.cat([innovations, prior.tensor(normals[group])])
        errors[group] = (broad[m:] + remainder).cpu().numpy()
        is_drawn[group] = True
    return errors


def _pieces(groups: list[Array], near: Array, most: int) -> list[Array]:
    """Halve each group until its rows have no more than `most` neighbours between them."""
    pieces = []
    for group in groups:
        is_small = len(np.unique(near[group])) <= most
        pieces += [group] if is_small else _pieces(np.array_split(group, 2), near, most)
    return pieces
