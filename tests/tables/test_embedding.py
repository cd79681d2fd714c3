"""A pretrained model's embeddings of free text."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ridgeless
from ridgeless import InputError, TableClassifier, TableFeatures
from ridgeless.tables.embedding import Embedding

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {
    "animal": ["dog", "cat", "horse", "sheep", "lion", "rabbit", "tiger", "goat", "wolf", "zebra", "puppy", "donkey"],
    "vehicle": ["car", "bus", "truck", "train", "van", "tram", "taxi", "bicycle", "lorry", "jeep", "scooter", "sedan"],
}
FRAMES = ["we saw a {} there", "that {} was large", "my {} is old", "look at this {}", "a {} went by", "no {} today"]
FRAMES += ["she has a {}", "it is a small {}", "whose {} is this", "one more {} came"]


def sentences(words):
    rows = [(frame.format(word), kind) for kind in WORDS for word in WORDS[kind][words] for frame in FRAMES]
    table = pd.DataFrame(rows, columns=["remark", "kind"])
    return table[["remark"]], table["kind"]


@pytest.fixture(scope="module")
def embedding():
    pytest.importorskip("sentence_transformers")
    try:
        return Embedding.of(NAME)
    except InputError as error:
        pytest.skip(f"needs the model {NAME}: {error}")


@pytest.mark.usefixtures("brief_searches")
@pytest.mark.filterwarnings("ignore:.*(at the edge|near copies)")
def test_words_that_training_never_had_are_understood(embedding, cli, tmp_path):
    x, y = sentences(slice(8))
    new, truth = sentences(slice(8, None))
    x.assign(label=y).to_csv(tmp_path / "train.csv", index=False)
    status, out, err = cli("fit", tmp_path / "train.csv", "--text-model", NAME, "-o", tmp_path / "m.safetensors")
    assert status == 0, err
    assert f"embedded by {NAME}" in out

    model = ridgeless.load(tmp_path / "m.safetensors")
    assert (model.text_model, model.features_.columns_[0].encoders[0].embedding) == (NAME, embedding)
    assert [len(block) for block in model.features_.encoding_.blocks] == [48, 384]
    assert model.score(new, truth) > 0.95
    assert (tmp_path / "m.safetensors").stat().st_size < 5e6  # The weights alone are 90 MB.


def test_the_features_are_the_librarys_and_other_weights_are_refused(embedding):
    from sentence_transformers import SentenceTransformer

    texts = ["a much longer text than the other", "short one"]
    found = embedding(np.array([texts[0], None, texts[1], texts[0]], dtype=object))
    np.testing.assert_allclose(found[[0, 2]], SentenceTransformer(NAME, local_files_only=True).encode(texts), atol=1e-5)
    assert not found[1].any()
    assert (found[0] == found[3]).all()
    with pytest.raises(InputError, match="has other weights than it had in training"):
        replace(embedding, checksum="0")(np.array(texts, dtype=object))


@pytest.mark.usefixtures("embedding")
def test_only_a_fit_may_download(monkeypatch):
    asked = []

    def absent(name, local_files_only, trust_remote_code):
        asked.append((local_files_only, trust_remote_code))
        raise OSError("no such model")

    monkeypatch.setattr("sentence_transformers.SentenceTransformer", absent)
    with pytest.raises(InputError, match=r"not on this computer.*hf download some/model"):
        Embedding("some/model", "0", 3)(np.array(["a text"], dtype=object))
    assert asked == [(True, False)]
    with pytest.raises(InputError, match=r"'some/model' is no folder.*no such model"):
        TableClassifier(text_model="some/model").fit(*sentences(slice(3)))
    assert asked[-1] == (False, False)


def test_the_extra_is_named_and_needed_only_for_text(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    x, y = sentences(slice(3))
    x.assign(label=y).to_csv(tmp_path / "train.csv", index=False)
    status, _, err = cli("fit", tmp_path / "train.csv", "--text-model", "some/model")
    assert (status, "ridgeless[text]" in err) == (2, True)
    with pytest.warns(UserWarning, match="No column is free text"):
        TableFeatures(text_model="some/model").fit(pd.DataFrame({"size": [1.5, 2.5, 4.0]}))
