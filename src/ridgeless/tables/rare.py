"""Leave out of an encoding the levels and the words that few rows have, since those may name a person."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ridgeless.tables.columns import Column, Encoder
from ridgeless.tables.encoders import FEWEST_COMMON_ROWS, OneHot, TargetMean
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.text import Text
from ridgeless.tables.words import Vocabulary


@dataclass(frozen=True)
class Names:
    """How many levels and terms an encoding names, and how many of those are rare."""

    levels: int = 0
    rare_levels: int = 0
    terms: int = 0
    rare_terms: int = 0


def count_names(encoding: Encoding) -> Names:
    columns = encoding.columns
    counts = [text.vocabulary.counts for column in columns for text in column.encoders if isinstance(text, Text)]
    return Names(
        levels=sum(len(set(column.named) - {""}) for column in columns),
        rare_levels=sum(len(set(column.rare) - {""}) for column in columns),
        terms=sum(int(np.count_nonzero(own)) for own in counts),
        rare_terms=sum(int(np.count_nonzero(own[own < FEWEST_COMMON_ROWS])) for own in counts),
    )


def without_rare(encoding: Encoding) -> tuple[Encoding, list[int]]:
    """Return an encoding of the same features in which rare levels are unseen, and the features that are now 0."""
    columns = [_column_without_rare(column) for column in encoding.columns]
    is_blank = [blank for column in columns for encoder in column.encoders for blank in _blanks(encoder)]
    return replace(encoding, columns=columns), np.flatnonzero(is_blank).tolist()


def _column_without_rare(column: Column) -> Column:
    rare = set(column.rare)
    encoders: list[Encoder] = []
    for encoder in column.encoders:
        match encoder:
            case OneHot():
                encoders.append(_one_hot_without(encoder, rare))
            case TargetMean():
                encoders.append(_means_without(encoder, rare))
            case Text():
                encoders.append(_text_without_rare(encoder))
            case _:
                encoders.append(encoder)
    decision = column.decision + (f"; {len(rare):,} rare, left out" if rare else "")
    summary = column.summary and replace(column.summary, n_odd=column.summary.n_rare)
    return replace(column, encoders=encoders, decision=decision, rare=[], summary=summary)


def _one_hot_without(encoder: OneHot, rare: set[str]) -> OneHot:
    stays = [level not in rare for level in encoder.levels]
    emptied = [place for place, kept in zip(encoder.places, stays, strict=True) if not kept]
    levels = list(compress(encoder.levels, stays))
    return OneHot(levels, list(compress(encoder.spellings, stays)), sorted(encoder.blanks + emptied))


def _means_without(encoder: TargetMean, rare: set[str]) -> TargetMean:
    stays = [level not in rare for level in encoder.levels]
    if not any(stays):  # One row of means must stay to give their number. A gap then gets what any unseen level does.
        return TargetMean([""], [[0.0] * len(encoder.suffixes)])
    return TargetMean(list(compress(encoder.levels, stays)), list(compress(encoder.means, stays)))


def _text_without_rare(text: Text) -> Text:
    old = text.vocabulary
    is_common = old.counts >= FEWEST_COMMON_ROWS
    if is_common.all():
        return text
    # Neither list of terms may be empty. The term "" is in no text, and takes the row of zeros that is added below.
    n_words = len(old.words)
    word_places = np.flatnonzero(is_common[:n_words]).tolist() or [-1]
    piece_places = (n_words + np.flatnonzero(is_common[n_words:])).tolist() or [-1]
    places = word_places + piece_places
    terms = [*old.words, *old.pieces, ""]
    vocabulary = Vocabulary(
        words=[terms[place] for place in word_places],
        pieces=[terms[place] for place in piece_places],
        idf=np.pad(old.idf, (0, 1))[places],
        counts=np.pad(old.counts, (0, 1))[places],
    )
    of_terms, of_embedding = np.split(text.weights, [len(old.idf)])
    weights = np.vstack([np.pad(of_terms, ((0, 1), (0, 0)))[places], of_embedding])
    return replace(text, vocabulary=vocabulary, weights=weights)


def _blanks(encoder: Encoder) -> list[bool]:
    if isinstance(encoder, OneHot):
        return [place in encoder.blanks for place in range(len(encoder.suffixes))]
    return [isinstance(encoder, TargetMean) and not np.any(encoder.means)] * len(encoder.suffixes)
