"""Turn recordings into frames of log-mel energies."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.signal import resample_poly

from ridgeless.datasets.files import blaming_file

# Frames of 25 ms every 10 ms, at 16 kHz.
RATE = 16_000
WINDOW = 400
HOP = 160
_FFT = 512

File = Path | zipfile.Path


def list_files(source: Path) -> dict[str, File]:
    """Return the files in a folder or a zip archive, by their lower-case path inside it."""
    files: dict[str, File]
    if source.is_dir():
        files = {path.relative_to(source).as_posix(): path for path in source.rglob("*") if path.is_file()}
    else:
        with blaming_file(source):
            archive = zipfile.ZipFile(io.BytesIO(source.read_bytes()))
        files = {name: zipfile.Path(archive, name) for name in archive.namelist()}
    return {name.lower(): files[name] for name in sorted(files, key=str.lower) if files[name].name[:1] != "."}


def read_speech(file: File) -> NDArray[Any]:
    """Read WAV, FLAC or PCM SPHERE, as one channel at 16 kHz and at least one frame long."""
    import soundfile  # part of the lab extra

    with blaming_file(file):
        samples, rate = soundfile.read(io.BytesIO(file.read_bytes()), always_2d=True)
    mono = resample_poly(samples.mean(axis=1), RATE, rate)
    return np.pad(mono, (0, max(WINDOW - len(mono), 0)))


def mel_energies(samples: NDArray[Any], bands: int) -> NDArray[Any]:
    """Return the power of each frame in triangular bands that are evenly spaced in mel."""
    frames = sliding_window_view(samples, WINDOW)[::HOP] * np.hamming(WINDOW)
    mels = np.log1p(np.fft.rfftfreq(_FFT, 1 / RATE) / 700)
    centres, spacing = np.linspace(0, mels[-1], bands + 2, retstep=True)
    triangles = (1 - np.abs(mels[:, None] - centres[1:-1]) / spacing).clip(min=0)
    return np.abs(np.fft.rfft(frames, _FFT)) ** 2 @ triangles


def log_mel_in_context(samples: NDArray[Any], bands: int, context: int) -> NDArray[np.float32]:
    """Return one row for each frame, with the log energies of the `context` frames around it."""
    padded = np.pad(np.log(mel_energies(samples, bands) + 1e-10), [(context // 2,) * 2, (0, 0)], mode="edge")
    return sliding_window_view(padded, context, axis=0).reshape(-1, bands * context).astype(np.float32)
