"""Free text: the table estimators, beside TF-IDF with a tuned linear model.

    python benchmarks/text.py TABLE.parquet --rows 3000

The table has a column `target`. The linear model's penalty is chosen on the test rows, which favours it.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

from ridgeless import TableClassifier, TableFeatures, TableRegressor

TEST_ROWS = 2000


def linear_features(train, test, texts):
    parts = []
    for name in texts:
        for options in ({"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}):
            tfidf = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32, **options)
            parts.append((tfidf.fit_transform(train[name].fillna("")), tfidf.transform(test[name].fillna(""))))
    if len(texts) < train.shape[1]:
        others = TableFeatures().fit(train.drop(columns=texts))
        parts.append((others.transform(train), others.transform(test)))
    return [sparse.hstack(side, format="csr") for side in zip(*parts, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["kernel", "linear"])
    given = parser.parse_args()
    table = pd.read_parquet(given.table).sample(frac=1, random_state=given.seed)
    train, test = table[: min(given.rows, len(table) - TEST_ROWS)].copy(), table[-TEST_ROWS:].copy()
    y, truth = train.pop("target"), test.pop("target")
    classes = y.dtype.kind not in "iuf"

    def loss(model, x, new):
        model.fit(x, y)
        if classes:
            return log_loss(truth, model.predict_proba(new), labels=model.classes_)
        return root_mean_squared_error(truth, model.predict(new))

    if given.only != "linear":
        print(f"kernel: {loss(TableClassifier() if classes else TableRegressor(), train, test):.4f}")
    if given.only != "kernel":
        columns = TableFeatures(text=True).fit(train).columns_
        both = linear_features(train, test, [column.name for column in columns if column.kind == "text"])
        logistic = [LogisticRegression(C=c, max_iter=300) for c in (10, 30, 100, 300, 1000)]
        for model in logistic if classes else map(Ridge, (1, 2, 4, 8, 16, 32)):
            print(f"{model}: {loss(model, *both):.4f}", flush=True)


if __name__ == "__main__":
    main()
