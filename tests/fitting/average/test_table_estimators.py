import json
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from pretend_gpu import PretendGpu
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import ridgeless
from ridgeless import InputError, KernelRegressorCV, TableClassifier, TableFeatures, TableRegressor
from ridgeless.fitting import automatic
from ridgeless.fitting.average import procedure


def table(n, seed):
    """A step in one column and a smooth trend in another, with a category, gaps and a useless column."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((n, 3)), columns=["step", "trend", "noise"])
    frame["town"] = rng.choice(["Aix", "Brno", "Cork"], n)
    signal = 2 * (frame.step > 0.4) + np.sin(frame.trend) + (frame.town == "Cork")
    frame.loc[rng.random(n) < 0.05, "noise"] = np.nan
    return frame, signal.to_numpy() + 0.1 * rng.standard_normal(n)


(TRAIN, Y), (TEST, Y_TEST) = table(400, 0), table(500, 1)
TARGETS = {
    "plain": lambda y: y,
    "skewed": lambda y: np.exp(2 * y),
    "two targets": lambda y: np.column_stack([y, -1e6 * y]),
    "two classes": lambda y: np.where(y > 2.5, "high", "low"),
    "three classes": lambda y: np.digitize(y, [0.5, 2]),
}


@pytest.fixture(scope="module")
def fitted(small_batches):
    kinds = {name: TableClassifier if "classes" in name else TableRegressor for name in TARGETS}
    return {name: kinds[name]().fit(TRAIN, target(Y)) for name, target in TARGETS.items()}


def outputs(model, frame=TEST):
    return getattr(model, "predict_proba", model.predict)(frame)


def test_it_follows_a_step_better_than_one_machine(fitted):
    single = make_pipeline(TableFeatures(), KernelRegressorCV()).fit(TRAIN, Y)
    errors = [root_mean_squared_error(Y_TEST, model.predict(TEST)) for model in (fitted["plain"], single)]
    assert errors[0] < 0.7 * errors[1]
    assert fitted["plain"].weights_.sum() == pytest.approx(1)
    assert fitted["plain"].residual_ == max(member.report.residual for member in fitted["plain"].members_)


def test_it_keeps_up_with_one_machine_where_columns_mix():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1700, 8))
    z = x @ np.linalg.qr(rng.standard_normal((8, 3)))[0]
    y = np.sin(2 * z[:, 0]) * z[:, 1] + np.cos(2 * z[:, 2])
    models = TableRegressor(), KernelRegressorCV(learn_features=True, search_rows=400)
    errors = [root_mean_squared_error(y[1200:], model.fit(x[:1200], y[:1200]).predict(x[1200:])) for model in models]
    assert errors[0] < 1.2 * errors[1]


def test_only_a_skewed_target_is_transformed(fitted):
    assert (fitted["plain"].transform_, fitted["skewed"].transform_) == ("none", "logarithm")
    truth, model = np.exp(2 * Y_TEST), fitted["skewed"]
    assert model.score(TEST, truth) > 0.8
    lower, upper = model.predict_interval(TEST).T
    assert 0.8 < np.mean((lower <= truth) & (truth <= upper)) < 0.98
    _, std = model.predict(TEST, return_std=True)
    assert np.median(std[Y_TEST > 2]) > 10 * np.median(std[Y_TEST < 0])


@pytest.mark.parametrize("name", ["two classes", "three classes"])
def test_probabilities(fitted, name):
    model, truth = fitted[name], TARGETS[name](Y_TEST)
    chances = model.predict_proba(TEST)
    assert log_loss(truth, chances) < 0.25
    np.testing.assert_array_equal(model.classes_[chances.argmax(1)], model.predict(TEST))
    assert abs(model.left_out_score_ - model.score(TEST, truth)) < 0.08


@pytest.mark.parametrize("name", TARGETS)
def test_it_saves_pickles_and_exports(fitted, name, tmp_path):
    model = fitted[name]
    ridgeless.save(model, tmp_path / "model")
    loaded = ridgeless.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    for twin in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(outputs(twin), outputs(model))
    np.testing.assert_array_equal(outputs(model, pl.from_pandas(TEST[TEST.columns[::-1]])), outputs(model))

    ridgeless.to_onnx(model, tmp_path / "model.onnx")
    run = onnxruntime.InferenceSession(tmp_path / "model.onnx").run
    (found,) = run(["probabilities" if "classes" in name else "prediction"], {c: TEST[c].to_numpy() for c in TEST})
    assert (np.abs(found - outputs(model)) <= 1e-4 * outputs(model).std(0)).all()

    scores = model.to_module()(torch.from_numpy(model.features_.transform(TEST))).numpy()
    expected = getattr(model, "decision_function", model.predict)(TEST)
    assert (np.abs(scores.reshape(expected.shape) - expected) <= 1e-4 * expected.std(0)).all()


@pytest.mark.parametrize("name", ["skewed", "three classes"])
def test_it_compresses(fitted, name):
    small, truth = ridgeless.compress(fitted[name], 100), TARGETS[name](Y_TEST)
    assert small.n_centers_ == 100
    assert small.score(TEST, truth) > fitted[name].score(TEST, truth) - 0.1
    assert outputs(small).shape == outputs(fitted[name]).shape


@pytest.mark.parametrize("kind", [TableRegressor, TableClassifier])
def test_it_explains_itself_and_finds_wrong_labels(kind):
    clear = (np.abs(Y - 1.5) > 1.3) & (np.abs(TRAIN.step - 0.4) > 0.5)  # At the step either label could be right.
    y, wrong = (Y > 1.5) * 4.0, np.flatnonzero(clear)[:5]
    y[wrong] = 4 - y[wrong]
    model = kind().fit(TRAIN, y if kind is TableClassifier else Y + 3 * np.isin(np.arange(400), wrong))
    assert set(wrong) <= set(model.suspects().row[:8])
    assert model.novelty(TEST[:1].assign(step=1e3, trend=50))[0] == 1
    explained = model.explain(TEST[:3])
    np.testing.assert_allclose(explained.parts.sum(axis=1), explained.prediction - explained.baseline, atol=1e-6)
    assert model.explain().table.column[0] == "step"


def test_a_weight_is_as_many_copies(monkeypatch, brief_searches):
    monkeypatch.setattr(automatic, "FEWEST_ROWS_TO_AVERAGE", 10)
    weights = np.random.default_rng(0).integers(0, 3, 120)
    copies = np.random.default_rng(1).permutation(np.repeat(np.arange(120), weights))
    weighted = TableRegressor().fit(TRAIN[:120], Y[:120], weights)
    repeated = TableRegressor().fit(TRAIN.iloc[copies], Y[copies])
    np.testing.assert_allclose(weighted.predict(TEST), repeated.predict(TEST), atol=1e-6)


def test_groups_give_the_score_on_new_groups():
    customers, noise = np.repeat(np.arange(60), 6), np.random.default_rng(0).standard_normal(60)
    frame = TRAIN.iloc[customers].assign(visit=np.random.default_rng(1).standard_normal(360))
    by_row = TableRegressor(cv=KFold(5, shuffle=True, random_state=0))
    assert by_row.fit(frame, noise[customers] + 0.01 * Y[:360]).left_out_score_ > 0.9
    with pytest.warns(UserWarning, match="says little"):
        assert TableRegressor().fit(frame, noise[customers], groups=customers).left_out_score_ < 0.2


def test_copies_that_a_split_parts_may_lie_below_the_transforms_range():
    # Each row's mean target is positive, and one of its two copies is not.
    order = np.random.default_rng(0).permutation(400)
    rows, y = np.tile(np.arange(200), 2)[order], np.r_[2 * np.exp(2 * Y[:200]) + 3, np.full(200, -2)][order]
    model = TableRegressor(cv=5).fit(TRAIN.iloc[rows], y)
    assert model.score(TEST, np.exp(2 * Y_TEST) + 0.5) > 0.5


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs no real GPU")
def test_the_network_stays_on_the_cpu_whatever_the_default_device(fitted, monkeypatch):
    x, expected = torch.from_numpy(fitted["plain"].features_.transform(TEST[:5])), fitted["plain"].predict(TEST[:5])
    with PretendGpu("cuda").install(monkeypatch):
        scores = fitted["plain"].to_module()(x).numpy()
    np.testing.assert_allclose(scores.ravel(), expected, atol=1e-4)


def test_a_dropped_member_does_not_warn_that_there_is_nothing_to_learn():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (300, 40))  # The tuned member cannot find a wave in one of so many columns.
    model = TableRegressor().fit(x, np.cos(9 * x[:, 0]) + 0.3 * rng.standard_normal(300))
    assert "tuned" not in [member.name for member in model.members_]
    assert model.left_out_score_ > 0.5


def test_a_time_limit_drops_members_and_then_uses_centres(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(procedure.time, "perf_counter", lambda: next(ticks) * 1e-3)
    model = TableRegressor(time_limit=0.01).fit(TRAIN, Y)
    assert [member.name for member in model.members_] == ["smooth"]
    assert not model.exact_
    assert model.score(TEST, Y_TEST) > 0.7


def test_centres(tmp_path):
    model = TableClassifier(centers=60).fit(TRAIN, Y > 1.5)
    assert (model.exact_, {len(member.machine.rows) for member in model.members_}) == (False, {60})
    assert model.score(TEST, Y_TEST > 1.5) > 0.92
    ridgeless.save(model, tmp_path / "model")
    np.testing.assert_array_equal(outputs(ridgeless.load(tmp_path / "model")), outputs(model))


def test_free_text_has_a_kernel_of_its_own():
    rng, moods = np.random.default_rng(0), [["awful", "poor", "broken"], ["lovely", "great", "superb"]]
    y, filler = rng.integers(0, 2, 400), ["the", "it", "was", "and", "so", "very", "parcel", "colour", "fit", "size"]
    frame = pd.DataFrame({"review": [" ".join([*rng.choice(filler, 6), rng.choice(moods[mood])]) for mood in y]})
    model = TableClassifier().fit(frame[:300], y[:300])
    assert len(model.features_.encoding_.blocks) == 1
    assert model.score(frame[300:], y[300:]) > 0.97


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (TableRegressor(time_limit=-1), Y, "time_limit must be"),
        (TableRegressor(centers=TRAIN[:5]), Y, "centers must be"),
        (TableRegressor(), TARGETS["two classes"](Y), "use TableClassifier"),
        (TableClassifier(), Y, "continuous"),
        (TableRegressor(), Y[:-1], "inconsistent"),
    ],
)
def test_bad_input(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(TRAIN, y)


def test_the_plan_grows_with_the_work():
    plans = [
        TableRegressor(**one).plan(TRAIN[:n], Y[:n]) for one, n in [({}, 160), ({}, 400), ({"loss": "absolute"}, 400)]
    ]
    assert 0 < plans[0].seconds < plans[1].seconds < plans[2].seconds
    assert "3 members" in plans[0].reason


def test_a_column_of_lists_is_refused_by_name():
    with pytest.raises(InputError, match="'tags' holds lists"):
        TableRegressor().fit(TRAIN.assign(tags=[["new", "red"]] * 400), Y)


@pytest.mark.filterwarnings("ignore::UserWarning")  # The checks' toy targets are noise, of which a fit rightly warns.
@pytest.mark.parametrize("estimator", [TableRegressor(), TableClassifier()], ids=repr)
def test_scikit_learns_checks_pass(estimator, brief_searches):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 50
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}


def test_the_command_line_averages_unless_told_otherwise(cli, tmp_path):
    TRAIN.assign(price=np.exp(2 * Y)).to_csv(data := tmp_path / "houses.csv", index=False)
    status, out, _ = cli("fit", data, "-t", "price", "-o", tmp_path / "model", "--time-limit", "5m", "--json")
    result, model = json.loads(out), ridgeless.load(tmp_path / "model")
    assert (status, result["transform"], sum(result["members"].values())) == (0, "logarithm", pytest.approx(1))
    assert (result["ridge"], result["residual"]) == (model.members_[0].ridge, model.residual_)
    assert {"bandwidth", "metric", "importances", "rkhs_norm", "left_out_rmse"} <= result.keys()
    assert "an average of kernel machines" in cli("inspect", tmp_path / "model")[1]
    assert "members" not in json.loads(cli("fit", data, "-t", "price", "--ridge", "0.1", "--json")[1])
    assert (
        "--time-limit is for the average of machines, and --kernel asks"
        in cli("fit", data, "--kernel", "laplace", "--time-limit", "5m")[2]
    )
    assert "like 90s" in cli("fit", data, "--time-limit", "soon")[2]
