"""A command that torchrun has started several times over."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import timedelta

from ridgeless.errors import InputError

# How long a process waits for one that is alive but silent. One that has died is noticed at once.
_TIMEOUT = timedelta(minutes=30)


def is_shared() -> bool:
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def leads() -> bool:
    return not is_shared() or os.environ["RANK"] == "0"


@contextmanager
def process_group(device: str) -> Iterator[None]:
    """Join the other processes, if there are any. All but the first print nothing except errors."""
    with ExitStack() as stack:
        if is_shared():
            import torch

            on_gpu = device != "cpu" and torch.cuda.is_available()
            if on_gpu:
                number = int(os.environ.get("LOCAL_RANK", 0))
                cards = torch.cuda.device_count()
                if number >= cards or ":" in device:
                    raise InputError(
                        f"Each process needs a GPU of its own, and this host has {cards}. Give torchrun "
                        "--nproc-per-node=gpu and name no GPU in --device, or give --device cpu."
                    )
                torch.cuda.set_device(number)
            torch.distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_TIMEOUT)
            stack.callback(torch.distributed.destroy_process_group)
        if not leads():
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield
