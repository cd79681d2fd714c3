"""What a model would have said without some of its examples, with the settings that it chose."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from ridgeless.errors import InputError, warn
from ridgeless.fitting.average.members import MemberFitter, MemberSettings
from ridgeless.fitting.average.parts import Part
from ridgeless.fitting.gp.classification import fit_gp_classification
from ridgeless.fitting.gp.common import Learning
from ridgeless.fitting.holdout import random_folds
from ridgeless.fitting.rows import Examples, merge_repeats, pool
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Training
from ridgeless.inspection.closed_forms import ClosedForms
from ridgeless.inspection.requirements import require_data
from ridgeless.model.average import Average, Member
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.target import Classes
from ridgeless.model.training_rows import TrainingRows, at_most

Predictor = Callable[[Array], Array]  # It maps features to outputs.

MOST_REFITTED_ROWS = 8000
_FOLDS = 5
# With more rows, leaving out each in turn is left to an average's heaviest member.
_ALL_MEMBERS_UP_TO = 5000


def features_of(model: Model, data: TrainingRows, places: Array) -> Array:
    return model.function.rows[data.rows[places]]


def refit(model: Model, data: TrainingRows, places: Array) -> Predictor:
    """Fit the examples at these places, or a sample of them."""
    places = at_most(places, MOST_REFITTED_ROWS)
    examples = Examples.of_columns(features_of(model, data, places), data.targets[places], data.weights[places])
    if isinstance(model.function, Average):
        return _refit_average(model, model.function, examples)
    if _has_logistic_likelihood(model):
        return _refit_gp_classifier(model, examples)
    rows = merge_repeats(examples)
    forms = closed_forms(model)
    function = forms.fit(rows.x, rows.targets, rows.weights)
    return lambda x: model.target.outputs(function.predict(x, forms.context))


def left_out_outputs(model: Model) -> Array:
    """Return the outputs of every example from a fit without it or its copies."""
    data = require_data(model, "Left-out predictions")
    if not data.rows.any():
        raise InputError("Leaving rows out needs at least 2 distinct rows, and the model has one.")
    warn_if_renumbered(data)
    if isinstance(model.function, Average):
        outputs = _left_out_of_average(model, model.function)[data.rows]
    elif _has_logistic_likelihood(model):  # It has no left-out scores in closed form.
        outputs = np.nan * model.target.truth(data.targets)
    else:
        outputs = model.target.outputs(_left_out_scores(model, data))
    for train, test in random_folds(data, np.isnan(outputs[:, 0]), _FOLDS):
        outputs[test] = refit(model, data, train)(features_of(model, data, test))
    return outputs


def closed_forms(model: Model) -> ClosedForms:
    return ClosedForms(model.function.equations, model.function.context(model.resources))


def warn_if_renumbered(data: TrainingRows) -> None:
    if data.renumbered:
        warn(
            "This model's file is from an earlier release, and does not say which rows were repeats or had no weight. "
            "Training rows are numbered as in X_fit_. Fit again for their own numbers."
        )


def _has_logistic_likelihood(model: Model) -> bool:
    return model.likelihood is not None and model.target.classifies


def _left_out_scores(model: Model, data: TrainingRows) -> Array:
    """Scores from the caller's folds are not used, since a label is best judged by all the other rows."""
    scores = np.full(data.targets.shape, np.nan)
    if model.validation is not None and model.validation.by == "row":
        scores = model.validation.scores[data.positions]
    unknown = np.isnan(scores[:, 0])
    geometry = model.geometry()
    wanted = np.isin(geometry.places(), data.rows[unknown])
    _, means, _ = pool(data.rows, data.targets, data.weights)
    scores[unknown] = closed_forms(model).left_out(geometry, means, wanted)[data.rows[unknown]]
    return scores


def _left_out_of_average(model: Model, average: Average) -> Array:
    geometry = model.geometry()

    def left_out(member: Member) -> torch.Tensor:
        # The member's own targets, which for a logistic one are a Newton step's, are y = f(x) + ridge·α/w.
        function = member.machine.expansion
        equations = member.machine.equations
        fitted = function.predict(average.rows, geometry.context)
        targets = fitted + member.ridge * (function.coef / equations.weights[:, None])
        everyone = np.ones(len(targets), dtype=bool)
        return torch.from_numpy(ClosedForms(equations, geometry.context).left_out(geometry, targets, everyone))

    if len(average.rows) > _ALL_MEMBERS_UP_TO:
        return average.mixture.alone().outputs([left_out(average.members[0])]).numpy()
    return average.mixture.outputs([left_out(member) for member in average.members]).numpy()


def _refit_average(model: Model, average: Average, examples: Examples) -> Predictor:
    mixture = average.mixture
    context = model.resources.context()
    rows = merge_repeats(examples)
    part = Part.whole(rows, model.target.loss.aims_at_quantile)
    if mixture.transform is not None:
        part = part.under(mixture.transform)
    fitter = MemberFitter(
        rows.x, replace(Settings.of({}), context=context, linear=average.equations.linear), model.target, []
    )
    functions = []
    for place, member in enumerate(average.members):
        link = mixture.links[place] if mixture.links else None
        chosen = MemberSettings(
            member.name, member.machine.expansion.kernel, member.ridge, link, None, member.error_size
        )
        functions.append(fitter.refit(chosen, part))
    return lambda x: mixture.outputs([torch.from_numpy(one.predict(x, context)) for one in functions]).numpy()


def _refit_gp_classifier(model: Model, examples: Examples) -> Predictor:
    """The examples may lack some classes."""
    truth = model.target.truth(examples.targets)
    places = truth.argmax(axis=1)
    seen = np.unique(places)
    among_all = np.eye(truth.shape[1])[seen]
    if len(seen) == 1:
        return lambda x: np.tile(among_all, (x.shape[0], 1))
    equations = model.function.equations
    settings = replace(
        Settings.of({"bandwidth": 1.0, "centers": "auto"}),
        kernel=equations.kernel.formula,
        fit_intercept=equations.fit_intercept,
        resources=model.resources,
        context=model.resources.context(),
    )
    target = Classes(seen)
    examples = replace(examples, targets=target.encode(places), target=target)
    fitted = fit_gp_classification(Training.of(examples, settings), Learning(optimize=False, scale_each_column=False))
    return lambda x: fitted.outputs(x) @ among_all
