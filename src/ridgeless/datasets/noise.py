"""Label noise as in the paper."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeless.errors import InputError


def with_label_noise(y: NDArray[Any], share: float, seed: int = 0) -> NDArray[Any]:
    """Draw a share of the labels again, uniformly from all classes, the right one included.

    Parameters
    ----------
    y : ndarray of shape (n_rows,) or (n_rows, n_labels)
    share : float in [0, 1]
    seed : int

    Returns
    -------
    ndarray of the shape of `y`
    """
    if not 0 <= share <= 1:
        raise InputError(f"The share of noisy labels must be between 0 and 1; got {share!r}.")
    rng = np.random.default_rng(seed)
    noisy = np.array(y)
    redrawn = rng.choice(noisy.size, round(share * noisy.size), replace=False)
    noisy.flat[redrawn] = rng.choice(np.unique(y), len(redrawn))
    return noisy


def noisy_risk(clean_risk: float, share: float, classes: int) -> float:
    """Return a classifier's expected error on noisy labels, ε(k − 1)/k + (1 − ε)·R₀.

    Parameters
    ----------
    clean_risk, share : float in [0, 1]
        Its error R₀ on clean labels, and the share ε of labels that are drawn again.
    classes : int
        The number k of classes.
    """
    return share * (classes - 1) / classes + (1 - share) * clean_risk
