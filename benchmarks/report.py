"""The time that `ridgeless report` takes for an exact model of California housing's 20,640 rows.

python benchmarks/report.py
python benchmarks/report.py --model houses.safetensors --data sold-later.csv
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def run(*arguments):
    """Return the seconds on the clock and of the processor, imports included."""
    started, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, "-m", "ridgeless", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - started, used


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="report on this model, and fit none")
    parser.add_argument("--data", help="judge the model on these rows, and not on left-out ones")
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        model, page = given.model or Path(folder, "model.safetensors"), Path(folder, "report.html")
        if not given.model:
            table = Path(os.environ["RIDGELESS_DATA"], "tables/california_housing.csv")
            run("fit", table, "--target", "median_house_value", "--centers", "all", "-o", model)
        seconds, used = run("report", model, *filter(None, [given.data]), "-o", page)
        print(f"report: {seconds:.1f} s, {used:.1f} s of processor time, {page.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
