"""What a model's file holds."""

from dataclasses import dataclass
from typing import Any

from ridgeless.model.model import Model


@dataclass(frozen=True, eq=False)
class Recipe:
    """An estimator without its fit."""

    kind: str  # This is the name of its class.
    parameters: dict[str, Any]


@dataclass(frozen=True, eq=False)
class PipelineStep:
    """Each step that is not passed through has its fitted part among the model's `inputs.steps`, in order."""

    name: str
    passes_through: bool = False
    features: Recipe | None = None  # A `TableFeatures` has parameters beside its encoding.


@dataclass(frozen=True, eq=False)
class Saved:
    """A model, with the estimator or the pipeline that `load` wraps it in."""

    model: Model
    estimator: Recipe
    pipeline: list[PipelineStep] | None = None  # These come before the estimator.
    last_name: str = "estimator"  # The estimator has this name in its pipeline.
    release: str = ""  # This release wrote the file.
