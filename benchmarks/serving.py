"""The time to predict one row in Python, beside CatBoost, on tables in suite/ under RIDGELESS_DATA.

python benchmarks/serving.py [TABLE ...]

Each gets a data frame of one row, which CatBoost's is ready for. The times are the processor's, in milliseconds.
"""

import sys
import time
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from tables import folder, for_peers, split

import ridgeless

CALLS = 200


def milliseconds(predict, rows):
    times = []
    for row in rows:
        started = time.process_time()
        predict(row)
        times.append(time.process_time() - started)
    return 1000 * np.median(times)


def one_by_one(frame):
    return [frame.iloc[[place]] for place in range(min(CALLS, len(frame)))]


def measure(name, task):
    x, y, new, _ = split(name, task, 3000, 0)
    model = (ridgeless.TableRegressor if task == "regression" else ridgeless.TableClassifier)().fit(x, y)
    found = {"table": name, "frame": milliseconds(model.predict, one_by_one(new))}
    found["record"] = milliseconds(model.predict, new[:CALLS].to_dict("records"))
    if find_spec("catboost"):
        import catboost

        kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
        words = list(for_peers(x).select_dtypes(exclude="number"))
        peer = kind(cat_features=words, verbose=False, allow_writing_files=False, thread_count=1).fit(for_peers(x), y)
        found["catboost"] = milliseconds(lambda row: peer.predict(row, thread_count=1), one_by_one(for_peers(new)))
        found["ratio"] = found["frame"] / found["catboost"]
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tasks = pd.read_csv(folder() / "index.csv").set_index("name").task
    names = sys.argv[1:] or ["house_8L", "house_sales", "churn", "bank_marketing"]
    print(pd.DataFrame(measure(name, tasks[name]) for name in names).round(2).to_string(index=False))
