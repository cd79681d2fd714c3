"""Free text as the embedding of a pretrained model. Only a fit that names the model downloads it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from ridgeless.errors import InputError
from ridgeless.kernels.spans import spans
from ridgeless.tables.cells import Array

_TEXTS_AT_ONCE = 64
_MODELS_IN_MEMORY = 2


@dataclass(frozen=True)
class Embedding:
    """Give each text's embedding, of norm 1, and zeros for a gap. The `checksum` is that of the model's weights."""

    name: str
    checksum: str
    width: int

    @classmethod
    def of(cls, given: object) -> Self:
        if not (isinstance(given, str | Path) and str(given)):
            raise InputError(f"`text_model` must be a model's name on a hub, or a folder; got {given!r}.")
        name = str(given)
        try:
            network, checksum = _at_hand(name)
        except InputError:
            if Path(name).exists():
                raise
            _opened(name, may_download=True)
            network, checksum = _at_hand(name)
        return cls(name, checksum, _embedded(network, ["text"]).shape[1])

    def __call__(self, values: Array) -> Array:
        from rich.console import Console
        from rich.progress import track

        network, checksum = _at_hand(self.name)
        if checksum != self.checksum:
            raise InputError(
                f"The text model {self.name!r} has other weights than it had in training, so its embeddings would "
                "mean something else. Put the old one back, or fit again."
            )
        codes, texts = pd.factorize(values)
        features = np.zeros((len(texts) + 1, self.width), np.float32)  # A gap has the code −1.
        order = np.argsort([len(text) for text in texts], kind="stable")  # Texts of a like length need little padding.
        batches = list(spans(len(texts), _TEXTS_AT_ONCE))
        console = Console(stderr=True)
        is_shown = len(batches) > 1 and (console.is_terminal or console.is_jupyter)
        title = f"embedding {len(texts):,} texts"
        for batch in track(batches, title, console=console, transient=True) if is_shown else batches:
            features[order[batch]] = _embedded(network, texts[order[batch]].tolist())
        return features[codes]


def _embedded(network: Any, texts: list[str]) -> Array:
    return network.encode(texts, batch_size=_TEXTS_AT_ONCE, normalize_embeddings=True, show_progress_bar=False)


@lru_cache(_MODELS_IN_MEMORY)
def _at_hand(name: str) -> tuple[Any, str]:
    """Return a model that is on this computer already, and its checksum."""
    network = _opened(name, may_download=False)
    digest = hashlib.sha256()
    for weights in network.parameters():  # Their names differ between releases of the library.
        digest.update(weights.detach().to("cpu", torch.float32).contiguous().numpy())
    return network, digest.hexdigest()


@contextmanager
def _without_bars() -> Iterator[None]:
    """transformers shows one for reading the weights, even in a log file."""
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


def _opened(name: str, may_download: bool) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ModuleNotFoundError as error:
        error.add_note("A text model needs ridgeless with its extra: ridgeless[text].")
        raise
    try:
        with nullcontext() if may_download else _without_bars():
            return SentenceTransformer(name, local_files_only=not may_download, trust_remote_code=False)
    except Exception as error:  # The hub's client and the loaders have errors of many kinds.
        cause = str(error).strip().partition("\n")[0]
        if may_download or Path(name).exists():
            raise InputError(
                f"The text model {name!r} is no folder or hub's model that can be opened: {cause}"
            ) from error
        raise InputError(
            f"The text model {name!r} is not on this computer, and only a fit downloads one. If it is a folder, put it "
            f"there. If it is on a hub, run: hf download {name}"
        ) from error
