"""Where, and within what limits, a computation runs."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch

from ridgeless.engine.hardware import Hardware, free_memory, usable_threads
from ridgeless.engine.processes import ALONE, ProcessGroup
from ridgeless.kernels.matmul import full_precision

_AUTO_SHARE_OF_FREE_MEMORY = 0.8

Seed = int | np.random.RandomState | None


@dataclass(frozen=True)
class Context:
    """The device, the memory, the process group and the seed, which travel together."""

    device: torch.device
    memory: int  # This is each process's limit, in bytes.
    hardware: Hardware
    budget: int | None = None  # This is the user's limit, in bytes. None stands for "auto".
    group: ProcessGroup = ALONE
    seed: Seed = 0

    @classmethod
    def detect(
        cls, device: torch.device, budget: int | None = None, group: ProcessGroup = ALONE, seed: Seed = 0
    ) -> "Context":
        return cls(device, 0, Hardware.of(device), budget, group, seed).measured()

    def measured(self) -> "Context":
        """Measure the free memory now. A group must make one plan, so all take the figures of the poorest."""
        card = torch.cuda.get_device_properties(self.device).uuid if self.device.type == "cuda" else None
        place = (socket.gethostname(), str(card))
        sharers = self.group.gather(place).count(place)
        free = free_memory(self.device) // sharers
        own = int(_AUTO_SHARE_OF_FREE_MEMORY * free) if self.budget is None else min(self.budget, free)
        offers = self.group.gather((own, self.hardware))
        memory, hardware = min(offers, key=lambda offer: offer[0])
        return replace(self, memory=memory, hardware=hardware)

    @cached_property
    def rng(self) -> np.random.Generator:
        """The random numbers. A copy of the context draws them from the seed anew."""
        from sklearn.utils import check_random_state

        return np.random.default_rng(check_random_state(self.seed).randint(2**31))

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Give torch the precision and the threads for our work, and restore the caller's afterwards."""
        _prepare_for_forks()
        callers = torch.get_num_threads()
        usable = usable_threads()
        try:
            if usable < callers:
                torch.set_num_threads(usable)
            with full_precision(self.device):
                yield
        finally:
            if usable < callers:
                torch.set_num_threads(callers)


@cache
def _prepare_for_forks() -> None:
    """A forked child has none of its parent's OpenMP threads, and would wait for them for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
