"""What a fitted function computes once, and uses again."""

from typing import Any


class Kept(dict[Any, Any]):
    """A pickle or a deep copy begins without it."""

    use: tuple[Any, ...] = ()  # This says for which device and budget it was computed, where that matters.

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()
