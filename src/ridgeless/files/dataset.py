from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of features with their targets, and a test part where there is one."""

    name: str
    x_train: NDArray[Any]
    y_train: NDArray[Any]
    x_test: NDArray[Any] | None = None
    y_test: NDArray[Any] | None = None
    note: str = ""  # This says how the data differ from what their name promises.
    bayes_risk: float | None = None  # This is None unless it is known.
