import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import ridgeless
from ridgeless import KernelRegressorCV, TableFeatures
from ridgeless.errors import InputError
from ridgeless.fitting.table import honest_cv
from ridgeless.model.score import standard_error
from ridgeless.tables import text
from ridgeless.tables.splits import HonestSplit, folds_for

RANDOM, ROWS = np.random.default_rng(0), 240
GROUP, TIME, Y = RANDOM.integers(40, size=ROWS), RANDOM.integers(30, size=ROWS), RANDOM.normal(size=ROWS)
GROUPS = {"group": GROUP, "time": TIME, "both": np.column_stack([GROUP, TIME])}
NOTES = [" ".join(RANDOM.choice(["red", "old", "wet", "box", "coat", "came", "late"], 5)) for _ in range(ROWS)]
TABLE = pd.DataFrame({"shop_id": RANDOM.integers(50, size=ROWS), "note": NOTES})


def assert_apart(by, source, served):
    assert by == "time" or not set(GROUP[source]) & set(GROUP[served])
    assert by == "group" or TIME[source].max(initial=-1) < TIME[served].min()


@pytest.mark.parametrize("by", GROUPS)
def test_splits_and_folds_keep_groups_whole_and_the_future_unseen(by):
    splits = list(HonestSplit(by).split(TABLE, Y, GROUPS[by]))
    folds = folds_for(HonestSplit(by), TABLE, Y, GROUPS[by], False)
    for source, served in splits + folds:
        assert_apart(by, source, served)
    assert (sum(served for _, served in folds) == 1).all()
    assert sum(len(test) for _, test in splits) == pytest.approx(ROWS if by == "group" else ROWS / 4, abs=8)


@pytest.mark.parametrize(
    ("cv", "by"),
    [*((HonestSplit(by), by) for by in GROUPS), (GroupShuffleSplit(1, random_state=0), "group")],
    ids=[*GROUPS, "other"],
)
def test_the_scored_targets_reach_no_feature(cv, by, monkeypatch):
    monkeypatch.setattr(text, "_RIDGES", (2.0,))
    x = (features := TableFeatures(text=True)).fit_transform(TABLE, Y, GROUPS[by], cv)
    scored = np.concatenate([test for _, test in honest_cv(cv, features.encoding_).split(TABLE, Y, GROUPS[by])])
    changed = Y.copy()
    changed[scored] = Y[np.roll(scored, 1)]
    np.testing.assert_allclose(features.fit_transform(TABLE, changed, GROUPS[by], cv), x, atol=1e-9)
    assert not np.allclose(features.fit_transform(TABLE, Y[::-1], GROUPS[by], cv), x, atol=0.01)


def test_other_splitters_govern_the_folds():
    for source, served in folds_for(GroupKFold(4), TABLE, Y, GROUP, False):
        assert_apart("group", source, served)
    for source, served in folds_for(TimeSeriesSplit(3), TABLE, Y, None, False):
        assert np.flatnonzero(source).max(initial=-1) < served.argmax()


def test_times_as_text_are_ordered_as_dates():
    ((train, test),) = HonestSplit("time").split(groups=["13/01/2025", "02/03/2025", "25/12/2024", "01/02/2025"])
    assert (train.tolist(), test.tolist()) == ([0, 2, 3], [1])


@pytest.mark.parametrize(
    ("by", "groups", "message"),
    [
        ("group", None, "needs groups"),
        ("group", [1, 1, 2, 2], "at least 3 groups"),
        ("group", [1, None, 2, 3], "position 1 has no group"),
        ("both", [1, 2, 3, 4], "a group and a time"),
        ("time", [1, 1, 1, 1], "2 different times"),
        ("time", list("abcd"), "dates or numbers"),
        ("both", [[1, 1], [1, 2], [1, 3], [1, 4]], "too few groups"),
    ],
)
def test_bad_groups_are_refused(by, groups, message):
    with pytest.raises(InputError, match=message):
        list(HonestSplit(by).split(np.zeros((4, 1)), None, groups))


def test_the_standard_error_of_equal_groups_is_that_of_their_means():
    expected = pd.Series(Y.reshape(-1, 6).mean(axis=1)).sem()
    assert standard_error(Y, np.arange(ROWS) // 6, np.ones(ROWS)) == pytest.approx(expected)


def test_groups_are_routed_past_the_features_and_the_splitter_is_saved(tmp_path):
    model = make_pipeline(TableFeatures(), KernelRegressorCV(bandwidths=2.0, ridges=1.0, cv=HonestSplit("time")))
    with config_context(enable_metadata_routing=True):
        model.fit(TABLE[["shop_id"]], Y, groups=TIME)
    ridgeless.save(model, tmp_path / "model")
    assert ridgeless.load(tmp_path / "model")[-1].cv.by == "time"
