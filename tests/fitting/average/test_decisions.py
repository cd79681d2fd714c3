"""Thresholds, against scikit-learn's measures on fresh rows."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import ridgeless
from ridgeless import InputError, TableClassifier
from ridgeless.inspection.decisions import Cuts


def orders(n, seed):
    """The rare class, one row in twelve, sorts first."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.standard_normal((n, 2)), columns=["a", "b"])
    return x, np.where(rng.random(n) < expit(1.5 * x.a - 3.3), "fraud", "ok")


(X, Y), (NEW, Y_NEW) = orders(700, 0), orders(4000, 1)


@pytest.mark.parametrize("rarer", [0, 1])
def test_the_cuts_are_scikit_learns(rarer):
    rng = np.random.default_rng(0)
    chances, truth, weights = rng.random(80).round(1), rng.integers(2, size=80), rng.random(80)
    cuts = Cuts.of(np.array([0.3, 0.75]), chances, truth, weights, rarer)
    for place, threshold in enumerate([0.3, 0.75]):
        chosen = chances >= threshold
        expected = metrics.precision_recall_fscore_support(truth, chosen, sample_weight=weights, labels=[rarer])
        np.testing.assert_allclose([cuts.precision[place], cuts.recall[place], cuts.f1[place]], np.ravel(expected[:3]))
        balanced = metrics.balanced_accuracy_score(truth, chosen, sample_weight=weights)
        assert cuts.balanced_accuracy[place] == pytest.approx(balanced)


def test_the_best_f1_is_chosen_on_every_rare_row_and_all_outputs_keep_to_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(label=Y).to_csv("train.csv", index=False)
    NEW.assign(label=Y_NEW)[:600].to_csv("new.csv", index=False)
    fit = json.loads(cli("fit", "train.csv", "--threshold", "f1", "-o", "m.safetensors", "--json")[1])
    assert fit["left_out_decision"]["n_rows"] == (Y == "fraud").sum()

    model = ridgeless.load("m.safetensors")
    chances = model.predict_proba(NEW)[:, 1]
    found = model.predict(NEW)
    assert (model.threshold, model.threshold_) == ("f1", fit["threshold"])
    assert (found == np.where(chances >= model.threshold_, "ok", "fraud")).all()
    f1 = [metrics.f1_score(Y_NEW == "fraud", chances < cut) for cut in (model.threshold_, 0.5, 0.7, 0.8, 0.9)]
    assert f1[0] > max(f1[1] + 0.03, max(f1) - 0.03)
    assert model.score(NEW, Y_NEW) == pytest.approx((found == Y_NEW).mean())

    result = json.loads(cli("evaluate", "m.safetensors", "new.csv", "--json")[1])
    assert result["confusion"] == metrics.confusion_matrix(Y_NEW[:600], found[:600]).tolist()
    assert "it answers ok from a probability" in cli("inspect", "m.safetensors")[1]
    assert cli("report", "m.safetensors", "new.csv", "-o", "m.html")[0] == 0
    recall = f'<td class="n">{result["recall"][0]:.0%}</td></tr>'
    assert any("in use</b>" in line and line.endswith(recall) for line in Path("m.html").read_text("utf-8").split("\n"))
    ridgeless.to_onnx(model, "m.onnx")
    inputs = {name: column.to_numpy() for name, column in NEW.items()}
    assert (onnxruntime.InferenceSession("m.onnx").run(["prediction"], inputs)[0] == found).all()


@pytest.mark.usefixtures("brief_searches")
@pytest.mark.filterwarnings("ignore:.*at the edge")
def test_a_threshold_moves_no_probability_and_sees_through_class_weights():
    settled = {"bandwidth": 8, "ridge": 3, "class_weight": {"fraud": 5}}
    plain, given, best = (TableClassifier(threshold=one, **settled).fit(X, Y) for one in (None, 0.8, "balanced"))
    assert (plain.threshold_, given.threshold_) == (0.5, 0.8)
    assert (plain.predict_proba(NEW) == best.predict_proba(NEW)).all()
    ideal = metrics.balanced_accuracy_score(Y_NEW == "fraud", expit(1.5 * NEW.a - 3.3) > (Y == "fraud").mean())
    assert metrics.balanced_accuracy_score(Y_NEW, best.predict(NEW)) > ideal - 0.03


@pytest.mark.usefixtures("brief_searches")
def test_every_group_is_left_out_in_turn():
    model = TableClassifier(threshold="f1").fit(X[:300], Y[:300], groups=np.arange(300) % 12)
    assert model.model_.validation.decision.n_rows == (Y[:300] == "fraud").sum()


def test_the_command_takes_a_weight_for_each_class(cli, tmp_path):
    X.assign(label=Y)[:100].to_csv(tmp_path / "train.csv", index=False)
    fit = ["fit", tmp_path / "train.csv", "--dry-run", "--json", "--class-weight"]
    assert json.loads(cli(*fit, "Fraud=5")[1])["class_weight"] == {"fraud": 5}
    assert "Did you mean 'fraud'?" in cli(*fit, "frauds=5")[2]
    assert "as in yes=5,no=1" in cli(*fit, "5")[2]


@pytest.mark.parametrize(
    ("threshold", "n_classes", "words"),
    [(50, 2, "between 0 and 1"), ("f2", 2, "between 0 and 1"), (0, 2, "between 0 and 1"), ("f1", 3, "there are 3")],
)
def test_a_wrong_threshold_is_refused(threshold, n_classes, words):
    with pytest.raises(InputError, match=words):
        TableClassifier(threshold=threshold).fit(X[:30], np.arange(30) % n_classes)
