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

_TEST_FRAMES = 10_000
# The usual folding of TIMIT's 61 phones to 39, after Lee and Hon (1989). The glottal stop is dropped.
_FOLDED = {
    **{"ao": "aa", "ax": "ah", "ax-h": "ah", "axr": "er", "hv": "hh", "ix": "ih", "el": "l", "em": "m"},
    **{"en": "n", "nx": "n", "eng": "ng", "zh": "sh", "ux": "uw"},
    **dict.fromkeys(["pcl", "tcl", "kcl", "bcl", "dcl", "gcl", "h#", "pau", "epi"], "sil"),
}


def timit() -> Dataset:
    """Load TIMIT (Garofolo et al., 1993) as rows of 11 frames × 40 log-mel bands, labelled by the middle phone."""
    files = _timit_files()

    def frames(name: str) -> Frames:
        x = audio.log_mel_in_context(audio.read_speech(files[name]), bands=40, context=11)
        transcript = files[_transcript(name)]
        with blaming_file(transcript):
            _, ends, phones = np.loadtxt(transcript.read_text().splitlines(), str, comments=None, ndmin=2).T
            segment = np.searchsorted(ends[:-1].astype(int), np.arange(len(x)) * audio.HOP + audio.WINDOW // 2, "right")
        y = np.array([_FOLDED.get(phone, phone) for phone in phones])[segment]
        return x[y != "q"], y[y != "q"]

    # Every speaker reads the two "sa" sentences, so they would leak into the test part.
    names = [n for n in _recordings(files) if _transcript(n) in files and not PurePosixPath(n).name.startswith("sa")]
    note = f"our reading of the paper's features, with 39 phones, from {len(names):,} recordings"
    return Dataset("timit", *_by_speaker(names, frames, 50_000, "timit"), note=note)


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
    sample = np.concatenate([levelled(name) for name in names[:: len(names) // 40 + 1]] or [np.zeros(audio.WINDOW)])
    frequencies, power = welch(sample, nperseg=audio.WINDOW)

    def frames(name: str) -> Frames:
        speech = levelled(name)
        shape = np.sqrt(np.interp(np.fft.rfftfreq(len(speech)), frequencies, power) / 2)
        noise = np.fft.irfft(shape * np.fft.rfft(rng.standard_normal(len(speech))), len(speech))
        mask = audio.mel_energies(speech, 64) > 10**-0.5 * audio.mel_energies(noise, 64)
        return audio.log_mel_in_context(speech + noise, bands=85, context=5), mask.astype(np.int64)

    note = f"a stand-in, made from {'your' if folder else 'TIMIT'} speech and noise: HINT-S is not public"
    return Dataset("hint-s stand-in", *_by_speaker(names, frames, 20_000, "speech"), note=note)


def _timit_files() -> dict[str, audio.File]:
    if source := find_local("timit/timit.zip") or find_local("timit"):
        return audio.list_files(source)
    raise MissingDataError(
        "TIMIT is licensed, so it is never downloaded. Put your copy's TRAIN and TEST folders in "
        "$RIDGELESS_DATA/timit/, or NLTK's sample at $RIDGELESS_DATA/timit/timit.zip."
    )


def _recordings(files: dict[str, audio.File]) -> list[str]:
    """Name one file for each recording, though it may be there in two formats."""
    return list({_transcript(name): name for name in files if name.endswith((".flac", ".sph", ".wav"))}.values())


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
    held_out = {s for s in speakers if "test" in s.parts} or set(speakers[::4])

    rng = np.random.default_rng(0)
    parts = []
    for testing, count in ((False, train_frames), (True, _TEST_FRAMES)):
        # Stop at five frames for each one drawn, so that a large corpus takes no longer than a small one.
        pool: list[Frames] = []
        for name in rng.permutation([name for name in names if (speaker[name] in held_out) == testing]):
            pool.append(frames(name))
            if sum(len(labels) for _, labels in pool) >= 5 * count:
                break
        x, y = map(np.concatenate, zip(*pool, strict=True))
        drawn = rng.permutation(len(x))[:count]
        parts.append((x[drawn], y[drawn]))
    (x_train, y_train), (x_test, y_test) = parts
    scaler = StandardScaler().fit(x_train)
    return scaler.transform(x_train), y_train, scaler.transform(x_test), y_test
