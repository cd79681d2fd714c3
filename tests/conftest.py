import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import forks
import pytest
from hypothesis import settings

# Without it, scikit-learn skips its array API check.
os.environ["SCIPY_ARRAY_API"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection of garbage would go through all the libraries' objects.


@pytest.fixture
def real_data(monkeypatch):
    folder = Path(os.environ.get("RIDGELESS_DATA", TESTS.parent.parent / "shared/data")).resolve()
    if not (folder / "mnist").is_dir():
        pytest.skip("needs the real data sets: set RIDGELESS_DATA")
    monkeypatch.setenv("RIDGELESS_DATA", str(folder))
    return folder


@pytest.fixture
def brief_searches(monkeypatch):
    """Run every stage of a search, but for the fewest rounds. It is for tests that do not judge the choice."""
    monkeypatch.setattr("ridgeless.fitting.selection.features._MAX_RECURSIVE_ROUNDS", 1)
    monkeypatch.setattr("ridgeless.fitting.selection.features._MAX_LIKELIHOOD_ROUNDS", 1)
    monkeypatch.setattr("ridgeless.fitting.selection.search._MIN_STEP_GAIN", 1)
    monkeypatch.setattr("ridgeless.fitting.selection.grid.RIDGES", [0.0, 1e-6, 1e-3, 0.1, 10.0, 1e6])
    monkeypatch.setattr("ridgeless.fitting.local.search._TRIALS_EACH_FORMULA", 1)
    monkeypatch.setattr("ridgeless.fitting.average.evidence.STEPS", 2)
    monkeypatch.setattr("ridgeless.fitting.learning.optimisers._MOST_ITERATIONS", 1)
    monkeypatch.setattr("ridgeless.fitting.learning.starts._MOST_RUNGS", 1)
    monkeypatch.setattr("ridgeless.fitting.learning.starts._MOST_LADDERS", 0)
    monkeypatch.setattr("ridgeless.fitting.gp.search._CHEAP_RESTARTS", ())


@pytest.fixture
def python(tmp_path_factory):
    """Run code in another process, which has imported the package, and return what it printed."""

    def run(code, **environment):
        output = tmp_path_factory.mktemp("process") / "printed"
        (status,) = forks.exit_codes([forks.start(code, output, **environment)])
        assert status == 0, output.with_suffix(".err").read_text()
        return output.with_suffix(".out").read_text()

    return run


@pytest.fixture
def fresh_python():
    """Run code in a new interpreter, and return what it printed. That takes seconds if it imports torch."""

    def run(code, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS.parent / "src")])} | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def cli(capsys):
    """Run the command line, and return its exit status, standard output and standard error."""
    from ridgeless.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
