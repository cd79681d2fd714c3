"""Tell free text from identifiers and categories, and turn it into TF-IDF vectors."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ridgeless.tables.cells import Array
from ridgeless.tables.encoders import MOST_LEVELS, levels_of

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s]"
_UNSPACED_RUN = re.compile(rf"[{_UNSPACED}]{{1,3}}")
# In Unicode's categories, a word is letters and marks, with punctuation or symbols around them and one joint at most.
_WORD_CATEGORIES = re.compile(r"[PS]*[LM]+(P+[LM]+)?[PS]*")
_MOST_WORDS = 15_000
_MOST_PIECES = 20_000
_JUDGED_VALUES = 500
_JUDGED_CHARACTERS = 300


def is_text(values: Array) -> bool:
    """Say whether the cells, none of them missing, are phrases that new rows will seldom repeat."""
    counts = pd.Series(levels_of(values)).value_counts(sort=False)
    step = 1 + len(counts) // _JUDGED_VALUES
    judged = counts.index[::step]
    words = np.array([_count_words(text[:_JUDGED_CHARACTERS]) for text in judged])
    if len(counts) < 3 or np.mean(words >= 2) < 0.5:
        return False
    novel = (counts == 1).sum() / len(values)  # This is Good and Turing's chance that the next value is a new one.
    if len(counts) <= MOST_LEVELS:
        return bool(novel > 0.5 and (words.mean() >= 3 or novel > 0.9))
    return bool(novel >= 0.1 or words.mean() >= 5)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Give TF-IDF vectors of length 1, half from words and their pairs, and half from pieces of words."""

    words: list[str]
    pieces: list[str]
    idf: Array
    counts: Array  # Each term is in this many rows.

    @classmethod
    def fit(cls, values: Array) -> tuple[Self, Any]:
        """Return the vocabulary, and the values' vectors."""
        texts = levels_of(values)
        word_counts, words = _commonest(*_words(texts, None), _MOST_WORDS)
        piece_counts, pieces = _commonest(*_pieces(texts, None), _MOST_PIECES)
        parts = [word_counts, piece_counts]
        frequencies = np.concatenate([_document_frequencies(part) for part in parts])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequencies))
        vocabulary = cls(words, pieces, idf.astype(np.float32), frequencies.astype(np.int32))
        return vocabulary, vocabulary._weigh(parts)

    def __call__(self, values: Array) -> Any:
        texts = levels_of(values)
        word_counts, _ = _words(texts, self.words)
        piece_counts, _ = _pieces(texts, self.pieces)
        return self._weigh([word_counts, piece_counts])

    def _weigh(self, parts: list[Any]) -> Any:
        from sklearn.preprocessing import normalize

        idf_parts = np.split(self.idf, [len(self.words)])
        for part, idf in zip(parts, idf_parts, strict=True):
            part.sort_indices()  # The order of a sum sways its rounding, which must not depend on the other rows.
            part.data = (1 + np.log(part.data)) * idf[part.indices]
        halves = [normalize(part) for part in parts]
        return sparse.hstack(halves, format="csr") * np.float32(0.5**0.5)


def _document_frequencies(counts: Any) -> Array:
    return np.bincount(counts.indices)


def _commonest(counts: Any, terms: Array, most: int) -> tuple[Any, list[str]]:
    """Keep the terms that are in most rows. One in a single row links no two rows."""
    frequencies = _document_frequencies(counts)
    size = np.clip((frequencies > 1).sum(), 1, most)
    commonest_first = np.argsort(-frequencies, kind="stable")
    kept = np.sort(commonest_first[:size])
    return counts[:, kept], terms[kept].tolist()


def _count(texts: Array, terms: list[str] | None, **options: Any) -> tuple[Any, Array]:
    """Return the counts, and the terms that were found if none were given."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(lowercase=False, vocabulary=terms, dtype=np.float32, **options)
    counts = counter.fit_transform(texts)
    found = np.array([]) if terms else counter.get_feature_names_out()
    return counts, found


def _words(texts: Array, terms: list[str] | None) -> tuple[Any, Array]:
    return _count(texts, terms, token_pattern=_WORD, ngram_range=(1, 2))


def _pieces(texts: Array, terms: list[str] | None) -> tuple[Any, Array]:
    """Each distinct word is cut up once. The added word keeps a batch of gaps from having none."""
    counts, words = _count(np.append(texts, "."), None, analyzer=str.split)
    pieces, found = _count(words, terms, analyzer="char_wb", ngram_range=(2, 5))
    return counts[:-1] @ pieces, found


def _count_words(text: str) -> int:
    """Count the words of letters. There are none if most are codes, numbers or addresses."""
    tokens = _UNSPACED_RUN.sub(" a ", text).split()
    words = sum(map(_is_word, tokens))
    return words if 2 * words >= len(tokens) else 0


def _is_word(token: str) -> bool:
    categories = "".join(unicodedata.category(character)[0] for character in token)
    return bool(_WORD_CATEGORIES.fullmatch(categories))
