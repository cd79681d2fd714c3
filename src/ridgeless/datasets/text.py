"""20 Newsgroups, each post as the sum of its words' GloVe vectors."""

import tarfile
import zipfile
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from ridgeless.datasets.files import Download, blaming_file, find_local, find_or_download
from ridgeless.files.dataset import Dataset

POSTS_FILE = Download(
    "20news/20news-bydate.tar.gz",
    "https://ndownloader.figshare.com/files/5975967",
    "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
)
GLOVE_FILE = Download(
    "20news/glove.6B.zip",
    "https://downloads.cs.stanford.edu/nlp/data/glove.6B.zip",
    "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
)


def newsgroups(download: bool) -> Dataset:
    """Load the posts of Lang (1995), split by date, with the vectors of Pennington, Socher and Manning (2014)."""
    path = find_or_download(POSTS_FILE, download)
    with blaming_file(path), tarfile.open(path) as archive:
        posts = {m.name: file.read().decode("latin-1") for m in archive if (file := archive.extractfile(m))}
        names = sorted(posts)
        parts, groups = np.array([PurePosixPath(name).parts[-3:-1] for name in names]).T

    words, vectors = _glove(download)
    counts = CountVectorizer(vocabulary=words, token_pattern=r"[a-z]+").transform(posts[name] for name in names)
    x = normalize(counts @ vectors.astype(np.float64))
    test = np.strings.endswith(parts, "test")
    note = "the split by date, which is not the paper's, and rows of unit length"
    return Dataset("20news", x[~test], groups[~test], x[test], groups[test], note=note)


def _glove(download: bool) -> tuple[list[str], NDArray[Any]]:
    if path := find_local("20news/glove_100d.npz"):
        with blaming_file(path), np.load(path) as reduced:
            return reduced["words"].tolist(), reduced["vectors"]
    path = find_or_download(GLOVE_FILE, download)
    with blaming_file(path), zipfile.ZipFile(path) as archive, archive.open("glove.6B.100d.txt") as lines:
        vectors = {word.decode(): np.array(numbers, np.float32) for word, *numbers in map(bytes.split, lines)}
        return list(vectors), np.stack(list(vectors.values()))
