"""A kernel's arguments as an estimator's nested parameters, such as `kernel__scale` or `kernel__left__period`."""

from typing import Any

from ridgeless.kernels import Kernel
from ridgeless.kernels.names import resolve_kernel


def nested_parameters(kernel: object, prefix: str = "kernel__") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in kernel.arguments().items() if isinstance(kernel, Kernel) else ():
        found |= {prefix + name: value} | nested_parameters(value, f"{prefix}{name}__")
    return found


def with_parameters(kernel: object, parameters: dict[str, Any]) -> Kernel:
    """Return a new kernel, since the old one may be shared. A part is replaced before its own arguments are."""
    kernel = resolve_kernel(kernel)
    changes = {name: value for name, value in parameters.items() if "__" not in name}
    for part in {name.partition("__")[0] for name in parameters if "__" in name}:
        inner = {name.partition("__")[2]: value for name, value in parameters.items() if name.startswith(part + "__")}
        changes[part] = with_parameters((kernel.arguments() | changes).get(part), inner)
    return kernel.with_arguments(**changes)
