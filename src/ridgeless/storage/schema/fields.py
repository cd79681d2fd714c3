"""The words in which the format describes a field."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Shaped:
    """An array, with a word for each axis, or several such shapes with "|" between them.

    F is the model's number of features and C its columns of scores. Any other word means one size within its value.
    """

    axes: str
    kinds: str = "biuf"  # These are the letters of NumPy's types.
    optional: bool = False
    finite: bool = True


def places(axes: str, optional: bool = False) -> Shaped:
    return Shaped(axes, "i", optional)


ANY_TYPE = "biufOU"
REAL = int | float | np.number
WHOLE = int | np.integer
FLAG = bool | np.bool_

Fields = dict[str, Any]
