"""A fit's latest coefficients, in a file from which any number of processes can go on."""

import json
from importlib.metadata import version
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ridgeless.atomic import atomic_write, check_output
from ridgeless.errors import InputError
from ridgeless.fitting.signature import Signature, first_difference

FORMAT = 1
_REMEDY = "A checkpoint serves one fit. To start afresh, delete it or give checkpoint another path."


class Checkpoint:
    """Targets with different ridges are fitted in parts, and each part has its own `guess`.

    A fit verifies a guess before it uses it, so no file can make the answer wrong.
    """

    def __init__(self, path: str | Path, signature: Signature) -> None:
        self._path = Path(path).expanduser()
        self._signature = signature
        check_output(self._path, option="checkpoint")
        # An empty file is what mktemp leaves.
        has_contents = self._path.exists() and self._path.stat().st_size > 0
        self._guesses = self._read() if has_contents else {}

    def guess(self, part: int, shape: tuple[int, int]) -> Tensor | None:
        """A search that ends differently this time can cut other parts."""
        guess = self._guesses.get(f"guess.{part}")
        return guess if guess is not None and guess.shape == shape else None

    def write(self, part: int, guess: Tensor) -> None:
        self._guesses[f"guess.{part}"] = guess.cpu().contiguous()
        metadata = {
            "ridgeless_checkpoint": str(FORMAT),
            "ridgeless_version": version("ridgeless"),
            "problem": json.dumps(self._signature),
        }
        with atomic_write(self._path) as file:
            file.write(save(self._guesses, metadata))

    def _read(self) -> dict[str, Tensor]:
        try:
            with safe_open(self._path, "pt") as file:
                metadata = file.metadata() or {}
                number = int(metadata["ridgeless_checkpoint"])
                if number <= FORMAT:
                    signature = dict(json.loads(metadata["problem"]))
                    guesses = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise InputError(f"{self._path} is not a ridgeless checkpoint, or is damaged. {_REMEDY}") from None
        if number > FORMAT:
            raise InputError(
                f"{self._path} has the newer checkpoint format {number}. This release reads formats up to "
                f"{FORMAT}. Upgrade ridgeless."
            )
        name = first_difference(self._signature, signature)
        if name:
            raise InputError(f"The checkpoint {self._path} is from a fit with another {name}. {_REMEDY}")
        return guesses
