"""Other processes for tests. They are forked from one that has done nothing but import the package, which is slow."""

import multiprocessing
import os
import sys
import textwrap

_CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_CONTEXT.set_forkserver_preload(["pytest", "ridgeless.estimators", "ridgeless.cli.fitting", "forks", "reference"])


def start(code, output=None, **environment):
    """Begin to run the code, and return the process. What it prints goes to `output`.out and .err, if that is given."""
    process = _CONTEXT.Process(target=_run, args=(textwrap.dedent(code), output, dict(os.environ) | environment))
    process.start()
    return process


def exit_codes(processes):
    try:
        for process in processes:
            process.join(600)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def _run(code, output, environment):
    os.environ.clear()
    os.environ.update(environment)
    if output is not None:
        os.dup2(os.open(f"{output}.out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        os.dup2(os.open(f"{output}.err", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    exec(code, {"__name__": "__main__"})
