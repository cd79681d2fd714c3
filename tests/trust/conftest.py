import warnings

import pytest

from ridgeless.fitting.average import evidence, members


@pytest.fixture(autouse=True)
def quick_learning(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "BATCH", 128)
    monkeypatch.setattr(evidence, "STEPS", 20)
    monkeypatch.setattr(members, "SEARCH_ROWS", 100)
    monkeypatch.setattr(members, "SAMPLE_ROWS", 250)


@pytest.fixture
def fit_file(cli):
    """Fit a table with `ridgeless fit`, save the model as "model", and return what the command printed."""

    def run(table, *options):
        table.to_csv("table.csv", index=False)
        with warnings.catch_warnings(action="always", category=UserWarning):
            status, out, err = cli("fit", "table.csv", "--target", "y", "-o", "model", *options)
        assert status == 0, err
        return " ".join((out + err).split())

    return run
