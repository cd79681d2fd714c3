from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ridgeless.cli import options
from ridgeless.cli.output import complain, print_fields
from ridgeless.errors import InputError


@options.reads_data
def report(
    model: options.Model,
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
    check_output(output, [model, data, target], "-o")
    if not is_stream(output) and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, and {output} is not named like one. Use a name like report.html.")

    from ridgeless.cli.batches import Reader
    from ridgeless.inspection.page.evidence import given_evidence
    from ridgeless.inspection.page.render import render

    parts = options.open_model(model, memory, device)
    given = None
    if data is not None:
        given = given_evidence(parts, Reader.of(parts, reading).to_score(data, target))
    page, notes = render(parts, given, model.name, "standard input" if data == "-" else data and Path(data).name)
    with atomic_write(output) as file:
        file.write(page.encode())
    for note in notes:
        complain("note", note)
    if not is_stream(output):
        print_fields({"saved": str(output)})
