from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from ridgeless.cli import options
from ridgeless.cli.output import print_fields, print_json


def compress(
    model_file: options.ModelFile,
    centers: Annotated[int, Option(min=1, metavar="M", help="The number of centres.")],
    output: Annotated[Path, Option("--output", "-o", metavar="SMALL", help="Save the small model here.")],
    memory: options.Memory = "auto",
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Make a smaller, quicker model, and say how far its predictions moved.

    \b
    Examples:
      ridgeless compress houses.safetensors --centers 500 -o small.safetensors
    """
    from ridgeless.atomic import check_output

    check_output(output, [str(model_file)], "-o")

    from ridgeless.cli.holdings import holdings, left_out
    from ridgeless.engine.sizes import format_bytes
    from ridgeless.estimators.saving import compress_saved
    from ridgeless.storage.files import write_saved

    large = options.open_model(model_file, memory, device)
    small = compress_saved(large, centers)
    write_saved(small, output)
    change = small.model.compression
    assert change is not None
    if as_json:
        print_json(asdict(change) | {"holds": holdings(small.model)})
        return
    labels = "" if change.changed_labels is None else f"; {change.changed_labels:.2%} of the predictions changed"
    print_fields(
        {
            "centres": f"{change.n_centers:,}, from {change.n_before:,}",
            "change": f"rms {change.rms_change:.2%} of the scores' spread, at most {change.max_change:.2%}, on "
            f"{change.n_checked:,} left-out points{labels}",
            "left out": left_out(large.model),
            "holds": holdings(small.model),
            "saved": f"{output}, {format_bytes(output.stat().st_size)}, from {format_bytes(model_file.stat().st_size)}",
        }
    )
