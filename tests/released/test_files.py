"""Every kind of file that a release wrote opens whole. write_files.py made files/: never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from released.answers import EXPLANATIONS, QUESTIONS, inspected, plain, predicted, read_rows, run

import ridgeless

FILES = Path(__file__).parent / "files"
RELEASES = sorted(folder.name for folder in FILES.iterdir())
FLOAT64_TOLERANCE = 1e-7
FLOAT32_TOLERANCE = 1e-4

# The first release did not record which rows it had merged, and its files say so when they number training rows.
pytestmark = pytest.mark.filterwarnings("ignore:.*earlier release")


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def cases_of(release):
    """Return what the release said about each of its files, and what later ones added."""
    cases = read_json(FILES / release / "answers.json")
    for path in FILES.glob(f"*/answers-on-{release}.json"):
        for name, answers in read_json(path).items():
            cases[name]["answers"] |= answers
    return {name: corrected(case) for name, case in cases.items()}


def corrected(case):
    """Correct or drop the answers that the releases had wrong. Other tests have their right values."""
    answers = case["answers"]
    if "log_marginal_likelihood_" in answers:  # `inspect` gave a Gaussian process's ridge as 0.
        case["inspect"]["ridge"] = answers.get("noise_", 1.0)
    if "noise_" in answers and np.ndim(case["targets"]) == 2:  # One number stood for the noise of every target.
        answers["noise_"] = [answers["noise_"]] * np.shape(case["targets"])[1]
    if np.ndim(case["targets"]) == 2 and set(np.ravel(case["targets"])) == {-1, 1}:  # -1 was not taken for "absent".
        answers.pop("explain(X, y)")
    if "classes_" in answers and np.ndim(case["targets"]) == 1:  # Every label of a rare class was doubted.
        answers.get("suspects", {}).pop("score", None)
    if "explain()" in answers:  # These disagreed with explain().
        answers.pop("column_importances_", None)
        case["inspect"].pop("importances", None)
    return case


CASES = {(release, name): case for release in RELEASES for name, case in cases_of(release).items()}
# This file holds only the mean of two copies with different labels, so round-off chose the label that came back.
for question in ("suspects", "explain()", "explain(X)"):
    del CASES["ec098ee", "three_classes"]["answers"][question]
CHECKPOINTS = {release: read_json(FILES / release / "checkpoints.json") for release in RELEASES}


def differences(found, expected, tolerance, place):
    """Yield a line for each difference. A dict may have gained keys."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            yield from differences(found.get(key, "(missing)"), value, tolerance, f"{place}[{key!r}]")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for index, value in enumerate(expected):
            yield from differences(found[index], value, tolerance, f"{place}[{index}]")
    elif isinstance(expected, float) and isinstance(found, int | float):
        if found != pytest.approx(expected, rel=tolerance, abs=tolerance / 10, nan_ok=True):
            yield f"{place} is {found}, and was {expected}"
    elif found != expected or isinstance(found, bool) != isinstance(expected, bool):
        yield f"{place} is {found!r}, and was {expected!r}"


def tolerance_of(name):
    return FLOAT32_TOLERANCE if "float32" in name else FLOAT64_TOLERANCE


def assert_same_answers(model, release, name, skipped=()):
    case = CASES[release, name]
    x = read_rows(FILES / release / "rows" / case["rows"])
    y = np.array(case["targets"])
    faults = []
    for question, expected in case["answers"].items():
        if question in skipped:
            continue
        try:
            found = plain(QUESTIONS[question](model, x, y))
        except Exception as error:  # One report of all that is wrong says more than the first fault.
            faults.append(f"{question} raises {error!r}")
        else:
            faults += differences(found, expected, tolerance_of(name), question)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_model_answers_as_it_did(release, name):
    """Explanations are slow, so only the next test asks for them."""
    model = ridgeless.load(FILES / release / f"{name}.safetensors")
    assert_same_answers(model, release, name, skipped=EXPLANATIONS)


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_model_that_is_saved_again_loses_nothing(release, name, tmp_path):
    path = tmp_path / "again.safetensors"
    ridgeless.save(ridgeless.load(FILES / release / f"{name}.safetensors"), path)
    assert_same_answers(ridgeless.load(path), release, name)
    if "target_" in CASES[release, name]["answers"]:  # A table model remembers how its file spelled the labels.
        assert_same_printed_predictions(path, release, name)


def assert_same_printed_predictions(path, release, name):
    case = CASES[release, name]
    found = predicted(path, FILES / release / "rows" / case["rows"], case["options"])
    assert list(found) == list(case["predict"])
    faults = list(differences(found, case["predict"], tolerance_of(name), "predict"))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("release", "name"), CASES)
def test_the_commands_print_what_they_did(release, name):
    path = FILES / release / f"{name}.safetensors"
    assert_same_printed_predictions(path, release, name)
    assert path.name in "".join(run("inspect", path).split())
    faults = list(differences(inspected(path), CASES[release, name]["inspect"], FLOAT64_TOLERANCE, "inspect"))
    assert not faults, "\n".join(faults)


@pytest.mark.filterwarnings("ignore:.*at the edge")
@pytest.mark.parametrize(("release", "name"), [(own, name) for own in RELEASES for name in CHECKPOINTS[own]["fits"]])
def test_a_fit_resumes_from_its_checkpoint(release, name, tmp_path):
    x = np.array(CHECKPOINTS[release]["x"])
    y = np.array(CHECKPOINTS[release]["y"])
    case = CHECKPOINTS[release]["fits"][name]
    path = shutil.copy(FILES / release / f"{name}.checkpoint", tmp_path)
    model = getattr(ridgeless, case["estimator"])(**case["settings"], checkpoint=path).fit(x, y)
    assert model.n_iter_ == case["n_iter_"]
    np.testing.assert_allclose(model.predict(x[: len(case["predict"])] / 2), case["predict"], atol=1e-7)


@pytest.mark.parametrize("release", RELEASES)
def test_a_folder_of_lab_results_takes_another_experiment(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = FILES / release / "lab"
    new = shutil.copytree(old, tmp_path / "lab")
    shutil.copy(FILES / release / "lab.npz", tmp_path)
    run("lab", "run", "neighbours", "--data", "lab.npz", "-o", new)

    stored = read_json(old / "results.json")["experiments"]["interpolation"]
    assert read_json(new / "results.json")["experiments"]["interpolation"] == stored
    assert (new / "interpolation.csv").read_bytes() == (old / "interpolation.csv").read_bytes()
    claims = {claim["id"]: claim for claim in read_json(new / "claims.json")}
    page = (new / "report.html").read_text(encoding="utf-8")
    for claim in read_json(old / "claims.json"):
        if claim["id"].startswith("interpolation."):
            assert claims[claim["id"]] == claim
    assert 'id="interpolation"' in page
