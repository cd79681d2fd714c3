"""20 Newsgroups, each post as the sum of its words' GloVe vectors."""

from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from ridgeless.datasets.files import Download, blaming_file, find_local, find_or_download
from ridgeless.files import archives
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
    with blaming_file(path):
        posts = archives.read_tar(path)
        names = sorted(posts)
        folders = [PurePosixPath(name).parts[-3:-1] for name in names]
        parts, groups = np.array(folders).T

    words, vectors = _glove(download)
    counter = CountVectorizer(vocabulary=words, token_pattern=r"[a-z]+", encoding="latin-1")
    counts = counter.transform(posts[name] for name in names)
    x = normalize(counts @ vectors.astype(np.float64))
    test = np.strings.endswith(parts, "test")
    note = "the split by date, which is not the paper's, and rows of unit length"
    return Dataset("20news", x[~test], groups[~test], x[test], groups[test], note=note)


def _glove(download: bool) -> tuple[list[str], NDArray[Any]]:
    path = find_local("20news/glove_100d.npz")
    if path:
        with blaming_file(path), np.load(path) as reduced:
            return reduced["words"].tolist(), reduced["vectors"]
    path = find_or_download(GLOVE_FILE, download)
    with blaming_file(path), archives.open_unpacked(path, "glove.6B.100d.txt") as lines:
        vectors = {}
        for line in lines:
            word, *numbers = line.split()
            vectors[word.decode()] = np.array(numbers, np.float32)
        return list(vectors), np.stack(list(vectors.values()))
