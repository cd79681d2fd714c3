"""An average as a `Subject`. The influences of training rows are those in its heaviest member."""

from dataclasses import replace

import numpy as np
import torch

from ridgeless.fitting.average.members import Member, Workshop
from ridgeless.fitting.average.mixture import Mixture
from ridgeless.fitting.average.parts import Part
from ridgeless.fitting.rows import Array, Examples, merge_repeats
from ridgeless.inspection.machine import Machine
from ridgeless.inspection.subject import Predictor, Subject

# With more rows, leaving out each in turn is left to the heaviest member.
_ALL_MEMBERS_UP_TO = 5000


def subject_of_average(subject: Subject, members: list[Member], mixture: Mixture, workshop: Workshop) -> Subject:
    """Take the `subject` that would suit one machine. The workshop has the model's rows."""
    if (record := subject.record) is None:
        return replace(subject, calibrated=True)
    context = workshop.settings.context

    def machine(member: Member) -> Machine:
        return Machine(member.expansion.kernel, member.posterior.ridges, True, False, context)

    def refit(x: Array, targets: Array, weights: Array) -> Predictor:
        outputs = subject.as_outputs(targets)
        columns = 2 * outputs[:, 1:] - 1 if workshop.classes and outputs.shape[1] == 2 else outputs
        rows = merge_repeats(Examples(x, columns, weights, weights > 0, ()))
        part = Part(np.arange(len(rows.x)), (mixture.transform or np.asarray)(rows.targets), rows.weights)
        others = replace(workshop, x=rows.x)
        functions = [others.refit(member, link, part) for member, link in zip(members, mixture.links, strict=True)]
        return lambda new: mixture([torch.from_numpy(one.predict(new, context)) for one in functions]).numpy()

    def left_out_scores(member: Member) -> torch.Tensor:
        # The member's own targets, which for a logistic one are a Newton step's, are y = f(x) + ridge·α/w.
        function = member.expansion
        weights = 1 / member.posterior.inverse_weights
        targets = function.predict(workshop.x, context) + member.ridge * (function.coef.T / weights).T
        geometry = replace(subject.geometry, weights=weights)
        return torch.from_numpy(machine(member).left_out(geometry, targets.reshape(len(weights), -1), weights > 0))

    def left_out() -> Array:
        if len(workshop.x) > _ALL_MEMBERS_UP_TO:
            return mixture.alone(mixture.links[0])([left_out_scores(members[0])]).numpy()[record.rows]
        return mixture([*map(left_out_scores, members)]).numpy()[record.rows]

    def smoother(x: Array, target: int) -> Array:
        return machine(members[0]).smoother(workshop.x, 1 / members[0].posterior.inverse_weights, x, target)

    return replace(subject, refit=refit, left_out=left_out, smoother=smoother, calibrated=True)
