"""The processes that share a fit. Each runs the same code on the same vectors, and holds a share of K."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

from ridgeless.errors import InputError

Item = TypeVar("Item")


@dataclass(frozen=True)
class ProcessGroup:
    """All must call the methods that communicate, in the same order. Alone, those do nothing."""

    rank: int = 0
    size: int = 1

    @classmethod
    def from_torch(cls) -> "ProcessGroup":
        if not (dist.is_available() and dist.is_initialized()):
            raise InputError(
                "distributed=True needs a process group. Start the script with torchrun, and call "
                "torch.distributed.init_process_group() before the fit."
            )
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def owns(self, number: int) -> bool:
        return number % self.size == self.rank

    def own_items(self, items: Sequence[Item]) -> Sequence[Item]:
        """Take this process's share: the items whose position it `owns`."""
        return items[self.rank :: self.size]

    def own_span(self, span: slice) -> slice:
        """Take this process's share, in one piece."""
        count = span.stop - span.start
        start = span.start + count * self.rank // self.size
        stop = span.start + count * (self.rank + 1) // self.size
        return slice(start, stop)

    def sum(self, share: Tensor) -> Tensor:
        """Add up everyone's `share`, in place."""
        self._communicate("all_reduce", share)
        return share

    def broadcast(self, tensor: Tensor, number: int = 0) -> Tensor:
        """Overwrite `tensor` with that of the process which `owns` the number."""
        self._communicate("broadcast", tensor, number % self.size)
        return tensor

    def agree(self, value: Item) -> Item:
        """Return the leader's value. Clocks and round-off differ, and all must take the same branch."""
        box = [value]
        self._communicate("broadcast_object_list", box, 0)
        return box[0]

    def gather(self, value: Item) -> list[Item]:
        values = [value] * self.size
        self._communicate("all_gather_object", values, value)
        return values

    @contextmanager
    def together(self, common: type[Exception] | None = None) -> Iterator[None]:
        """Enclose work without communication, in which one process's error must not leave the others waiting.

        An error of the kind `common` is raised as such in all, so that all can recover from it.
        """
        try:
            yield
        except Exception as error:
            self.gather((type(error).__name__, str(error)))
            raise
        errors = self.gather(("", ""))
        for rank, (kind, message) in enumerate(errors):
            if common and kind == common.__name__:
                raise common(message)
            if kind:
                raise ConnectionAbortedError(
                    f"The fit ended because its process of rank {rank} failed: {message or kind}"
                )

    def _communicate(self, collective: str, *arguments: Any) -> None:
        if self.size == 1:
            return
        try:
            getattr(dist, collective)(*arguments)  # Some builds of torch have none of these.
        except RuntimeError as error:
            raise ConnectionError(
                f"The fit's process of rank {self.rank} lost another of the {self.size}, which has died or does not "
                "answer. Look for its error, and start all again; with a checkpoint the fit resumes. "
                f"torch says: {str(error)[:200]}"
            ) from error


ALONE = ProcessGroup()
