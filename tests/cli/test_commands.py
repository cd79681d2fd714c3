import json
import re
from pathlib import Path

import numpy as np
import pytest
import reference

from ridgeless import KernelRegressor

X, Y, _ = reference.problem(120, 4)
UNTUNED = "--bandwidth", 3, "--ridge", 0


@pytest.fixture
def npz(tmp_path):
    def save(name="data.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save


def split(x, y):
    return {"x_train": x[:100], "y_train": y[:100], "x_test": x[100:], "y_test": y[100:]}


def test_demo_fits_noise_and_generalises(cli):
    status, out, err = cli("demo")
    clean, noisy = (list(map(float, row)) for row in re.findall(r"([\d.]+)% +([\d.]+)% +([\d.]+)%", out))
    assert (status, err, clean[:2], noisy[1]) == (0, "", [0, 0], 0)
    assert noisy[0] > 15
    assert max(clean[2], noisy[2]) < 5


def test_help_has_examples_and_imports_nothing_heavy(fresh_python):
    code = """
    import contextlib, runpy, sys
    for command in "", "demo", "fit", "predict", "evaluate", "inspect", "lab list", "lab run", "lab paper":
        sys.argv = ["ridgeless", *command.split(), "--help"]
        with contextlib.suppress(SystemExit):
            runpy.run_module("ridgeless", run_name="__main__")
    print("heavy:", {"torch", "sklearn", "numpy", "pandas"} & set(sys.modules))
    """
    out = fresh_python(code)
    assert out.count("Example") == 9
    assert "--dry-run" in out
    assert "heavy: set()" in out


def test_predict_waits_for_no_library_that_only_fitting_needs(cli, fresh_python, tmp_path, brief_searches):
    penguins = str(Path(__file__).parents[2] / "examples/penguins.csv")
    model = str(tmp_path / "model")
    assert cli("fit", penguins, "--target", "species", "-o", model)[0] == 0
    code = f"""
    import contextlib, sys
    from ridgeless.cli import main
    with contextlib.suppress(SystemExit):
        main(["predict", {model!r}, {penguins!r}, "--probabilities"])
    print("heavy:", {{"sklearn", "scipy.stats", "scipy.optimize", "matplotlib"}} & set(sys.modules))
    """
    out = fresh_python(code)
    assert out.count("Gentoo") > 100
    assert "heavy: set()" in out


def test_fit_digits(cli):
    status, out, err = cli("fit", "digits", *UNTUNED)
    assert (status, err) == (0, "")
    assert "--task overrules" in out
    assert float(re.search(r"test error +([\d.]+)%", out)[1]) < 3


def test_json_is_the_librarys_fit(cli, npz):
    options = "--kernel", "gaussian", "--bandwidth", 2, "--ridge", 0.1, "--no-intercept", "--json"
    result = json.loads(cli("fit", npz(**split(X, Y)), *options)[1])
    model = KernelRegressor("gaussian", bandwidth=2, ridge=0.1, fit_intercept=False).fit(X[:100], Y[:100])
    assert result["test_rmse"] == pytest.approx(np.mean((model.predict(X[100:]) - Y[100:]) ** 2) ** 0.5)
    assert result["rkhs_norm"] == pytest.approx(model.rkhs_norm_)
    assert [result[key] for key in ("n_train", "solver", "bandwidth", "ridge")] == [100, "direct", 2, 0.1]
    assert result["residual"] < 1e-10
    assert result["fit_seconds"] > 0


def test_dry_run_fits_nothing(cli, monkeypatch):
    monkeypatch.setattr("ridgeless.engine.problem._run", lambda *_: pytest.fail("it fitted"))
    assert re.search(r"plan +direct in float64.* MB, roughly", cli("fit", "digits", "--dry-run")[1])
    plan = json.loads(cli("fit", "digits", "--dry-run", "--json", "--memory", "6MB")[1])
    assert plan["solver"] == "cg"
    assert plan["memory"] <= 6e6


CLASSES = np.digitize(Y, [-0.3, 0.3])


@pytest.mark.parametrize(
    "arrays",
    [
        split(X.reshape(-1, 2, 2), CLASSES),
        split(np.asfortranarray(X).astype(">f8"), CLASSES[:, None].astype(np.uint8)),
        split(X, CLASSES.astype(float)),
        split(X, np.array(["low", "mid", "top"])[CLASSES]),
        split(X, np.array([b"low", b"mid", b"top"])[CLASSES]),
        split(X, np.eye(3)[CLASSES]),
        {name.capitalize(): array for name, array in split(X, CLASSES).items()},
        split(X, CLASSES) | {"notes": np.array([{}])},
    ],
)
def test_files_as_people_save_them_give_the_clean_result(cli, npz, arrays):
    clean = json.loads(cli("fit", npz("clean.npz", **split(X, CLASSES)), "--json", *UNTUNED)[1])
    result = json.loads(cli("fit", npz(**arrays), "--json", *UNTUNED)[1])
    assert result["test_error"] == clean["test_error"]
    assert result["rkhs_norm"] == pytest.approx(clean["rkhs_norm"])


@pytest.mark.parametrize(
    ("y", "options", "score"),
    [
        (np.where(Y > 0, 0.5, 1.5), [], "test_error"),
        (Y > 0, [], "test_error"),
        (np.c_[Y > 0, Y > 0.5].astype(int), [], "test_error"),
        (np.arange(120), [], "test_rmse"),
        (np.c_[Y, -Y], [], "test_rmse"),
        (CLASSES, ["--task", "regression"], "test_rmse"),
    ],
)
def test_the_task_follows_the_target(cli, npz, y, options, score):
    assert score in json.loads(cli("fit", npz(**split(X, y)), "--json", "--no-learn-features", *options)[1])


def test_a_separate_test_file(cli, npz):
    train = npz(x_train=X[:100], y_train=Y[:100])
    assert "test" not in cli("fit", train)[1].partition("\n")[2]
    assert "on 20 rows" in cli("fit", train, "--test", npz("test.npz", x_train=X[100:], y_train=Y[100:]))[1]


@pytest.mark.filterwarnings("default")
def test_shortfalls_are_warned_of_and_printed(cli, npz):
    path = npz(x_train=np.r_[X, X[:5]], y_train=np.r_[Y, -Y[:5]])
    status, out, err = cli("fit", path, "--solver", "cg", "--max-iter", 1, *UNTUNED)
    assert status == 0
    assert [line[:8] for line in err.splitlines()] == ["warning:"] * 2
    assert "5 repeated" in out
    assert "above the tolerance" in out


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"X": X, "y": Y}, [], "no array x_train"),
        ({"x_train": X, "y_train": Y, "x_test": X}, [], "no array y_test"),
        ({"x_train": X, "y_train": Y[1:]}, [], "120 rows but y_train has 119"),
        ({"x_train": X[:0], "y_train": Y[:0]}, [], "no rows"),
        ({"x_train": X.astype(object), "y_train": Y}, [], "never loaded"),
        ({"x_train": X.astype(str), "y_train": Y}, [], "must hold real numbers"),
        (split(np.r_[X[:119], [[np.nan] * 4]], Y), [], "x_test[19] contains NaN"),
        (split(X, Y) | {"x_test": X[100:, :2]}, [], "same columns"),
        (split(X, CLASSES.astype(str)), ["--task", "regression"], "needs numbers"),
        (split(X, Y), ["--kernel", "laplacian"], "L1"),
        (split(X, Y), ["--ridge", "-1"], "ridge must be"),
        (split(X, Y), ["--memory", "1kB"], "Raise memory"),
        (split(X, Y), ["--device", "cuda:99"], "not available"),
        (split(X, Y), ["--test", "\x1b[2Jnowhere"], r"\x1b[2Jnowhere' is neither a file nor a data set"),
    ],
)
def test_a_mistake_gets_one_message(cli, npz, arrays, options, message):
    status, out, err = cli("fit", npz(**arrays), *options)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("damage", [lambda b: b[:500], lambda b: b"a,b\n1,2\n", lambda b: b[:300] + b"?" + b[301:]])
def test_a_damaged_file_is_named(cli, npz, damage):
    path = npz("odd\x1b.npz", **split(X, Y))
    path.write_bytes(damage(path.read_bytes()))
    status, _, err = cli("fit", path)
    assert status == 2
    assert r"odd\x1b.npz is damaged" in err
