"""Run experiments into a folder: a table and figures for each, the claims, and one page."""

import base64
import json
import platform
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from ridgeless.inspection.page.layout import page_environment, render_page
from ridgeless.lab import figures
from ridgeless.lab.claims import count_outcomes
from ridgeless.lab.experiment import Experiment
from ridgeless.lab.experiments import EXPERIMENTS
from ridgeless.lab.folder import MANIFEST, open_folder, write_atomically, write_table
from ridgeless.lab.opening import opening_pictures
from ridgeless.lab.runner import Runner
from ridgeless.lab.wording import SETTINGS, cell_text, describe_counts, describe_figure, label


def run_into(folder: Path, experiment: Experiment, runner: Runner, command: str) -> dict[str, Any]:
    """Run one experiment, and return its results. The folder keeps the other experiments that it holds."""
    manifest = open_folder(folder)
    started = time.perf_counter()
    table = experiment.table(runner)
    write_table(folder / f"{experiment.id}.csv", table)

    summary = experiment.summary(table)
    results = {
        "question": experiment.question,
        "method": experiment.method,
        "paper": experiment.paper,
        "command": command,
        "settings": {
            "scale": runner.scale.name,
            "seed": runner.options.seed,
            "seeds": table["seed"].unique().tolist(),
            "data": table["dataset"].unique().tolist(),
        },
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("ridgeless", "torch", "numpy", "scikit-learn")},
        "figures": list(figures.draw(experiment, table, folder / "figures")),
        "header": [label(column, table) for column in summary],
        "summary": [[cell_text(*item) for item in row.items()] for row in summary.to_dict("records")],
        "conclusions": list(experiment.conclude(table)),
        "claims": experiment.judge(table),
        "notes": runner.notes,
        "seconds": round(time.perf_counter() - started, 1),
    }
    manifest["experiments"][experiment.id] = results
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1))
    _write_report(folder, manifest["experiments"])
    return results


def _write_report(folder: Path, found: dict[str, Any]) -> None:
    experiments = {name: found[name] for name in EXPERIMENTS if name in found}
    claims = [claim for experiment in experiments.values() for claim in experiment["claims"]]
    write_atomically(folder / "claims.json", json.dumps(claims, indent=1))

    opening = opening_pictures()
    for picture in opening:
        (folder / "figures" / picture.file).write_bytes(picture.png)

    def embed(name: str) -> str:
        path = folder / "figures" / Path(name).name
        return base64.b64encode(path.read_bytes()).decode() if path.exists() else ""

    # The first release's claims do not say in which setting a case was tested.
    cases = [case for claim in claims if "by_setting" in claim for case in claim["cases"] + claim["undecided"]]
    values = {"experiments": experiments, "totals": count_outcomes(cases), "opening": opening, "embed": embed}
    write_atomically(folder / "report.html", render_page(_environment(), "report.html.jinja", values))


@cache
def _environment() -> jinja2.Environment:
    """Compile the templates once, since the page is written again after each experiment."""
    environment = page_environment("ridgeless.lab")
    environment.globals |= {
        "SETTINGS": SETTINGS,
        "describe_counts": describe_counts,
        "describe_figure": describe_figure,
    }
    return environment
