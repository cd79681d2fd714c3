import os
import subprocess
import sys
from pathlib import Path


def test_two_collections_list_the_same_tests(request):
    """pytest-xdist refuses to run if its workers disagree. A collection takes seconds, so the clocks differ too."""

    def collect(seed):
        command = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", "-p", "no:cacheprovider"]
        command.append("--assert=plain")
        environment = os.environ | {"PYTHONHASHSEED": seed}
        done = subprocess.run(
            command, cwd=Path(__file__).parent.parent, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
        return [line for line in done.stdout.splitlines() if "::" in line]

    first = collect("1")
    assert len(first) > 1000
    own = [item.nodeid for item in request.session.items]
    assert first == (own if len(own) == len(first) else collect("2"))  # A run of all tests is itself a collection.
