"""The fitted attributes. Each is a read-only view of `model_`, and is absent if the model has no such part."""

from collections.abc import Callable
from typing import Any

from ridgeless.model.average import Average
from ridgeless.model.blend import Blend
from ridgeless.model.model import Model
from ridgeless.model.target import Classes, Labels


class View:
    """`read` returns None if the model lacks the attribute."""

    def __init__(self, read: Callable[[Model], Any]) -> None:
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        kind = type(estimator).__name__
        if "model_" not in vars(estimator):
            raise AttributeError(f"This {kind} is not fitted, so it has no {self._name}. Call fit first.")
        value = self._read(estimator.model_)
        if value is None:
            raise AttributeError(f"This {kind}'s fit has no {self._name}.")
        return value

    def __set__(self, estimator: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} shows a part of the fitted model, and cannot be set. Fit again.")


def _of(part: str, name: str) -> View:
    """Return the view of a field of one of the model's optional parts."""
    return View(lambda model: getattr(getattr(model, part), name, None))


def _dual_coef(model: Model) -> Any:
    expansion = model.function.main_expansion
    return expansion and model.target.shaped(expansion.coef)


def _intercept(model: Model) -> Any:
    intercept, _ = model.function.trend or (None, None)
    if intercept is None or model.target.score_shape:
        return intercept
    return float(intercept[0])


def _slopes(model: Model) -> Any:
    _, slopes = model.function.trend or (None, None)
    return None if slopes is None else model.target.shaped(slopes).T


def _own_kernel(model: Model) -> Any:
    has_chosen = model.likelihood is not None or isinstance(model.function, Blend)
    return model.function.equations.kernel.formula if has_chosen else None


def _left_out_score(model: Model) -> float | None:
    if model.validation is None:
        return None
    return float("nan") if model.validation.score is None else model.validation.score.skill


def _transform(model: Model) -> str | None:
    if isinstance(model.function, Average) and model.function.mixture.transform is not None:
        return model.function.mixture.transform.name
    return None


class Views:
    n_features_in_ = View(lambda model: model.inputs.width)
    feature_names_in_ = View(lambda model: model.inputs.names)
    classes_ = View(lambda model: model.target.classes if isinstance(model.target, Classes | Labels) else None)

    X_fit_ = View(lambda model: model.function.rows)
    n_centers_ = View(lambda model: model.function.rows.shape[0])
    dual_coef_ = View(_dual_coef)
    intercept_ = View(_intercept)
    coef_ = View(_slopes)
    bandwidth_ = View(lambda model: model.function.equations.kernel.bandwidth)
    kernel_ = View(_own_kernel)
    n_cells_ = View(lambda model: len(model.function.cells) if isinstance(model.function, Blend) else None)
    members_ = View(lambda model: model.function.members if isinstance(model.function, Average) else None)
    weights_ = View(lambda model: model.function.shares if isinstance(model.function, Average) else None)
    transform_ = View(_transform)

    report_ = View(lambda model: model.report)
    solver_ = View(lambda model: model.report and model.report.plan.solver)
    plan_ = _of("report", "plan")
    exact_ = _of("report", "exact")
    converged_ = _of("report", "converged")
    residual_ = _of("report", "residual")
    n_iter_ = _of("report", "passes")
    jitter_ = _of("report", "jitter")
    rkhs_norm_ = _of("report", "rkhs_norm")
    n_merged_ = _of("report", "merged_rows")

    ridge_ = _of("tuning", "ridge")
    cv_results_ = _of("tuning", "results")
    metric_ = _of("tuning", "metric")
    feature_importances_ = _of("tuning", "importances")
    left_out_predictions_ = View(lambda model: model.validation and model.target.shaped(model.validation.scores))
    left_out_score_ = View(_left_out_score)

    log_marginal_likelihood_ = _of("likelihood", "log_marginal")
    likelihood_is_exact_ = _of("likelihood", "is_exact")
    learned_by_ = _of("likelihood", "learned_by")
    compression_ = View(lambda model: model.compression)
