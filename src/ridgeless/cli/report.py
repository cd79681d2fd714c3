from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ridgeless.cli import options
from ridgeless.cli.output import complain, print_fields
from ridgeless.errors import InputError


@options.reads_data
def report(
    model_file: options.ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Write the page here, as in report.html.")],
    reading: Any,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Rows with targets that the model has not seen.")
    ] = None,
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="COLUMN", help="If not as in training; for .npy, a file of targets."),
    ] = None,
    memory: options.Memory = "auto",
    device: options.Device = "auto",
) -> None:
    """Write one web page on how good a model is, what it relies on, and which labels look wrong.

    The model is judged on DATA, or without it on training rows that were left out. The page needs no network.

    \b
    Examples:
      ridgeless report houses.safetensors -o report.html
      ridgeless report houses.safetensors sold-later.csv -o report.html
    """
    from ridgeless.atomic import atomic_write, check_output, is_stream

    if data is None and target:
        raise InputError("--target refers to DATA. Give a file of rows after the model.")
    check_output(output, [model_file, data, target], "-o")
    if not is_stream(output) and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, and {output} is not named like one. Use a name like report.html.")

    from ridgeless.cli.batches import Reader
    from ridgeless.inspection.evidence import sampled_evidence
    from ridgeless.inspection.page.render import PageTitles, render

    saved = options.open_model(model_file, memory, device)
    model = saved.model
    given = None
    data_name = None
    reader = Reader(model.inputs, model.target, reading)
    if data is not None:
        batches = reader.to_score(data, target)
        given = sampled_evidence(model, ((batch.x, batch.y) for batch in batches))
        data_name = "standard input" if data == "-" else Path(data).name
    titles = PageTitles(model_file.name, data_name, saved.estimator.kind, saved.release)
    page, notes = render(model, given, titles, *reader.drifts)
    with atomic_write(output) as file:
        file.write(page.encode())
    for note in notes:
        complain("note", note)
    if not is_stream(output):
        print_fields({"saved": str(output)})
