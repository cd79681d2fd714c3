from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ridgeless.cli import options
from ridgeless.cli.output import complain, print_fields, print_grid, print_json, some
from ridgeless.cli.suspects import print_frame
from ridgeless.errors import InputError

if TYPE_CHECKING:
    from ridgeless.cli.batches import Reader
    from ridgeless.inspection.importances import Importances
    from ridgeless.inspection.subject import Subject

_SHOWN_COLUMNS = 20
_EXPLAINED_ROWS = 10


@options.reads_data
def explain(
    model: options.Model,
    reading: Any,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="Rows, as for `predict`.")] = None,
    row: Annotated[
        list[int] | None, Option(metavar="N", help="Explain this row of DATA, by the file's own number. Repeat it.")
    ] = None,
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="COLUMN", help="If not as in training; for .npy, a file of targets."),
    ] = None,
    top: Annotated[int, Option(min=0, metavar="N", help="Name so many training rows for each row.")] = 5,
    memory: options.Memory = "auto",
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Say which columns matter, or why a row got its prediction.

    Without --row, importances are measured on left-out training rows, or on DATA if it has targets. If it has none,
    its first ten rows are explained.

    \b
    Examples:
      ridgeless explain houses.safetensors
      ridgeless explain houses.safetensors new.csv --row 7
    """
    if data is None and (row or target):
        raise InputError("--row and --target refer to DATA. Give a file of rows after the model.")

    from ridgeless.cli.batches import Reader
    from ridgeless.cli.subjects import subject_of_parts
    from ridgeless.inspection.importances import on_left_out_rows

    parts = options.open_model(model, memory, device)
    subject = subject_of_parts(parts)
    reader = Reader.of(parts, reading)
    if data is None:
        _show_importances(on_left_out_rows(subject), as_json)
    elif not row and (target or reader.has_targets(data)):
        _show_importances(_importances_on(subject, reader, data, target), as_json)
    elif as_json:
        print_json({"rows": _explained(subject, reader, data, row, top)})
    else:
        for place, result in enumerate(_explained(subject, reader, data, row, top)):
            print(end="\n" * bool(place))
            _show_row(result, "probability" if subject.calibrated else "score")


def _importances_on(subject: "Subject", reader: "Reader", data: str, target: str | None) -> "Importances":
    import numpy as np

    from ridgeless.cli.scores import class_names
    from ridgeless.inspection.importances import on_given_rows
    from ridgeless.inspection.methods import as_targets
    from ridgeless.inspection.subject import dense
    from ridgeless.tables.labels import spell

    subject.require_narrow()
    batches = [
        (dense(subject.encode(reader.model.encode(batch.x))), batch.y) for batch in reader.to_score(data, target)
    ]
    x, y = (np.concatenate(part) for part in zip(*batches, strict=True))
    if subject.classes is not None:
        names = class_names(reader.model)
        subject = replace(subject, classes=np.array(names))
        y = spell(y.argmax(axis=1) if y.ndim == 2 else y, names)
    return on_given_rows(subject, x, as_targets(subject, x, y))


def _explained(subject: "Subject", reader: "Reader", data: str, rows: list[int] | None, top: int) -> list[Any]:
    import numpy as np

    from ridgeless.cli.subjects import as_in_file, numbered
    from ridgeless.inspection.explanation import explain_rows
    from ridgeless.tables.labels import spell

    results = list[Any]()
    seen = list[int]()
    for batch, numbers in numbered(reader.to_predict(data, None)):
        seen += numbers[[0, -1]].tolist()
        places = np.flatnonzero(np.isin(numbers, rows)) if rows else np.arange(len(numbers))
        if not rows and len(results) + len(places) > _EXPLAINED_ROWS:
            complain("note", f"The first {_EXPLAINED_ROWS} rows are explained. --row chooses others.")
            places = places[: _EXPLAINED_ROWS - len(results)]
            rows = [result["row"] for result in results] or [seen[0]]
        if not len(places):
            continue
        found = explain_rows(subject, subject.encode(reader.model.encode(batch.x))[places], top=top)
        behind = None if found.influences is None else as_in_file(found.influences, reader.model, subject)
        for query, number in enumerate(numbers[places].tolist()):
            result = {"row": number, "prediction": found.prediction[query], "baseline": found.baseline[query]}
            if found.label is not None:
                result["label"] = spell(found.label, reader.model.origin.labels)[query]
            own = None if behind is None else behind[behind["query"] == query].drop(columns="query").to_dict("records")
            results.append(result | {"parts": found.parts.iloc[query].to_dict(), "influences": own})
    for missing in set(rows or ()) - {result["row"] for result in results}:
        raise InputError(f"{data} has no row {missing}. Its rows are numbered from {min(seen)} to {max(seen)}.")
    if subject.record is None and top:
        complain("note", "The model does not hold its training rows and targets, so none can be named.")
    return results


def _show_row(result: dict[str, Any], unit: str) -> None:
    import pandas as pd

    value = f"{result['prediction']:,.6g}"
    print_fields(
        {
            "row": str(result["row"]),
            "prediction": f"{result['label']}, with {unit} {value}" if "label" in result else value,
            "baseline": f"{result['baseline']:,.6g}, the mean over training rows",
        }
    )
    parts = sorted(result["parts"].items(), key=lambda item: -abs(item[1]))
    if rest := parts[_SHOWN_COLUMNS:]:
        parts[_SHOWN_COLUMNS:] = [(f"({len(rest):,} others)", sum(part for _, part in rest))]
    print()
    print_grid([["column", "part"], *([name, f"{part:+,.6g}"] for name, part in parts)])
    if result["influences"]:
        print()
        print_frame(pd.DataFrame(result["influences"]).rename(columns={"row": "training row"}))


def _show_importances(found: "Importances", as_json: bool) -> None:
    if as_json:
        about = {"score": found.score, "n_tested": found.n_tested, "n_fitted": found.n_fitted}
        print_json(about | {"importances": found.table.to_dict("records")})
        return
    lines = [
        [name, f"{value:.4f} ± {error:.4f}", f"{share:.1%}" if share else "none", some([*map(str, others)], 4)]
        for name, value, error, share, others in found.table[:_SHOWN_COLUMNS].itertuples(index=False)
    ]
    header = ["column", "importance", "share", "shared with"][: 3 + any(line[3] for line in lines)]
    print_grid([header, *(line[: len(header)] for line in lines)])
    rows = f"left-out rows, by refits of up to {found.n_fitted:,}" if found.n_fitted else "of the given rows"
    print(f"\nAn importance is the fall in R², from {found.score:.4f}, when the column is shuffled.")
    print(f"It was measured on {found.n_tested:,} {rows}.")
    if len(found.table) > _SHOWN_COLUMNS:
        print(f"--json has all {len(found.table):,} columns.")
