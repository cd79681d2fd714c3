"""Save a model with its preprocessing, and load it again."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from ridgeless.errors import InputError
from ridgeless.storage.container import Tree, damage, read_tree, write_tree
from ridgeless.storage.fields import INPUTS, read_fields, require, write_fields
from ridgeless.storage.machines import read_estimator, write_estimator
from ridgeless.storage.origin import Origin, read_origin, write_origin
from ridgeless.storage.parameters import build, write_parameters
from ridgeless.storage.steps import connect, read_step, write_step
from ridgeless.storage.table_model import TableModel
from ridgeless.tables.estimators import TableClassifier, TableMachine, TableRegressor
from ridgeless.tables.features import TableFeatures


@dataclass(frozen=True, eq=False)
class Parts:
    """Any model, taken apart."""

    steps: list[tuple[str, Any]]
    estimator: Any
    origin: Origin
    form: str = "estimator"  # The others are "pipeline", "table" and "preset".
    last_name: str = "estimator"  # The estimator has this name in a pipeline.
    writer: str = ""  # The release that wrote the file.
    preset: TableMachine | None = None  # In the form "preset", this table estimator has the parameters.

    @classmethod
    def of(cls, model: Any) -> "Parts":
        if type(model) is TableModel:
            return cls([("features", model.features)], model.estimator, model.origin, "table")
        if type(model) in (TableRegressor, TableClassifier):
            if not model.__sklearn_is_fitted__():
                raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.")
            return cls([("features", model.features_)], model.estimator_, Origin(), "preset", preset=model)
        if type(model) is Pipeline:
            *steps, (name, estimator) = model.steps
            return cls(steps, estimator, Origin(), "pipeline", name)
        return cls([], model, Origin())

    @property
    def transformers(self) -> list[Any]:
        return [step for _, step in self.steps if step not in (None, "passthrough")]

    @property
    def features(self) -> TableFeatures | None:
        return next((step for step in self.transformers[:1] if isinstance(step, TableFeatures)), None)

    def encode(self, x: Any) -> Any:
        """Return the estimator's input."""
        for step in self.transformers:
            x = step.transform(x)
        return x

    def whole(self) -> Any:
        if self.preset is not None and self.features is not None:
            model = copy.copy(self.preset)
            model.features_ = self.features
            model.estimator_ = self.estimator
            return model
        if self.form == "table" and self.features is not None:
            return TableModel(self.features, self.estimator, self.origin)
        return Pipeline([*self.steps, (self.last_name, self.estimator)]) if self.form == "pipeline" else self.estimator


def save(model: Any, path: str | Path) -> None:
    """Write a fitted model to one safetensors file, which replaces an old one only when it is complete.

    Parameters
    ----------
    model : estimator
        One of this library's estimators, a model from `load`, or a scikit-learn Pipeline with `TableFeatures` or
        scalers before such an estimator.
    path : str or Path
        The file to write. It will contain the training rows.
    """
    write_parts(Parts.of(model), path)


def load(path: str | Path) -> Any:
    """Return the fitted model in a file from `save` or `ridgeless fit`. No code in the file is run."""
    return read_parts(path).whole()


def write_parts(parts: Parts, path: str | Path) -> None:
    tree = {
        "form": parts.form,
        "estimator": {"name": parts.last_name} | write_estimator(parts.estimator),
        "steps": [write_step(name, step) for name, step in parts.steps],
        "origin": write_origin(parts.origin),
    }
    if parts.preset is not None:
        tree["preset"] = {"parameters": write_parameters(parts.preset)} | write_fields(parts.preset, INPUTS)
    write_tree(tree, path)


def read_parts(path: str | Path) -> Parts:
    tree, writer = read_tree(path)
    with damage(path):
        origin = read_origin(tree["origin"])
        last = tree["estimator"]
        steps = [read_step(step, origin.reading.style) for step in tree["steps"]]
        parts = Parts(steps, read_estimator(last), origin, tree["form"], last["name"], writer)
        if parts.form == "preset":
            parts = replace(parts, preset=_read_preset(tree["preset"], is_classifier(parts.estimator)))
        on_table = len(steps) == 1 and parts.features
        forms = {"estimator": not steps, "pipeline": True, "table": on_table, "preset": on_table}
        require(forms[parts.form], "form")
        connect([*parts.transformers, parts.estimator])
    return parts


def _read_preset(tree: Tree, classes: bool) -> TableMachine:
    preset = build(TableClassifier if classes else TableRegressor, tree["parameters"])
    vars(preset).update(read_fields(tree, INPUTS, features=(tree["n_features"],)))
    return preset
