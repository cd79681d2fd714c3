"""The model format: every kind of value that a file may hold, and what each of its fields holds.

A name here is part of the format. To change one, raise the format's number, and teach a loader the old one.
"""

from ridgeless.storage.schema.fields import Fields, Shaped
from ridgeless.storage.schema.functions import FUNCTIONS
from ridgeless.storage.schema.models import MODELS
from ridgeless.storage.schema.scikit_learn import scalers, splitters
from ridgeless.storage.schema.settings import SETTINGS

__all__ = ["SETTINGS", "VALUES", "Shaped", "kind_of", "scalers", "splitters"]

# These frozen values are made from their fields.
VALUES = MODELS | FUNCTIONS

_KINDS = {kind: (name, fields) for name, (kind, fields) in VALUES.items()}


def kind_of(value: object) -> tuple[str, Fields] | None:
    """Return the name and the fields of a frozen value or a scaler. A subclass may compute something else."""
    if type(value).__module__.startswith("sklearn."):
        return next(((name, fields) for name, (kind, fields) in scalers().items() if kind is type(value)), None)
    return _KINDS.get(type(value))
