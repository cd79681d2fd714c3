"""Errors and warnings for the user. Any other exception, but for the system's own, is a bug in ridgeless."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_LIBRARIES = ("ridgeless", "sklearn", "contextlib")


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the remedy."""


class NoSuchColumnError(InputError):
    """A table lacks a column. In a file, the cause may be that another row was taken for the header."""


@contextmanager
def checking_input() -> Iterator[None]:
    """Run another library's check of the user's input, and raise what it finds as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line, however deep inside ridgeless its cause lies."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def some(names: Sequence[str], most: int = 8) -> str:
    """List the names, or the first few if there are many."""
    if len(names) <= most:
        return ", ".join(names)
    shown = names[: most - 2]
    return f"{', '.join(shown)} and {len(names) - len(shown):,} more"


def ranges(numbers: Iterable[int]) -> str:
    """Write rising numbers in the form "3, 7-9"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
