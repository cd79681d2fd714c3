"""Which estimator of arrays holds a model that was fitted from options."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from ridgeless.estimators.base import Estimator
from ridgeless.estimators.gp import GPRegressor
from ridgeless.estimators.local import LocalClassifier, LocalRegressor
from ridgeless.estimators.plain import KernelClassifier, KernelRegressor
from ridgeless.estimators.tuned import KernelClassifierCV, KernelRegressorCV
from ridgeless.fitting.automatic import Options
from ridgeless.model.blend import Blend
from ridgeless.model.model import Model
from ridgeless.model.vecchia.function import Vecchia


def array_estimator(model: Model, options: Options) -> Estimator:
    classifies = model.target.classifies
    plain = KernelClassifier if classifies else KernelRegressor
    tuned = KernelClassifierCV if classifies else KernelRegressorCV
    parameters = options.parameters()
    if isinstance(model.function, Vecchia):
        place = {name: parameters[name] for name in ("device", "memory", "random_state") if name in parameters}
        return GPRegressor(neighbors=model.function.n_neighbours, **place).wrap(model)
    if not isinstance(model.function, Blend):
        estimator = built(plain if model.tuning is None else tuned, parameters)
        return estimator.wrap(model)
    if options.prescribes_fit:
        of_cells = parameters | {"centers": None, "class_weight": None, "distributed": False}
        parameters["estimator"] = built(tuned if options.is_tuned else plain, of_cells)
    return built(LocalClassifier if classifies else LocalRegressor, parameters).wrap(model)


def built(kind: Any, parameters: Mapping[str, Any]) -> Any:
    """A parameter that is not given takes its default, and one that the class lacks is passed over."""
    known = signature(kind).parameters
    return kind(**{name: value for name, value in parameters.items() if name in known})
