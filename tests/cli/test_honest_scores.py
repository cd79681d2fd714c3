import json

import numpy as np
import pandas as pd
import pytest
from training_files import as_frame, encode, read_file

import ridgeless
from ridgeless.files import limits, table
from ridgeless.tables import sample

FIXED = "--bandwidth 3 --ridge 1"


def orders(customers=80, each=5, seed=0):
    """A customer's age and income give the customer away, and with that a level that no column explains."""
    random = np.random.default_rng(seed)
    who = random.permutation(np.arange(customers).repeat(each))
    (age, income, level), (size, noise) = random.normal(size=(3, customers))[:, who], random.normal(size=(2, len(who)))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 40, len(who)), "D")
    columns = {"customer": [f"C{seed}-{one}" for one in who], "age": age, "income": income, "size": size, "day": day}
    return pd.DataFrame(columns | {"y": age + size + level + 0.2 * noise})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders().to_csv("orders.csv", index=False)


@pytest.mark.filterwarnings("ignore:.*near copies")
def test_the_score_by_group_is_that_on_new_customers(ok):
    orders(1500, 1, seed=1).to_csv("new.csv", index=False)
    line = "fit orders.csv --test new.csv --json --no-learn-features"
    honest, unasked = json.loads(ok(f"{line} --group customer")), json.loads(ok(line))
    for result in (honest, unasked):
        assert abs(result["left_out_rmse"] - result["test_rmse"]) < 2 * result["left_out_standard_error"]
    assert "near copies of others, with the same 'customer'" in unasked["speaks_for"][0]
    assert (honest["left_out_by"], honest["n_left_out_groups"], unasked["left_out_by"]) == ("group", 80, "row")
    assert honest["dropped"] == {"customer": "named in --group"}
    assert ["--group" in " ".join(result["notes"]) for result in (honest, unasked)] == [False, True]
    assert "There are dates in 'day'" in honest["notes"][-1]


def test_fixed_settings_get_a_score_by_time_and_the_model_opens(ok):
    out = ok(f"fit orders.csv --time day {FIXED} -o model")
    assert "the latest rows by day, from earlier ones; standard error" in out
    assert "day: a date" in out
    assert len(ok("predict model orders.csv").splitlines()) == 401
    out = ok(f"fit orders.csv --time day --group customer --ignore day {FIXED} --centers 30")
    assert "group(s) of customer, from earlier rows of others" in out
    assert "day: named in --ignore" in out


def test_a_loaded_model_is_fitted_again_by_groups(ok):
    (frame := with_notes(orders()).drop(columns="note")).to_csv("shops.csv", index=False)
    ok(f"fit shops.csv --group customer {FIXED} -o model")
    model, customer = ridgeless.load("model"), frame.pop("customer")
    score = model.left_out_score_
    assert model.fit(frame, frame.y, groups=pd.factorize(customer)[0]).left_out_score_ == pytest.approx(score)
    with pytest.raises(ValueError, match="no column 'customer'"):
        model.fit(frame, frame.y)


def test_the_standard_error_of_an_error_rate_is_the_binomial_one(ok):
    orders(120, 1).eval("y = y > 0").to_csv("flags.csv", index=False)
    result = json.loads(ok("fit flags.csv --bandwidth 3 --no-learn-features --json"))
    error = result["left_out_error"]
    assert result["left_out_standard_error"] == pytest.approx(np.sqrt(error * (1 - error) / 119))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("orders.csv --group y", "is the target"),
        ("orders.csv --group day --time day", "is the group"),
        ("orders.csv --time customer", "--time needs dates or numbers"),
        ("digits --group customer", "no named columns"),
        ("odd.csv --group customer", "row 5, column 'customer'"),
        ("odd.csv --time day", "row 5, column 'day'"),
        ("odd.csv --group half --dry-run", "at least 3 groups, and there are 2"),
    ],
)
def test_what_cannot_be_honest_is_refused(line, message, cli):
    odd = orders().assign(half=["a", "b"] * 200)
    odd.loc[3, ["customer", "day"]] = None
    odd.to_csv("odd.csv", index=False)
    status, out, err = cli("fit", *line.split())
    assert (status, out) == (2, "")
    assert message in err


def with_notes(frame):
    random, words = np.random.default_rng(0), ["red", "old", "wet", "box", "coat", "came", "late"]
    notes = [" ".join([*random.choice(words, 5), "lovely" if y > 0 else "awful"]) for y in frame.y]
    return frame.assign(note=notes, shop_id=random.integers(50, size=len(frame)))


@pytest.mark.parametrize("options", [{}, {"group": "customer", "time": "day"}])
def test_a_large_table_has_the_same_text_and_folds(options, monkeypatch):
    with_notes(orders()).to_csv("notes.csv", index=False)

    def features():
        return as_frame(*encode(read_file("notes.csv", **options)))

    whole = features()
    monkeypatch.setattr(limits, "_MOST_WHOLE", 0)
    monkeypatch.setattr(table, "_BLOCK_CELLS", 1000)
    pd.testing.assert_frame_equal(features(), whole)
    monkeypatch.setattr(sample, "_CELLS", 0)
    monkeypatch.setattr(sample, "_FEWEST_ROWS", 200)
    assert features()["note:score_0"].corr(whole["note:score_0"]) > 0.85


def test_new_text_is_no_surprise(ok, cli):
    with_notes(orders(20))[["note", "y"]].to_csv("notes.csv", index=False)
    assert "note: free text" in ok(f"fit notes.csv {FIXED} -o model")
    pd.DataFrame({"note": ["never seen before", None], "y": 0}).to_csv("new.csv", index=False)
    status, out, err = cli("predict", "model", "new.csv")
    assert (status, len(out.splitlines()), len(err.splitlines())) == (0, 3, 1)
    assert "has gaps, first in row 3." in err  # Only the gap is unlike anything in training.
