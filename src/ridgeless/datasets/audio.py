"""Turn recordings into frames of log-mel energies."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.signal import resample_poly

from ridgeless.datasets.files import blaming_file
from ridgeless.files import archives

RATE = 16_000
WINDOW = 400  # A frame lasts 25 ms.
HOP = 160  # One starts every 10 ms.
_FFT_POINTS = 512

File = Path | zipfile.Path


def list_files(source: Path) -> dict[str, File]:
    """Return the files in a folder or a zip archive, by their lower-case path inside it."""
    files: Mapping[str, File]
    if source.is_dir():
        files = {path.relative_to(source).as_posix(): path for path in source.rglob("*") if path.is_file()}
    else:
        with blaming_file(source):
            files = archives.zip_members(source)
    visible = [name for name, file in files.items() if not file.name.startswith(".")]
    return {name.lower(): files[name] for name in sorted(visible, key=str.lower)}


def read_speech(file: File) -> NDArray[Any]:
    """Read WAV, FLAC or PCM SPHERE, as one channel at 16 kHz and at least one frame long."""
    import soundfile  # It is part of the lab extra.

    with blaming_file(file):
        stream = io.BytesIO(file.read_bytes())
        samples, rate = soundfile.read(stream, always_2d=True)
    mono = resample_poly(samples.mean(axis=1), RATE, rate)
    shortfall = max(WINDOW - len(mono), 0)
    return np.pad(mono, (0, shortfall))


def mel_energies(samples: NDArray[Any], bands: int) -> NDArray[Any]:
    """Return the power of each frame in triangular bands that are evenly spaced in mel."""
    frames = sliding_window_view(samples, WINDOW)[::HOP] * np.hamming(WINDOW)
    hertz = np.fft.rfftfreq(_FFT_POINTS, 1 / RATE)
    mels = np.log1p(hertz / 700)
    centres, spacing = np.linspace(0, mels[-1], bands + 2, retstep=True)
    distances = np.abs(mels[:, None] - centres[1:-1])
    triangles = (1 - distances / spacing).clip(min=0)
    power = np.abs(np.fft.rfft(frames, _FFT_POINTS)) ** 2
    return power @ triangles


def log_mel_in_context(samples: NDArray[Any], bands: int, context: int) -> NDArray[np.float32]:
    """Return one row for each frame, with the log energies of the `context` frames around it."""
    log_energies = np.log(mel_energies(samples, bands) + 1e-10)
    margin = context // 2
    padded = np.pad(log_energies, [(margin, margin), (0, 0)], mode="edge")
    windows = sliding_window_view(padded, context, axis=0)
    return windows.reshape(-1, bands * context).astype(np.float32)
