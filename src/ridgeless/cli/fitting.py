"""The work of `ridgeless fit`, once its options are read: make the job, run it, save the model and say how it went."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from ridgeless.cli import launch, wording
from ridgeless.cli.batches import Reader
from ridgeless.cli.holdings import holdings
from ridgeless.cli.output import print_fields, print_json
from ridgeless.cli.training import TrainingData
from ridgeless.engine import mapped
from ridgeless.errors import InputError, checking_input
from ridgeless.estimators import TableClassifier, TableRegressor, save
from ridgeless.estimators.wrapping import array_estimator, built
from ridgeless.fitting.automatic import Job, Options, job_for
from ridgeless.fitting.rows import Examples
from ridgeless.fitting.slips import without_slips
from ridgeless.fitting.table import table_job
from ridgeless.inspection import summary
from ridgeless.inspection.decisions import with_threshold
from ridgeless.inspection.evidence import given_evidence
from ridgeless.model.model import Model
from ridgeless.tables.reading import ReadOptions


@dataclass(frozen=True)
class TestData:
    path: str
    target: str | None
    reading: ReadOptions


def run_fit(
    data: TrainingData, options: Options, test: TestData | None, output: Path | None, dry_run: bool, as_json: bool
) -> None:
    job = _job(data, options)
    # Mistakes in the test data or the options should show before the wait, and before anything is printed.
    test_batches = _test_batches(data, job, test)
    plan = job.plan()
    result = _summary_of_data(data, job, options)
    fields = wording.of_data(result, data.dataset.name, data.why)

    if dry_run:
        result |= asdict(plan)
        fields["plan"] = str(plan)
    else:
        checkpoint = None if options.checkpoint is None else Path(options.checkpoint)
        has_checkpoint = checkpoint is not None and checkpoint.exists()
        if checkpoint is not None:
            resumes = has_checkpoint and plan.solver != "direct"  # A direct solver has no passes to go on from.
            fields["checkpoint"] = f"{'going on from' if resumes else 'saving to'} {checkpoint}"
        # The fit may yet refuse a checkpoint, and that refusal should stand alone.
        if not has_checkpoint and not as_json:
            print_fields(fields)
            fields = {}
        started = time.perf_counter()
        model = with_threshold(job.fit(), job.examples, options.threshold, np.ones(len(data.dataset.y_train)))
        model = _with_file_rows(model, data)
        result["fit_seconds"] = time.perf_counter() - started
        result |= _summary_of_fit(model, data, test_batches, output, options)
        fields |= wording.of_fit(result)
        if output is not None:
            fields["holds"] = holdings(model)
        fields["saved"] = str(output or "no; -o MODEL saves the model")

    if as_json:
        print_json(result)
    else:
        print_fields(fields)


def _job(data: TrainingData, options: Options) -> Job:
    x = data.dataset.x_train
    y = data.dataset.y_train
    if data.roles is not None:
        table: Any = x
        return table_job(table, y, data.target, data.inputs, data.roles, options, where=data.dataset.name)
    if options.time_limit:
        raise InputError("--time-limit needs a table, such as a CSV file. For arrays, --centers M bounds the time.")
    for name in ("loss", "threshold", "text_model"):
        if getattr(options, name) != getattr(Options, name):
            raise InputError(f"`{name}` needs a table, such as a CSV file. Leave it out.")
    with checking_input():
        dtypes = mapped.DTYPES if mapped.is_mapped(x) else [np.float64, np.float32]
        x = check_array(x, accept_sparse="csr", dtype=dtypes, input_name="X")
    x = sparse.csr_array(x) if sparse.issparse(x) else x
    examples = Examples.of(x, y, np.ones(len(y)), data.inputs, lambda _: data.target)
    if options.is_tuned:
        examples = without_slips(examples)
    return job_for(examples.weighted_by_class(options.class_weight), None, options)


def _test_batches(data: TrainingData, job: Job, test: TestData | None) -> list[tuple[Any, Any]]:
    inputs = job.examples.inputs
    if test is not None:
        batches = Reader(inputs, data.target, test.reading).to_score(test.path, test.target)
        return [(batch.x, batch.y) for batch in batches]
    if data.dataset.x_test is None or not launch.leads():
        return []
    return [(inputs.encode(data.dataset.x_test), data.dataset.y_test)]


def _summary_of_data(data: TrainingData, job: Job, options: Options) -> dict[str, Any]:
    roles = data.roles
    has_score = options.is_tuned or (roles is not None and roles.splitter is not None)
    result: dict[str, Any] = {
        "task": data.task,
        "target": data.target.name,
        "n_train": len(data.dataset.y_train),
        "n_features": job.n_features,
        "notes": data.notes + (data.hints if has_score else []) + job.notes,
        "skipped_rows": data.skipped,
        "kernel": options.kernel or "laplace",
        "tuned": options.is_tuned,
        "class_weight": options.class_weight,
    }
    if data.dataset.note:
        result["note"] = data.dataset.note
    if roles is not None:
        result |= summary.of_columns(job.examples.inputs.encoding)
        result["dropped"] |= dict.fromkeys(roles.ignore, "named in --ignore")
        if roles.group is not None:
            result["dropped"][roles.group] = "named in --group"
    return result


def _summary_of_fit(
    model: Model, data: TrainingData, test_batches: list[tuple[Any, Any]], output: Path | None, options: Options
) -> dict[str, Any]:
    """Save the model before it is tested, so that nothing is lost if the test fails."""
    if output is not None:
        save(_estimator(model, data, replace(options, verbose=False)), output)
    result = summary.of_fit(model) | summary.of_validation(model) | summary.of_importances(model)
    if model.validation is not None:
        result["group"] = data.roles and data.roles.group
        result["time"] = data.roles and data.roles.time
    if test_batches:
        score = given_evidence(model, test_batches, intervals=False).score(model)
        result["n_test"] = score.n_rows
        result[f"test_{summary.error_name(model.target)}"] = score.error
    return result


def _with_file_rows(model: Model, data: TrainingData) -> Model:
    if model.data is None or data.file_rows is None:
        return model
    return replace(model, data=replace(model.data, file_rows=data.file_rows[model.data.positions]))


def _estimator(model: Model, data: TrainingData, options: Options) -> Any:
    """Return the estimator that would make this model in Python."""
    inputs = model.inputs
    if data.roles is None:
        return array_estimator(model, options)
    names = np.array(inputs.column_names, dtype=object)  # An array for this model has the columns that it uses.
    model = replace(model, inputs=replace(inputs, width=len(names), names=names))
    target = data.target.name
    reading = {
        "decimal": inputs.reading.decimal,
        "date_order": inputs.reading.date_order,
        "missing": inputs.reading.missing,
    }
    roles = replace(
        data.roles,
        categorical=[name for name in data.roles.categorical if name != target],
        keep=[name for name in data.roles.keep if name != target],
    )
    parameters = vars(options) | vars(roles) | reading | {"target": target}
    return built(TableClassifier if model.target.classifies else TableRegressor, parameters).wrap(model)
