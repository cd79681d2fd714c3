import importlib
import runpy
import shlex
import sys
import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from ridgeless.cli import options
from ridgeless.cli.fit import TaskOption
from ridgeless.cli.output import complain, print_fields, printable
from ridgeless.errors import InputError, ranges

if TYPE_CHECKING:
    from ridgeless.cli.training import TrainingData
    from ridgeless.files.dataset import Dataset

app = Typer(no_args_is_help=True, help="Repeat the experiments of Belkin, Ma and Mandal (2018).")

Scale = Annotated[str, Option(help="quick (minutes), standard (about an hour) or paper (the paper's sizes).")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder for the results. An earlier run there resumes.")]
Seed = Annotated[int, Option(help="The first random seed.")]
_FOLDER = Path("ridgeless-lab")


def _several(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=f"{help} Repeat it, or separate values by commas.")


Kernels = Annotated[list[str] | None, _several("NAME", "laplace, gaussian, ..., or your own as FILE.py:NAME.")]
Bandwidths = Annotated[list[str] | None, _several("SIGMA", "Run each kernel at this bandwidth.")]
Noise = Annotated[list[str] | None, _several("SHARE", "The share of labels to draw again, as 0.3 or 30%.")]
Sizes = Annotated[list[str] | None, _several("N", "The number of training rows.")]
Seeds = Annotated[list[str] | None, Option(metavar="N", help="How many seeds to run, or a list such as 0,4,7.")]
MaxEpochs = Annotated[int | None, Option(metavar="N", help="The most epochs to train for, in place of the scale's.")]
Overfit = Annotated[bool, Option(help="Whether noise, norm and high-noise train by SGD beside the interpolants.")]
Task = Annotated[TaskOption, Option(help="How to fit your own target. By default it follows from the target.")]


@app.command("list")
def list_experiments() -> None:
    """Name each experiment and its question.

    \b
    Example:
      ridgeless lab list
    """
    from ridgeless.lab.experiments import EXPERIMENTS

    print_fields({name: experiment.question for name, experiment in EXPERIMENTS.items()})


@app.command()
def run(
    experiments: Annotated[list[str], Argument(metavar="EXPERIMENT...", help="See `ridgeless lab list`.")],
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="Whatever `fit` takes, in place of the paper's sets.")
    ] = None,
    target: options.Target = None,
    task: Task = TaskOption.auto,
    scale: Scale = "quick",
    folder: Folder = _FOLDER,
    seed: Seed = 0,
    kernel: Kernels = None,
    bandwidth: Bandwidths = None,
    noise: Noise = None,
    sizes: Sizes = None,
    seeds: Seeds = None,
    max_epochs: MaxEpochs = None,
    overfit: Overfit = True,
    ignore: options.Ignore = None,
    keep: options.Keep = None,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    sheet: options.Sheet = None,
    header_row: options.HeaderRow = None,
    last_row: options.LastRow = None,
    missing: options.Missing = None,
) -> None:
    """Run experiments, on the paper's data or yours, and write report.html.

    \b
    Examples:
      ridgeless lab run noise norm
      ridgeless lab run noise --kernel matern32,laplace --noise 0,30% --seeds 3
      ridgeless lab run ridge --data embeddings.npz -o ridge-results
      ridgeless lab run noise --data penguins.csv --target species
    """
    from rich.console import Console
    from rich.progress import track

    from ridgeless.cli.training import TargetOptions, read_training
    from ridgeless.datasets.catalogue import LOADERS
    from ridgeless.lab.experiments import find_experiment
    from ridgeless.lab.folder import open_folder
    from ridgeless.lab.options import Variations
    from ridgeless.lab.report import run_into
    from ridgeless.lab.runner import Runner
    from ridgeless.tables.roles import Roles

    chosen = {name: find_experiment(name) for name in experiments}
    seed_list = _numbers("seeds", seeds, int)
    varied = Variations.checked(
        seed,
        [_find_kernel(text) for text in _split(kernel)] or None,
        _numbers("bandwidth", bandwidth, float),
        _numbers("noise", noise, _share),
        _numbers("sizes", sizes, int),
        seed_list[0] if seed_list and len(seed_list) == 1 else seed_list,
        max_epochs,
        overfit,
        task.value,
    )
    source: str | Dataset | None = data and data.lower()
    if data and (source not in LOADERS or Path(data).is_file()):
        style = options.read_options(decimal, date_order, encoding, separator, sheet, header_row, last_row, missing)
        roles = Roles(ignore or (), keep or (), categorical or ())
        training = read_training(data, TargetOptions(target, task.value), roles, style)
        source = _as_arrays(training)
        varied = replace(varied, task=training.task)
    elif target:
        raise InputError("--target names a column of your own file. Give that file with --data.")
    runner = Runner(scale, varied, source, folder / "cells")
    open_folder(folder)

    arguments = _as_arguments(data=data, target=target, task=None if task is TaskOption.auto else task.value)
    arguments += _as_arguments(decimal=decimal, date_order=date_order, encoding=encoding, separator=separator)
    arguments += _as_arguments(sheet=sheet, header_row=header_row, last_row=last_row, missing=missing)
    arguments += _as_arguments(scale=scale, seed=seed, max_epochs=max_epochs)
    arguments += _as_arguments(kernel=kernel, bandwidth=bandwidth, noise=noise, sizes=sizes, seeds=seeds)
    arguments += _as_arguments(ignore=ignore, keep=keep, categorical=categorical)
    arguments += [] if overfit else ["--no-overfit"]
    told: set[str] = set()
    for name, experiment in chosen.items():
        runner.track = partial(
            track,
            description=name,
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        command = shlex.join(["ridgeless", "lab", "run", name, *arguments])
        _print_results(run_into(folder, experiment, runner, command))
        for absent in runner.missing.keys() - told:
            complain("warning", runner.missing[absent])
            told.add(absent)
    print(f"\nOpen {printable(folder / 'report.html')}")


@app.command()
def paper(scale: Scale = "quick", folder: Folder = _FOLDER, seed: Seed = 0, seeds: Seeds = None) -> None:
    """Run all fifteen experiments, and write report.html.

    \b
    Examples:
      ridgeless lab paper
      ridgeless lab paper --scale standard -o standard
    """
    from ridgeless.lab.experiments import EXPERIMENTS

    run(list(EXPERIMENTS), scale=scale, folder=folder, seed=seed, seeds=seeds)


def _print_results(results: dict[str, Any]) -> None:
    from ridgeless.lab.wording import SETTINGS, describe_counts, describe_figure

    for claim in results["claims"]:
        print(f"{claim['outcome']:<10}{claim['id']:<28}{claim['claim']}")
        for setting, counts in claim["by_setting"].items():
            print(f"  in {SETTINGS[setting]}: {describe_counts(counts)}")
            for case in claim["cases"] + claim["undecided"]:
                if case["setting"] == setting:
                    figure = describe_figure(case)
                    measured = f"{case['measured']} ({figure})" if figure else case["measured"]
                    print(f"    {case['outcome']:<10}{printable(case['case'])}: {printable(measured)}")
    for sentence in results["conclusions"]:
        print(textwrap.fill(printable(sentence), 110, initial_indent="- ", subsequent_indent="  "))
    sys.stdout.flush()


def _split(given: list[str] | None) -> list[str]:
    return [text.strip() for joined in given or () for text in joined.split(",")]


def _numbers(option: str, given: list[str] | None, read: Callable[[str], float]) -> list[float] | None:
    try:
        return [read(text) for text in _split(given)] or None
    except ValueError:
        kind = "whole numbers" if read is int else "numbers"
        raise InputError(f"--{option} takes {kind}, separated by commas; got {','.join(_split(given))!r}.") from None


def _share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _as_arguments(**given: object) -> list[str]:
    """Spell options as the command line takes them, so that the report can say how to run an experiment again."""
    arguments = []
    for option, values in given.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                arguments += [f"--{option.replace('_', '-')}", str(value)]
    return arguments


def _find_kernel(text: str) -> object:
    """Leave a built-in kernel's name as it is, and fetch FILE.py:NAME or MODULE:NAME, a kernel or its class."""
    place, colon, name = text.rpartition(":")
    if not colon:
        return text
    try:
        names = runpy.run_path(place) if place.endswith(".py") else vars(importlib.import_module(place))
        if name in names:
            return names[name]() if isinstance(names[name], type) else names[name]
    except Exception as error:  # the code is the user's, so its failure is not our bug
        raise InputError(f"--kernel {text} cannot be loaded: {type(error).__name__}: {error}") from error
    raise InputError(f"{place} defines no {name!r}. Give --kernel the name of a Kernel class or object in it.")


def _as_arrays(training: "TrainingData") -> "Dataset":
    from ridgeless.tables.encoding import fit_encoding

    data = training.dataset
    x: Any = data.x_train
    y = data.y_train
    notes = [note.rstrip(".") for note in training.notes]
    if training.roles is not None:
        # Without the target: features made from it would carry the clean labels past the added noise.
        encoding, x = fit_encoding(x, None, None, classes=False, keep=training.roles.kept, text=False)
        notes += [f"{name} is dropped: {reason}" for name, reason in encoding.dropped.items()]
        if training.skipped:
            notes.append(f"rows with no target are skipped: {ranges(training.skipped)}")
        if training.task == "classification":
            y = y.astype(str)
    return replace(data, x_train=x, y_train=y, note="; ".join(notes))
