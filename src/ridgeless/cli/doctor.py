import platform
from importlib.metadata import PackageNotFoundError, version

import typer

from ridgeless.cli.options import Device
from ridgeless.cli.output import print_fields

_PACKAGES = "ridgeless", "torch", "triton", "llvmlite", "numpy", "scipy", "scikit-learn", "pandas"


def doctor(device: Device = "auto") -> None:
    """Print the versions, the device and the paths in use, and test them in about ten seconds. For bug reports.

    \b
    Example:
      ridgeless doctor
    """
    import torch

    from ridgeless.cli.self_test import CASES, run_case
    from ridgeless.engine.context import Context
    from ridgeless.engine.hardware import resolve_device, usable_threads
    from ridgeless.engine.sizes import format_bytes

    context = Context.detect(resolve_device(device))
    name = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {usable_threads()} thread(s)"
    if context.device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(context.device)
        name = f"{torch.cuda.get_device_name(context.device)}, sm_{major}{minor}, CUDA {torch.version.cuda}"
    print_fields(
        {
            "system": f"Python {platform.python_version()} on {platform.platform()}",
            "versions": ", ".join(map(_version, _PACKAGES)),
            "device": f"{context.device}: {name}, {format_bytes(context.memory)} to use",
        }
    )
    failed = False
    for case in CASES:
        passed, account = run_case(case, context.device)
        print_fields({"ok" if passed else "FAILED": f"{case.name}: {account}"})
        failed |= not passed
    raise typer.Exit(failed)


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"
