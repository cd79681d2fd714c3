"""A rare class is judged, explained and searched for wrong labels as one."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from ridgeless import KernelClassifierCV, TableClassifier, load
from ridgeless.inspection.page.render import sections

pytestmark = pytest.mark.filterwarnings("ignore:.*(at the edge|nearly constant)")


def rare(n, strength, seed=0):
    """About 3% of the rows are positive. None is likelier to be so than not."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (n, 3)).round(3), columns=list("abc"))
    chances = np.exp(strength * table.a)
    return table.assign(y=rng.random(n) < 0.03 * chances / chances.mean())


def test_the_verdict_rests_on_log_loss_and_all_name_one_column(fit_file):
    result = json.JSONDecoder().raw_decode(fit_file(rare(1500, 3), "--json"))[0]
    model = load("model")
    page = sections(model.model_, None)
    assert page["scores"]["accuracy"] == page["scores"]["baseline"]
    assert page["scores"]["beats"] == "clearly"
    assert page["scores"]["average_precision"] > 2 * page["scores"]["rarer_share"]
    assert page["importances"]["ranked"] == ["a"]
    shares = model.explain().table.set_index("column")["share"].to_dict()
    assert result["importances"] == model.column_importances_ == shares == {"a": 1, "b": 0, "c": 0}

    suspects = model.suspects()
    doubted = suspects[suspects.score > 0.5]
    assert len(doubted) < 0.35 * suspects.label.sum()
    assert rare(1500, 3).a[doubted.row].max() < 0.6


def test_a_rare_class_that_nothing_predicts_gets_no_praise():
    table = rare(1500, 0)
    page = sections(TableClassifier(target="y").fit(table, table.y).model_, None)
    assert page["scores"]["beats"] != "clearly"
    assert not page["importances"]["ranked"]


def test_the_scores_of_probabilities_are_scikit_learns():
    table = rare(400, 3)
    y = np.where(table.pop("y"), "fraud", "sound")
    model = KernelClassifierCV(bandwidths=2, ridges=1).fit(table, y).model_
    chances = model.target.outputs(model.validation.scores)[:, 0]
    score = model.validation.score
    assert score.log_loss == pytest.approx(log_loss(y == "fraud", chances))
    assert score.auc == pytest.approx(roc_auc_score(y == "fraud", chances))
    assert score.average_precision == pytest.approx(average_precision_score(y == "fraud", chances))


def test_wrong_labels_of_both_classes_come_first():
    rng = np.random.default_rng(0)
    y = np.arange(600) < 24
    x = rng.normal(size=(600, 2)) + 5 * y[:, None]
    wrong = [0, 1, 100, 101]
    y[wrong] = ~y[wrong]
    suspects = KernelClassifierCV(bandwidths=3).fit(x, y).suspects()
    assert set(suspects.row[:4]) == set(wrong)
    assert (suspects.score > 0.5).sum() <= 6


def test_among_classes_that_overlap_the_own_label_finds_more_than_the_margin():
    rng = np.random.default_rng(0)
    y = np.arange(1500) % 10
    x = rng.normal(size=(10, 4))[y] + 0.7 * rng.normal(size=(1500, 4))
    y[:100] = (y[:100] + rng.integers(1, 10, 100)) % 10
    model = KernelClassifierCV(bandwidths=4, ridges=1).fit(x, y)
    scores = model.left_out_predictions_
    is_own = np.eye(10, dtype=bool)[y]
    margins = scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
    assert (model.suspects().row[:100] < 100).sum() > (margins.argsort()[:100] < 100).sum()
