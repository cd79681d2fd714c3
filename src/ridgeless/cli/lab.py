import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from ridgeless.cli.output import complain, print_fields, printable

app = Typer(no_args_is_help=True, help="Repeat the experiments of Belkin, Ma and Mandal (2018).")

Scale = Annotated[str, Option(help="quick (minutes), standard (about an hour) or paper (the paper's sizes).")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder for the results. An earlier run there resumes.")]
Seed = Annotated[int, Option(help="The first random seed.")]
_FOLDER = Path("ridgeless-lab")


@app.command("list")
def list_experiments() -> None:
    """Name each experiment and its question."""
    from ridgeless.lab.experiments import EXPERIMENTS

    print_fields({name: experiment.question for name, experiment in EXPERIMENTS.items()})


@app.command()
def run(
    experiments: Annotated[list[str], Argument(metavar="EXPERIMENT...", help="See `ridgeless lab list`.")],
    data: Annotated[
        str | None, Option(metavar="DATA", help="An .npz file or a data set, for the paper's sets.")
    ] = None,
    scale: Scale = "quick",
    folder: Folder = _FOLDER,
    seed: Seed = 0,
) -> None:
    """Run experiments, on the paper's data or yours, and write report.html.

    \b
    Examples:
      ridgeless lab run noise norm
      ridgeless lab run ridge --data embeddings.npz -o ridge-results
    """
    from rich.console import Console
    from rich.progress import track

    from ridgeless.cli.data import open_data
    from ridgeless.lab.bench import Bench
    from ridgeless.lab.experiments import EXPERIMENTS
    from ridgeless.lab.folder import open_folder
    from ridgeless.lab.report import run_into

    if unknown := [name for name in experiments if name not in EXPERIMENTS]:
        raise ValueError(f"There is no experiment {unknown[0]!r}. Choose from {', '.join(EXPERIMENTS)}.")
    source: Any = open_data(data) if data and Path(data).is_file() else data
    bench = Bench(scale, seed, source, folder / "cells")
    open_folder(folder)

    options = [*(["--data", data] if data else []), "--scale", scale, "--seed", str(seed)]
    told: set[str] = set()
    for name in dict.fromkeys(experiments):
        bench.track = partial(
            track,
            description=name,
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        for claim in run_into(
            folder, EXPERIMENTS[name], bench, shlex.join(["ridgeless", "lab", "run", name, *options])
        ):
            print(f"{claim['verdict']:<9}{claim['id']:<28}{claim['claim']}", flush=True)
        for missing in bench.missing.keys() - told:
            complain("warning", bench.missing[missing])
            told.add(missing)
    print(f"\nOpen {printable(folder / 'report.html')}")


@app.command()
def paper(scale: Scale = "quick", folder: Folder = _FOLDER, seed: Seed = 0) -> None:
    """Run all thirteen experiments, and write report.html."""
    from ridgeless.lab.experiments import EXPERIMENTS

    run(list(EXPERIMENTS), None, scale, folder, seed)
