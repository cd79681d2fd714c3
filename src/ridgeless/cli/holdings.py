"""Say what a model's file, or its export, tells of the training data."""

from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler

from ridgeless.model.blend import Blend
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model
from ridgeless.tables.encoders import FEWEST_COMMON_ROWS
from ridgeless.tables.rare import Names, count_names

_RARE = f"in under {FEWEST_COMMON_ROWS} rows"


def holdings(model: Model, rows: str = "") -> list[str]:
    """Return a line for each kind of thing. `rows` is "none" for an export that needs no rows."""
    lines = [_rows(model) if rows != "none" else "no training rows"]
    encoding = model.inputs.encoding
    names = Names() if encoding is None else count_names(encoding)
    if names.levels:
        lines.append(f"the names of {names.levels:,} categories or amounts, {_how_rare(names.rare_levels)}")
    if names.terms:
        lines.append(f"{names.terms:,} words and pieces of words, {_how_rare(names.rare_terms)}")
    if model.target.classifies:
        lines.append("the name of every class")
    if any(isinstance(scaler, MinMaxScaler | MaxAbsScaler) for scaler in model.inputs.scalers):
        lines.append("each column's extreme values, in its scaler")
    elif model.inputs.steps:
        lines.append("each column's name, middle and spread")
    return lines


def left_out(model: Model) -> str:
    """Say which names compression takes out of this model, if any."""
    names = Names() if model.inputs.encoding is None else count_names(model.inputs.encoding)
    counts = {"categories or amounts": names.rare_levels, "words and pieces of words": names.rare_terms}
    found = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return found and f"{found} seen {_RARE}. They now count as new ones, which may change predictions further"


def _rows(model: Model) -> str:
    count = model.function.rows.shape[0]
    change = model.compression
    if change is not None:
        near = f"{change.n_lone_centers:,} lie near single rows, as they stand for under {FEWEST_COMMON_ROWS}"
        return f"{count:,} centres, of which {change.n_kept_rows:,} are training rows and {near}"
    function = model.function
    has_neighbours = isinstance(function, Machine) and function.vecchia and function.vecchia.n_neighbours
    if model.exact or model.data is not None or isinstance(function, Blend) or has_neighbours:
        return "all the training rows. Share it only with those who may see the data"
    return f"{count:,} centres, each of which may be a training row"


def _how_rare(count: int) -> str:
    return f"{count:,} of them seen {_RARE} (`ridgeless compress` leaves those out)" if count else f"none seen {_RARE}"
