"""Where a fitted model computes."""

from dataclasses import dataclass

from ridgeless.engine.context import Context
from ridgeless.engine.hardware import resolve_device
from ridgeless.engine.sizes import parse_bytes


@dataclass(frozen=True)
class Resources:
    """The user's `device` and `memory`. They belong to one computer, so a model's file leaves them out."""

    device: str = "auto"
    memory: int | str = "auto"

    @property
    def budget(self) -> int | None:
        is_auto = isinstance(self.memory, str) and self.memory == "auto"
        return None if is_auto else parse_bytes(self.memory)

    def context(self) -> Context:
        # A model that was fitted on a GPU still predicts on a computer without that GPU.
        return Context.detect(resolve_device(self.device, fall_back=True), self.budget)
