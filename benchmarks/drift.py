"""How often a clean batch raises anything, and what a change of units raises, on the tables in suite/.

python benchmarks/drift.py

The summaries and the notes are the table estimators' own, so `TableFeatures` serves, and nothing is fitted.
"""

import warnings

import pandas as pd
from tables import folder, split

from ridgeless import TableFeatures

SIZES = (1, 30, 250, 4000)
SPLITS = 3
BATCHES = 10
SQUARE_METRES = 0.0929


def raises(features, batch):
    with warnings.catch_warnings(record=True, action="always") as caught:
        features.transform(batch)
    return bool(caught) or features.drift(batch).drifted.any()


def false_alarms(name, task):
    """Batches are drawn from the test rows, and the largest may be all of them."""
    alarms = dict.fromkeys(SIZES, 0)
    for seed in range(SPLITS):
        x, y, new, _ = split(name, task, 3000, seed)
        features = TableFeatures(classes=task != "regression", text=True).fit(x, y)
        for size in SIZES:
            batches = [new.sample(size, random_state=draw) for draw in range(BATCHES)] if size < len(new) else [new]
            alarms[size] += sum(raises(features, batch) for batch in batches) / len(batches) / SPLITS
    return alarms


def in_square_metres(name, is_area):
    x, y, new, _ = split(name, "regression", 3000, 0)
    areas = [column for column in x if is_area(column.lower())]
    found = TableFeatures().fit(x, y).drift(new.assign(**{area: new[area] * SQUARE_METRES for area in areas}))
    drifted = found[found.drifted].set_index("column").change
    print(f"\n{name}: {len(drifted.index.intersection(areas))} of {len(areas)} areas are found", end="; ")
    print(f"missed: {sorted(set(areas) - set(drifted.index))}; others: {sorted(set(drifted.index) - set(areas))}")
    print("\n".join(f"  {column} {change}" for column, change in drifted.items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tasks = pd.read_csv(folder() / "index.csv").query("group == 'core'").set_index("name").task
    shares = pd.DataFrame({name: false_alarms(name, task) for name, task in tasks.items()}).T
    shares.loc["all"] = shares.mean()
    print("The share of clean batches that raise anything, by their rows:")
    print(shares.round(3).to_string())
    in_square_metres("house_sales", lambda column: column.startswith("sqft"))
    in_square_metres("ames_housing", lambda column: column.endswith(("area", "sf", "sf.1", "sf.2", "porch")))
