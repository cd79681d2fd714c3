import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference

from ridgeless import datasets, lab
from ridgeless.lab import fits, published, relu, runner
from ridgeless.lab.experiments import EXPERIMENTS
from ridgeless.lab.task import Task

X, Y, _ = reference.problem(150, 6)
QUICK = runner.SCALES["quick"]
FOLLOW_FROM_MATHEMATICS = {"interpolation.training", "losses.same", "network.export"}
NEED_THE_PAPERS_DATA = {
    "interpolation.paper", "noise.bayes", "noise.timit", "norm.separable", "norm.tenfold", "norm.already-noisy",
    "neighbours.paper",
}  # fmt: skip
NEED_CLASSES = {"norm.margin", "losses.logistic"}


def verdicts(folder):
    return {
        claim["id"]: claim.get("outcome", claim["verdict"])
        for claim in json.loads((folder / "claims.json").read_text())
    }


def test_the_whole_paper_runs_offline_and_gives_verdicts(small, cli, tmp_path):
    status, out, err = cli("lab", "paper", "-o", "out")
    assert status == 0, err
    found = verdicts(tmp_path / "out")
    assert {name.partition(".")[0] for name, verdict in found.items() if verdict != "not run"} == set(EXPERIMENTS)
    assert len(EXPERIMENTS) == 15
    assert {found[name] for name in ("interpolation.paper", "neighbours.paper", "noise.timit")} == {"not run"}
    assert {found[name] for name in FOLLOW_FROM_MATHEMATICS} == {"holds"}
    assert "RIDGELESS_DATA/mnist/train-images" in err
    assert "report.html" in out

    assert min(QUICK.rows, QUICK.sizes[-1]) >= 1000
    for name in EXPERIMENTS:
        assert pd.read_csv(tmp_path / f"out/{name}.csv")["n"].max() >= runner.SCALES["quick"].rows
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png;base64,iVBOR') == len(list((tmp_path / "out/figures").iterdir())) >= 26
    assert not re.search(r'src="(?!data:)|<script|<link', page)
    assert "digits stand in for MNIST" in page


def test_what_follows_from_mathematics_holds_at_the_quick_scales_size():
    tables = lab.interpolation("digits"), lab.losses(), lab.network("digits", sizes=QUICK.rows, noise=0, max_epochs=1)
    found = pd.concat(map(lab.verdicts, tables)).query("id in @FOLLOW_FROM_MATHEMATICS")
    assert (set(found["id"]), set(found["outcome"])) == (FOLLOW_FROM_MATHEMATICS, {"holds"})
    assert found["n"].min() >= 1000


@pytest.mark.parametrize(
    "y",
    [Y, np.array(["a", "b", "c"])[np.digitize(Y, [-0.3, 0.3])], np.c_[Y > 0, Y > 0.4, X[:, 0] > 0]],
    ids=["numbers", "text", "several labels"],
)
def test_every_experiment_takes_the_users_data(small, y):
    data = datasets.Dataset("mine", np.r_[X, X[:3]], np.concatenate([y, y[3:6]]))
    found = {}
    for name, experiment in EXPERIMENTS.items():
        table = getattr(lab, name.replace("-", "_"))(data)
        assert set(table["dataset"]) == {"mine"}
        assert set(table["setting"]) == {"extension"}
        assert len(experiment.summary(table))
        found |= {claim["id"]: claim["outcome"] for claim in experiment.judge(table)}
        classes_only = {"bounds": {"classes"}, "ridge": {"classes", "numbers"}}
        assert set(table["target"]) == (classes_only.get(name, {"numbers"}) if y is Y else {"classes"})
    not_run = {name for name, outcome in found.items() if outcome == "not run"}
    assert not_run == NEED_THE_PAPERS_DATA | (NEED_CLASSES if y is Y else set())
    assert {found[name] for name in FOLLOW_FROM_MATHEMATICS} == {"holds"}


def test_the_labs_fits_are_the_dense_ones():
    task = Task.from_dataset(datasets.load("digits")).sample(300, 100, seed=0)
    labellings = [task.labels, task.noisy_labels(0.5, 0)]
    gram, cross = (reference.gram("laplace", x, task.x, task.bandwidth("laplace")) for x in (task.x, task.x_test))
    for labels, exact, overfitted in zip(
        labellings,
        fits.interpolate(task, "laplace", labellings),
        fits.overfit(task, "laplace", labellings, 100, 0),
        strict=True,
    ):
        coef = np.linalg.solve(gram, np.eye(10)[labels])
        np.testing.assert_allclose(exact.test_scores, cross @ coef, atol=1e-9)
        assert exact.norm == pytest.approx(np.vdot(coef, gram @ coef) ** 0.5)

        coef = np.linalg.solve(gram, overfitted.train_scores)
        np.testing.assert_allclose(overfitted.test_scores, cross @ coef, atol=1e-4)
        assert overfitted.norm == pytest.approx(np.vdot(coef, gram @ coef) ** 0.5, rel=1e-3)
        assert task.error(overfitted.train_scores, labels) == 0
        (sooner,) = fits.overfit(task, "laplace", [labels], overfitted.epoch - 1, 0)
        assert task.error(sooner.train_scores, labels) > 0


def test_a_diverging_run_starts_again_with_the_cautious_step(monkeypatch):
    # A subsample misjudges the top eigenvalues by more than so steep a spectrum forgives.
    monkeypatch.setattr(fits, "AuthorsEigenPro", partial(fits.AuthorsEigenPro, n_subsamples=100))
    x, y, _ = reference.problem(600, 1)
    task = replace(Task.from_dataset(datasets.Dataset("line", x, y > 0, x, y > 0)), bandwidths=(1.0, 1.0))
    with pytest.warns(UserWarning, match="diverged"):
        path = fits.train_by_epoch(task, "gaussian", 8, seed=0)
    assert [fit.epoch for fit in path] == list(range(1, 9))
    assert path[-1].residual < path[0].residual < 1
    with pytest.warns(UserWarning, match="diverged"):
        (last,) = fits.overfit(task, "gaussian", [task.labels], 8, seed=0)
    assert last.residual == path[-1].residual


def test_the_network_memorises_random_labels():
    task = Task.from_dataset(datasets.load("digits")).sample(48, 300, seed=0)
    result = relu.overfit_network(task, task.noisy_labels(1.0, 0), relu.DEPTH, 1000, seed=0)
    assert result["train_error"] == 0
    assert result["test_error"] > 0.7


def test_a_verdict_follows_the_table(small):
    claim = next(claim for claim in EXPERIMENTS["epochs"].claims if claim.id == "epochs.settles")
    table = pd.DataFrame({"dataset": "d", "model": "m", "n": 9, "test_error": [0.2, 0.1, 0.105]})
    table = table.assign(epoch=[1, 2, 3], seed=0, setting="paper", n_test=10**6)
    assert claim.judge(table)["verdict"] == "holds"
    assert claim.judge(table.replace(0.105, 0.115))["measured"] == "d, m: 11.50% against 10.00%"
    assert claim.judge(table.replace(0.105, 0.115))["verdict"] == "fails"
    assert claim.judge(table[:0])["verdict"] == "not run"


def test_published_numbers_need_the_papers_data_and_size():
    task = replace(
        Task.from_dataset(datasets.load("digits")), source="mnist", n_sampled=60_000, x_test=np.empty((10_000, 0))
    )
    assert published.by_epoch(task, "laplace", "test_ce", None) == pytest.approx(0.0157)
    assert published.epochs_to_overfit(task, "gaussian", "random") == 873
    assert published.neighbours(replace(task, n_sampled=15_000), "1-NN", 0.1) == pytest.approx(0.2121)
    for other in (
        replace(task, n_sampled=10_000),
        replace(task, source=""),
        replace(task, x_test=task.x_test[:5000]),
    ):
        assert published.by_epoch(other, "laplace", "test_ce", None) is None
        assert published.neighbours(other, "laplace", 0) is None


def test_an_interrupted_run_resumes_and_a_change_reuses_nothing(no_panels, small, cli, tmp_path, monkeypatch):
    calls, real = [], fits.interpolate

    def counted(task, kernel, *arguments, **settings):
        calls.append(kernel)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(task, kernel, *arguments, **settings)

    def run(*options):
        before = len(calls)
        return cli("lab", "run", "interpolation", "--data", "own.npz", *options)[0], calls[before:]

    monkeypatch.setattr(fits, "interpolate", counted)
    np.savez("own.npz", x_train=X, y_train=Y > 0)
    assert run("-o", "a") == (130, ["laplace", "gaussian"])
    assert run("-o", "a") == (0, ["gaussian"])
    assert run("-o", "a") == (0, [])
    assert run("-o", "b") == (0, ["laplace", "gaussian"])
    assert (tmp_path / "a/interpolation.csv").read_text() == (tmp_path / "b/interpolation.csv").read_text()

    assert run("-o", "a", "--seed", 1) == (0, ["laplace", "gaussian"])
    np.savez("own.npz", x_train=X, y_train=Y > 0.1)
    assert run("-o", "a") == (0, ["laplace", "gaussian"])


def test_a_folder_keeps_earlier_experiments_with_their_settings(no_panels, small, cli, tmp_path):
    cli("lab", "run", "losses", "--seed", 3)
    cli("lab", "run", "interpolation")
    results = json.loads((tmp_path / "ridgeless-lab/results.json").read_text())
    assert results["ridgeless_lab_format"] == 1
    assert results["experiments"]["losses"]["settings"] == {
        "scale": "quick",
        "seed": 3,
        "seeds": [3],
        "data": ["synthetic2"],
    }
    assert "torch" in results["experiments"]["losses"]["versions"]
    assert {"losses.same", "interpolation.training"} <= verdicts(tmp_path / "ridgeless-lab").keys()


def test_a_folder_of_format_1_opens_whole(no_panels, small, cli, tmp_path):
    stored = Path(__file__).with_name("results-format-1.json").read_text()
    (tmp_path / "old").mkdir()
    (tmp_path / "old/results.json").write_text(stored)
    assert cli("lab", "run", "interpolation", "-o", "old")[0] == 0
    now = json.loads((tmp_path / "old/results.json").read_text())
    assert now["experiments"]["double-descent"] == json.loads(stored)["experiments"]["double-descent"]
    assert verdicts(tmp_path / "old")["double-descent.peak"] == "holds"
    assert "error 85.3% at 1·n" in (tmp_path / "old/report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="needs < in a file's name")
def test_the_users_names_stay_text(small, cli, tmp_path):
    name = r"=<img src=x onerror=f()>$\oops$.npz"
    np.savez(name, x_train=X, y_train=Y)
    assert cli("lab", "run", "interpolation", "epochs", "--data", name, "-o", "out")[0] == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert "fitted as numbers" in page
    assert set(pd.read_csv(tmp_path / "out/epochs.csv")["dataset"]) == {f"'{name}"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"report.html": "mine"}, "something other"),
        ({"results.json": "[1]"}, "something other"),
        ({"results.json": '{"ridgeless_lab_format": 2}'}, "newer"),
    ],
)
def test_another_folder_is_left_alone(cli, tmp_path, content, message):
    (tmp_path / "out").mkdir()
    for name, text in content.items():
        (tmp_path / "out" / name).write_text(text)
    status, _, err = cli("lab", "run", "losses", "-o", "out")
    assert status == 2
    assert message in err
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nosie"], "interpolation, epochs, ridge, noise"),
        (["noise", "--data", "minst"], "digits, mnist"),
        (["noise", "--data", "timit"], "RIDGELESS_DATA/timit/"),
        (["noise", "--scale", "huge"], "quick, standard, paper"),
        (["noise", "--seed", "-1"], "seed must be"),
        (["noise", "--kernel", "rbf"], "is 'gaussian' here"),
        (["noise", "--kernel", "absent.py:Bump"], "cannot be loaded"),
        (["noise", "--kernel", "ridgeless.kernels:Bump"], "defines no 'Bump'"),
        (["noise", "--noise", "30"], "from 0 to 1"),
        (["noise", "--bandwidth", "wide"], "--bandwidth takes numbers"),
        (["noise", "--sizes", "100,2"], "from 10 up"),
        (["noise", "--seeds", "0"], "a count from 1 up"),
        (["noise", "--task", "regression"], "--task says how to read your own"),
    ],
)
def test_a_mistake_lists_the_choices_and_writes_nothing(cli, tmp_path, arguments, message):
    status, _, err = cli("lab", "run", *arguments)
    assert status == 2
    assert message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cleaned_up", [True, False], ids=["a full disk", "a killed process"])
def test_a_run_goes_on_after_a_first_write_that_failed(no_panels, small, cli, tmp_path, monkeypatch, cleaned_up):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as broken:
        broken.setattr(Path, "replace", fail)
        if not cleaned_up:
            broken.setattr(Path, "unlink", lambda *_, **__: None)
        assert cli("lab", "run", "interpolation", "--data", "digits", "-o", "out")[0] == 2
    status, _, err = cli("lab", "run", "interpolation", "--data", "digits", "-o", "out")
    assert status == 0, err
    assert verdicts(tmp_path / "out")["interpolation.training"] == "holds"


def test_the_first_releases_leftover_does_not_block_a_folder(no_panels, small, cli, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.json.part").write_text('{"ridgeless_lab')
    assert cli("lab", "run", "interpolation", "--data", "digits", "-o", "out")[0] == 0


def test_a_missing_extra_is_named(python):
    code = """
    import contextlib, sys
    sys.modules["matplotlib"], sys.stderr = None, sys.stdout
    from ridgeless.cli import main
    with contextlib.suppress(SystemExit):
        main(["lab", "run", "noise"])
    """
    assert "ridgeless[lab]" in python(code)
