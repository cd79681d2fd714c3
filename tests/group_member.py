"""One process of a group, for `scale/test_processes.py`."""

import os
import pickle
import signal
from dataclasses import dataclass, field
from unittest.mock import patch

import reference
import torch

from ridgeless import KernelClassifierCV, KernelRegressor
from ridgeless.engine.centres import cost
from ridgeless.kernels import Laplace

WIDE, NARROW = reference.problem(900, 20, targets=2), reference.problem(1100, 3, targets=2)
CASES = {
    "stored": (WIDE, {"solver": "cg"}),
    "partly stored": (WIDE, {"solver": "cg", "dtype": "float64", "memory": "3MB"}),
    "streamed": (NARROW, {"solver": "cg", "ridge": 0.1}),
    "direct": (WIDE, {}),
    "eigenpro": (WIDE, {"solver": "eigenpro", "ridge": 10}),
}
TUNING = {"search_rows": 100, "learn_features": True}
COMMON = {"bandwidth": 4, "tol": 1e-7}


@dataclass(frozen=True)
class Counting(Laplace):
    entries: list = field(default_factory=list)

    def tile(self, x, z):
        self.entries.append(len(x) * len(z))
        return super().tile(x, z)


def entries_computed(distributed):
    model = KernelRegressor(Counting(), solver="cg", tol=0.01, dtype="float64", memory="3MB", distributed=distributed)
    return sum(model.fit(*reference.problem(2000, 20)[:2]).kernel.entries)


def main(rank, size, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=size)
    (x, y, _), seen = WIDE, {}

    def attempt(name, x=x, y=y, **settings):
        try:
            seen[name] = KernelRegressor(**COMMON | settings, distributed=True).fit(x, y).set_params(callback=None)
        except Exception as error:
            seen[name] = error

    for name, (data, settings) in CASES.items():
        attempt(name, *data[:2], **settings, random_state=None)
    seen["tuned"] = KernelClassifierCV(**TUNING, random_state=rank, distributed=True, solver="cg").fit(
        x[:200], y[:200, 0] > 0
    )
    with patch.multiple(cost, _SMALL_FLOPS=0, _folds=lambda *_: [3]):
        attempt("centres", *NARROW[:2], ridge=0.1, centers=30, memory="3MB")
    seen["entries"] = entries_computed(True)
    attempt("other rows", x + (rank == 1))
    attempt("other tol", tol=1e-3 / (rank + 1))
    attempt("bad rows", x * float("nan" if rank == 1 else 1))
    attempt("failing callback", solver="cg", callback=lambda state: rank == 1 and 1 / 0)
    attempt("stopping callback", solver="cg", callback=lambda state: rank == 1 and state.n_iter == 2)
    attempt("resumed", solver="cg", checkpoint=folder / "from-one")

    def finish():
        (folder / f"{rank}.pickle").write_bytes(pickle.dumps(seen))

    def die(state):
        if rank == size - 1 and state.n_iter == 8:
            finish()
            os.kill(os.getpid(), signal.SIGKILL)

    attempt("death", solver="cg", checkpoint=folder / "from-three", callback=die)
    finish()
