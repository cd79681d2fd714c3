"""Speech sets, split by speaker: TIMIT's phones, and a stand-in for HINT-S's masks."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import welch
from sklearn.preprocessing import StandardScaler

from ridgeless.datasets import audio
from ridgeless.datasets.files import MissingDataError, blaming_file, find_local
from ridgeless.files.dataset import Dataset

Frames = tuple[NDArray[Any], NDArray[Any]]

_TIMIT_TRAIN_FRAMES = 50_000
_HINT_S_TRAIN_FRAMES = 20_000
_TEST_FRAMES = 10_000
_POOL_FACTOR = 5  # Reading stops at this multiple of the frames drawn, so that a large corpus takes no longer.
_SPECTRUM_RECORDINGS = 40
_MASK_POWER_RATIO = 10**-0.5  # This is −5 dB.
# This is the usual folding of TIMIT's 61 phones to 39, after Lee and Hon (1989). The glottal stop is dropped.
_GLOTTAL_STOP = "q"
_FOLDED = {
    "ao": "aa",
    "ax": "ah",
    "ax-h": "ah",
    "axr": "er",
    "hv": "hh",
    "ix": "ih",
    "el": "l",
    "em": "m",
    "en": "n",
    "nx": "n",
    "eng": "ng",
    "zh": "sh",
    "ux": "uw",
    **dict.fromkeys(["pcl", "tcl", "kcl", "bcl", "dcl", "gcl", "h#", "pau", "epi"], "sil"),
}


def timit() -> Dataset:
    """Load TIMIT (Garofolo et al., 1993) as rows of 11 frames × 40 log-mel bands, labelled by the middle phone."""
    files = _timit_files()

    def frames(name: str) -> Frames:
        samples = audio.read_speech(files[name])
        x = audio.log_mel_in_context(samples, bands=40, context=11)
        y = _phones(files[_transcript(name)], len(x))
        kept = y != _GLOTTAL_STOP
        return x[kept], y[kept]

    transcribed = [name for name in _recordings(files) if _transcript(name) in files]
    # Every speaker reads the two "sa" sentences, so they would leak into the test part.
    names = [name for name in transcribed if not PurePosixPath(name).name.startswith("sa")]
    parts = _by_speaker(names, frames, _TIMIT_TRAIN_FRAMES, "timit")
    note = f"our reading of the paper's features, with 39 phones, from {len(names):,} recordings"
    return Dataset("timit", *parts, note=note)


def hint_s_stand_in() -> Dataset:
    """Mix speech with speech-shaped noise at 0 dB, and label each of 64 bands by whether speech is above −5 dB."""
    folder = find_local("speech")
    try:
        files = audio.list_files(folder) if folder else _timit_files()
    except MissingDataError:
        raise MissingDataError(
            "The stand-in for HINT-S needs speech. Put WAV or FLAC files in $RIDGELESS_DATA/speech/, one "
            "folder for each speaker, or provide TIMIT."
        ) from None
    rng = np.random.default_rng(0)
    names = _recordings(files)

    def levelled(name: str) -> NDArray[Any]:
        speech = audio.read_speech(files[name])
        return speech / (speech.std() or 1)

    # All recordings get one steady noise, with the long-term spectrum of speech.
    step = len(names) // _SPECTRUM_RECORDINGS + 1
    sample = [levelled(name) for name in names[::step]] or [np.zeros(audio.WINDOW)]
    frequencies, power = welch(np.concatenate(sample), nperseg=audio.WINDOW)

    def frames(name: str) -> Frames:
        speech = levelled(name)
        length = len(speech)
        noise_power = np.interp(np.fft.rfftfreq(length), frequencies, power)
        white_spectrum = np.fft.rfft(rng.standard_normal(length))
        noise = np.fft.irfft(np.sqrt(noise_power / 2) * white_spectrum, length)
        mask = audio.mel_energies(speech, 64) > _MASK_POWER_RATIO * audio.mel_energies(noise, 64)
        x = audio.log_mel_in_context(speech + noise, bands=85, context=5)
        return x, mask.astype(np.int64)

    parts = _by_speaker(names, frames, _HINT_S_TRAIN_FRAMES, "speech")
    note = f"a stand-in, made from {'your' if folder else 'TIMIT'} speech and noise: HINT-S is not public"
    return Dataset("hint-s stand-in", *parts, note=note)


def _phones(transcript: audio.File, frame_count: int) -> NDArray[Any]:
    """Return the folded phone at the middle of each frame."""
    middles = np.arange(frame_count) * audio.HOP + audio.WINDOW // 2
    with blaming_file(transcript):
        lines = transcript.read_text().splitlines()
        _, ends, phones = np.loadtxt(lines, str, comments=None, ndmin=2).T
        segments = np.searchsorted(ends[:-1].astype(int), middles, side="right")
    folded = np.array([_FOLDED.get(phone, phone) for phone in phones])
    return folded[segments]


def _timit_files() -> dict[str, audio.File]:
    source = find_local("timit/timit.zip") or find_local("timit")
    if source:
        return audio.list_files(source)
    raise MissingDataError(
        "TIMIT is licensed, so it is never downloaded. Put your copy's TRAIN and TEST folders in "
        "$RIDGELESS_DATA/timit/, or NLTK's sample at $RIDGELESS_DATA/timit/timit.zip."
    )


def _recordings(files: dict[str, audio.File]) -> list[str]:
    """Name one file for each recording, though it may be there in two formats."""
    by_transcript = {_transcript(name): name for name in files if name.endswith((".flac", ".sph", ".wav"))}
    return list(by_transcript.values())


def _transcript(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(".phn"))


def _by_speaker(
    names: list[str], frames: Callable[[str], Frames], train_frames: int, folder: str
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Test on the folder "test" if there is one, else on every fourth speaker. Draw frames, and z-score."""
    speaker = {name: PurePosixPath(name).parent for name in names}
    speakers = sorted(set(speaker.values()))
    if len(speakers) < 2:
        raise MissingDataError(f"$RIDGELESS_DATA/{folder} needs recordings of two speakers or more, a folder each.")
    held_out = {path for path in speakers if "test" in path.parts} or set(speakers[::4])
    train_names = [name for name in names if speaker[name] not in held_out]
    test_names = [name for name in names if speaker[name] in held_out]

    rng = np.random.default_rng(0)
    x_train, y_train = _draw_frames(train_names, frames, train_frames, rng)
    x_test, y_test = _draw_frames(test_names, frames, _TEST_FRAMES, rng)
    scaler = StandardScaler().fit(x_train)
    return scaler.transform(x_train), y_train, scaler.transform(x_test), y_test


def _draw_frames(names: list[str], frames: Callable[[str], Frames], count: int, rng: np.random.Generator) -> Frames:
    pool: list[Frames] = []
    for name in rng.permutation(names):
        pool.append(frames(name))
        if sum(len(labels) for _, labels in pool) >= _POOL_FACTOR * count:
            break
    x = np.concatenate([rows for rows, _ in pool])
    y = np.concatenate([labels for _, labels in pool])
    drawn = rng.permutation(len(x))[:count]
    return x[drawn], y[drawn]
