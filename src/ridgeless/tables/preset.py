"""Which estimator takes a table's features, in Python and on the command line alike."""

from typing import Any

from ridgeless.estimators import KernelClassifierCV, KernelRegressorCV
from ridgeless.fitting.average.machines import EnsembleClassifier, EnsembleRegressor
from ridgeless.fitting.rows import distinct_rows
from ridgeless.tables.cells import Array
from ridgeless.tables.features import TableFeatures, blocks_of

# With fewer distinct rows, too few could be held out to weigh several members.
FEWEST_ROWS = 150
# So many distinct rows are looked for among the first few.
_LOOKED_AT = 20_000


def machine_for(features: TableFeatures, x: Array, classes: bool, parameters: dict[str, Any]) -> Any:
    """Return an average of machines for the output `x` of these features, or for few rows one tuned machine."""
    machine: Any
    if len(distinct_rows(x[:: -(-len(x) // _LOOKED_AT)])) < FEWEST_ROWS:
        machine = (KernelClassifierCV if classes else KernelRegressorCV)(learn_features=True)
    else:
        machine = (EnsembleClassifier if classes else EnsembleRegressor)(blocks=blocks_of(features))
    return machine.set_params(**{name: parameters[name] for name in parameters.keys() & machine.get_params()})
