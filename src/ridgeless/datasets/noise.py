from typing import Any

import numpy as np
from numpy.typing import NDArray


def with_label_noise(y: NDArray[Any], share: float, rng: np.random.Generator) -> NDArray[Any]:
    """Draw a share of the labels again, uniformly from all classes, the right one included."""
    noisy = y.copy()
    redrawn = rng.choice(len(y), round(share * len(y)), replace=False)
    noisy[redrawn] = rng.choice(np.unique(y), len(redrawn))
    return noisy
