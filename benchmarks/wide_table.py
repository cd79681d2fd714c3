"""Time `ridgeless fit` on tables of 50 rows and more and more columns.

python benchmarks/wide_table.py [COLUMNS ...]
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from ridgeless.cli import main as ridgeless


def cpu_seconds(*arguments):
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors := io.StringIO()):
        try:
            ridgeless(list(arguments))
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(errors.getvalue()) from None
    return time.process_time() - started


def with_start_up(*arguments):
    """Return the least CPU time of three runs of the whole command."""
    times = []
    for _ in range(3):
        before = os.times()
        subprocess.run([sys.executable, "-m", "ridgeless", *arguments], check=True, capture_output=True)
        after = os.times()
        times.append(after.children_user + after.children_system - before.children_user - before.children_system)
    return min(times)


def main(widths):
    print("columns  read (CPU s)  read and fit (CPU s)  with start-up (CPU s)")
    with tempfile.TemporaryDirectory() as folder:
        for place, width in enumerate([5, *widths]):
            # Columns of unlike scale are each scaled on their own, which is the slower way.
            rng, path = np.random.default_rng(0), str(Path(folder, "wide.csv"))
            x = rng.standard_normal((50, width)) * np.logspace(0, 3, width)
            pd.DataFrame(x.round(4)).add_prefix("x").assign(target=x[:, 0] + x[:, 1]).to_csv(path, index=False)
            times = cpu_seconds("fit", path, "--dry-run"), cpu_seconds("fit", path)
            if place:  # The first run pays for the imports.
                print(f"{width:7,}{times[0]:14.2f}{times[1]:22.2f}{with_start_up('fit', path):23.2f}", flush=True)


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [5, 3000, 30_000])
