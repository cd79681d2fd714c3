"""Free text: the table estimators, beside TF-IDF with a tuned linear model.

    python benchmarks/text.py TABLE.parquet --rows 3000
    python benchmarks/text.py TABLE.parquet --text-model sentence-transformers/all-MiniLM-L6-v2

The table has a column `target`. The linear model's penalty is chosen on the test rows, which favours it.
With a text model, it takes that model's embeddings in place of TF-IDF.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

from ridgeless import TableClassifier, TableFeatures, TableRegressor
from ridgeless.tables.embedding import Embedding

TEST_ROWS = 2000


def linear_features(train, test, texts, text_model):
    parts = []
    for name in texts:
        if text_model:
            embed = Embedding.of(text_model)
            parts.append([sparse.csr_array(embed(side[name].to_numpy(object))) for side in (train, test)])
            continue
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
    parser.add_argument("--text-model")
    given = parser.parse_args()
    table = pd.read_parquet(given.table).sample(frac=1, random_state=given.seed)
    train, test = table[: min(given.rows, len(table) - TEST_ROWS)].copy(), table[-TEST_ROWS:].copy()
    y, truth = train.pop("target"), test.pop("target")
    classes = y.dtype.kind not in "iuf"

    def loss(model, x, new):
        model.fit(x, y)
        if not classes:
            return f"rmse {root_mean_squared_error(truth, model.predict(new)):.4f}"
        chances = model.predict_proba(new)
        error = np.mean(model.classes_[chances.argmax(axis=1)] != truth)
        return f"log loss {log_loss(truth, chances, labels=model.classes_):.4f}, error {error:.2%}"

    if given.only != "linear":
        model = (TableClassifier if classes else TableRegressor)(text_model=given.text_model)
        print(f"kernel: {loss(model, train, test)}", flush=True)
    if given.only != "kernel":
        columns = TableFeatures(text=True).fit(train).columns_
        texts = [column.name for column in columns if column.kind == "text"]
        both = linear_features(train, test, texts, given.text_model)
        if given.text_model:
            both = [side.toarray() for side in both]
        logistic = [LogisticRegression(C=c, max_iter=300) for c in (10, 30, 100, 300, 1000)]
        for model in logistic if classes else map(Ridge, (1, 2, 4, 8, 16, 32)):
            print(f"{model}: {loss(model, *both)}", flush=True)


if __name__ == "__main__":
    main()
