"""One method on one problem: all that a measuring process is told."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    data: str
    rows: int
    method: str = "ridgeless"
    kernel: str = "laplace"
    bandwidth: float = 10.0
    ridge: float = 0.0
    tol: float = 1e-3
    memory: str = "auto"  # ridgeless's budget
    max_seconds: float | None = None
    device: str = "cpu"
    repeats: int = 1
