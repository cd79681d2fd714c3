"""Each kind of drift is found in its own column, and ordinary batches raise nothing."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgeless
from ridgeless import TableFeatures, TableRegressor
from ridgeless.tables.drift import Drift
from ridgeless.tables.reading import read_later_frame


def houses(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "area": rng.lognormal(7, 0.5, n).round(),
            "cellar": rng.lognormal(6, 0.5, n).round() * (rng.random(n) < 0.4),
            "rate": rng.choice([0.1, 0.2, 0.3], n),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 10, n)),
            "town": rng.choice(["Aix", "Brno", "Cork"], n),
            "agent": [f"agent_{number}" for number in rng.zipf(1.5, n)],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=n), "D"),
        }
    )


TRAIN, NEW = houses(1500, 0), houses(400, 1)
FEATURES = TableFeatures().fit(TRAIN, TRAIN.area.to_numpy())
TENTH = np.arange(400) % 10 == 3
CHANGES = {
    "other units": ("area", NEW.area * 0.0929, "is about 0.09"),
    "other units beside zeros": ("cellar", NEW.cellar * 10.76, "times what it was"),
    "a shift": ("age", NEW.age + 6, "is higher"),
    "a wider spread": ("age", 2 * NEW.age - 40, "is spread in another way"),
    "a new level": ("town", NEW.town.mask(TENTH, "Oslo"), "never saw, such as 'oslo', in 10% of the rows"),
    "other shares": ("town", NEW.town.replace("Aix", "Cork"), "% of the rows, and in training in 3"),
    "many new levels": ("agent", NEW.agent + "b", "never saw"),
    "new gaps": ("area", NEW.area.mask(TENTH), "has gaps, first in row 3"),
    "new gaps among categories": ("town", NEW.town.mask(TENTH), "count as a new category"),
    "more gaps": ("age", NEW.age.mask(NEW.index < 150), "and in training in 1"),
    "no values": ("age", NEW.age * np.nan, "has gaps in 100%"),
    "one far value": ("rate", NEW.rate.mask(NEW.index == 7, 30), "far outside what the model saw in 1 row(s)"),
    "lost dates": ("sold", NEW.sold.mask(TENTH, pd.Timestamp(0)), "far outside what the model saw in 40 row(s)"),
}


@pytest.mark.parametrize(("column", "cells", "words"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_found_in_its_column_and_no_other(column, cells, words):
    changed = NEW.assign(**{column: cells})
    found = FEATURES.drift(changed).set_index("column")
    assert found.index[found.drifted].tolist() == [column]
    assert words in found.change[column]
    with pytest.warns(UserWarning, match=f"Column '{column}'") as caught:
        FEATURES.transform(changed)
    assert [str(warning.message) for warning in caught] == [f"Column '{column}' {found.change[column]}."]


def test_the_size_is_about_kolmogorovs_distance():
    found = FEATURES.drift(NEW.assign(age=NEW.age + 10)).set_index("column")
    assert found["size"]["age"] == pytest.approx(0.383, abs=0.05)  # This is 2Φ(½) − 1.


def test_the_head_of_a_sorted_table_is_no_drift():
    assert not FEATURES.drift(TRAIN.sort_values(["town", "area"])[:20]).drifted.any()


def test_ordinary_batches_raise_nothing_also_when_later_or_rounded():
    alarms = [FEATURES.drift(houses(n, seed)).drifted.any() for seed in range(2, 12) for n in (1, 20, 300, 3000)]
    assert np.mean(alarms) < 0.05
    found = FEATURES.drift(NEW.assign(sold=NEW.sold + pd.Timedelta(days=250), rate=NEW.rate.astype("float32")))
    assert not found.drifted.any()
    assert found.change.tolist() == [""] * 6 + ["is later, as new rows are"]


@pytest.mark.usefixtures("brief_searches")
def test_new_groups_are_no_drift_but_their_other_units_are():
    def visits(seed):
        patients = houses(25, seed)[["age", "town"]].assign(patient=range(25))
        return patients.loc[patients.index.repeat(12)].assign(dose=houses(300, seed).area.to_numpy())

    with warnings.catch_warnings(action="ignore"):
        model = TableRegressor(group="patient", bandwidth=3, ridge=1).fit(visits(0), TRAIN.rate[:300])
    assert not any(model.drift(visits(seed)).drifted.any() for seed in range(1, 8))
    assert model.drift(visits(1).eval("dose = dose / 2")).drifted.tolist() == [False, False, True]


def test_batches_are_judged_as_one():
    changed = NEW.assign(area=NEW.area / 10, town=NEW.town.mask(TENTH))
    drift = Drift(FEATURES.columns_)
    for start in range(0, 400, 150):
        drift.look(read_later_frame(changed[start : start + 150], FEATURES.encoding_.schema))
    pd.testing.assert_frame_equal(drift.frame(), FEATURES.drift(changed))


def test_the_summaries_name_no_row():
    summaries = {column.name: column.summary for column in FEATURES.columns_}
    assert not np.isin(summaries["age"].edges, TRAIN.age).any()
    assert all(5 <= count <= TRAIN.age.count() - 5 for count in summaries["age"].counts)
    assert TRAIN.agent.value_counts()[summaries["agent"].levels].min() >= 5


@pytest.mark.usefixtures("brief_searches")
def test_the_commands_and_a_compressed_model_tell_of_drift(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = ["area", "town", "age"]
    with warnings.catch_warnings(action="ignore"):
        model = TableRegressor(bandwidth=3, ridge=0.1, target="rate").fit(TRAIN[columns][:200], TRAIN.rate[:200])
    ridgeless.save(model, "m.safetensors")
    changed = NEW.assign(area=NEW.area * 0.0929)[:100]
    changed.to_csv("new.csv", index=False)
    NEW[:100].to_csv("same.csv", index=False)

    assert json.loads(cli("evaluate", "m.safetensors", "new.csv", "--json")[1])["drift"] == [
        pytest.approx(finding) for finding in model.drift(changed).to_dict("records")
    ]
    assert "area is about 0." in cli("evaluate", "m.safetensors", "new.csv")[1]
    assert "none: all 3 column(s) are as in training" in cli("evaluate", "m.safetensors", "same.csv")[1]
    assert cli("predict", "m.safetensors", "new.csv")[2].startswith("note: Column 'area' is about 0.")
    assert cli("predict", "m.safetensors", "same.csv")[2] == ""
    assert cli("report", "m.safetensors", "new.csv", "-o", "m.html")[0] == 0
    assert "Since training, <bdi>area</bdi> has changed" in Path("m.html").read_text("utf-8")
    assert ridgeless.compress(model, 10).drift(changed).drifted.tolist() == [True, False, False]
