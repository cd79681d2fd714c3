import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import ridgeless
from ridgeless import KernelRegressor, TableFeatures
from ridgeless.errors import InputError
from ridgeless.storage.container import read_tree, write_tree
from ridgeless.tables import text
from ridgeless.tables.words import Vocabulary

FILLERS = ["the", "parcel", "came", "on", "monday", "with", "a", "blue", "box", "and", "my", "old", "red", "coat"]


def reviews(rows=200, fillers=FILLERS, moods=("awful", "lovely"), gap=" ", seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    cells = [gap.join(random.permutation([*random.choice(fillers, 6), moods[mood]])) for mood in y]
    return pd.DataFrame({"review": cells, "age": random.normal(size=rows)}), y.astype(float)


def use_of(cells, name="cells"):
    features = TableFeatures(text=True).fit(pd.DataFrame({name: cells, "age": np.arange(len(cells)) / 7}))
    return "dropped" if name in features.dropped_ else features.columns_[0].kind


def test_text_is_told_from_identifiers_and_categories():
    sentences, numbers = reviews(100)[0].review, range(100)
    titles = ["Love it"] * 50 + ["Great"] * 10 + [f"{a} {b}" for a in FILLERS[:5] for b in FILLERS[5:13]]
    assert use_of(sentences) == use_of(titles) == use_of(sentences[:3]) == "text"
    assert use_of([str(uuid.UUID(int=7**40 * i)) for i in numbers]) == "dropped"
    assert use_of([f"ann.lee{i}@example.org" for i in numbers]) == "dropped"
    assert use_of([f"AB {i:04} X{i}" for i in numbers]) == use_of(sentences, "order_id") == "dropped"
    assert use_of(["agree very strongly", "do not agree at all", "hard to say"] * 30) == "category"
    assert use_of(titles[60:] * 5) == use_of(pd.Categorical(titles)) == "category"
    assert "review" in TableFeatures().fit(reviews()[0]).dropped_


def test_vectors_are_those_of_scikit_learn():
    cells = reviews(50)[0].review.to_numpy(object)
    vocabulary, found = Vocabulary.fit(cells)
    kinds = {"ngram_range": (1, 2), "token_pattern": r"\w+"}, {"analyzer": "char_wb", "ngram_range": (2, 5)}
    halves = [TfidfVectorizer(sublinear_tf=True, min_df=2, **kind).fit_transform(cells).toarray() for kind in kinds]
    np.testing.assert_allclose(found.toarray(), np.hstack(halves) / 2**0.5, atol=1e-6)
    np.testing.assert_array_equal(vocabulary(cells).toarray(), found.toarray())


def test_scores_are_those_of_ridge_regression(monkeypatch):
    monkeypatch.setattr(text, "_RIDGES", (2.0,))
    (table, y), new = reviews(), reviews(seed=1)[0]
    features = TableFeatures(text=True).fit(table[["review"]], y)
    vocabulary = features.columns_[0].encoders[0].vocabulary
    known, unknown = (vocabulary(part.review.to_numpy(object)).toarray() for part in (table, new))
    expected = Ridge(2.0).fit(known, 2 * (y - y.mean()) / y.std()).predict(unknown)
    np.testing.assert_allclose(features.transform(new)[:, -1], expected, atol=0.1)


@pytest.mark.parametrize(
    "language",
    [
        {},
        {"fillers": "包裹星期一到了蓝色的盒子和我旧外套", "moods": ("糟糕", "满意"), "gap": ""},
        {"fillers": ["डिब्बा", "सोमवार", "नीला", "पुराना", "कोट", "आया", "मेरा"], "moods": ("बुरा", "अच्छा")},
    ],
)
def test_words_predict_in_any_script(language):
    language = language | {"fillers": list(language.get("fillers", FILLERS))}
    (table, y), (new, truth) = reviews(**language), reviews(seed=1, **language)
    features = TableFeatures(text=True).fit(table[["review"]], y)
    assert np.mean((features.transform(new)[:, -1] > 0) == truth) > 0.98


def test_a_training_row_does_not_see_its_own_target():
    table, y = reviews()[0][["review"]], np.random.default_rng(5).normal(size=200)
    features = TableFeatures(text=True)
    assert np.corrcoef(features.fit_transform(table, y)[:, -1], y)[0, 1] < 0.15
    assert np.corrcoef(features.transform(table)[:, -1], y)[0, 1] > 0.3


def test_names_blocks_and_a_score_for_every_class():
    table, _ = reviews()
    table.loc[:4, "review"] = None
    features = TableFeatures(text=True)
    x, names = features.fit_transform(table, [f"class {i % 12}" for i in range(200)]), features.get_feature_names_out()
    assert features.columns_[0].decision == "free text, as 48 components and 12 score(s); 5 missing, marked"
    assert names[features.encoding_.blocks[0]].tolist() == [f"review:component_{i}" for i in range(48)]
    assert x[:, :48].var(axis=0).sum() == pytest.approx(1, abs=0.01)
    assert features.by_column(np.ones(x.shape[1])) == {"review": 61, "age": 1}
    np.testing.assert_array_equal(features.transform(table[:1]), features.transform(table)[:1])


def test_few_rows_and_a_capped_sample(monkeypatch):
    table, y = reviews()
    assert np.isfinite(TableFeatures(text=True).fit_transform(table[:3], [1.0, 2.0, 4.0])).all()
    monkeypatch.setattr(text, "_LEARNING_ROWS", 120)
    features = TableFeatures(text=True)
    assert np.mean((features.fit_transform(table[["review"]], y)[:, -1] > 0) == y) > 0.95
    assert "learned from 120 rows" in features.columns_[0].decision


def test_a_model_file_holds_the_encoder(tmp_path):
    (table, y), new, path = reviews(60), reviews(20, seed=1)[0], tmp_path / "model"
    model = make_pipeline(TableFeatures(text=True), KernelRegressor(ridge=0.1)).fit(table, y)
    ridgeless.save(model, path)
    np.testing.assert_array_equal(ridgeless.load(path).predict(new), model.predict(new))
    tree, *_ = read_tree(path)
    tree["model"]["inputs"]["steps"]["tuple"][0]["columns"][0]["encoders"][0]["vocabulary"]["words"].pop()
    write_tree(tree, path)
    with pytest.raises(InputError, match="damaged"):
        ridgeless.load(path)
    pytest.importorskip("onnx")
    with pytest.raises(InputError, match="'review' is free text"):
        ridgeless.to_onnx(model, tmp_path / "model.onnx")
