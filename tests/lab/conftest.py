from dataclasses import replace

import pytest

from ridgeless import lab
from ridgeless.lab import runner


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.delenv("RIDGELESS_DATA", raising=False)
    monkeypatch.setattr("ridgeless.datasets.files.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr("ridgeless.datasets.files.fetch_file", lambda *_, **__: pytest.fail("it downloaded"))
    monkeypatch.setattr(lab, "_FINISHED_CELLS", {})
    monkeypatch.setattr("ridgeless.lab.figures.DOTS_PER_INCH", 30)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small(monkeypatch):
    sizes = {"rows": 100, "sizes": (50, 100), "test_rows": 300, "max_epochs": 10, "network_epochs": 3}
    monkeypatch.setitem(runner.SCALES, "quick", replace(runner.SCALES["quick"], **sizes))
    monkeypatch.setattr("ridgeless.lab.experiments.bounds.GROWTH_SIZES", (25, 50, 100))
    monkeypatch.setattr("ridgeless.lab.experiments.overfitting.SPECTRUM_ROWS", 100)
    monkeypatch.setattr("ridgeless.lab.experiments.ridge.TREES", (1, 24, 32))
    curves = {"SAMPLE_ROWS": 200, "SIZES": (50, 100), "TEST_ROWS": 300, "MOST_DRAWS": 1, "RIDGES": (0.0, 1.0)}
    for name, value in curves.items():
        monkeypatch.setattr(f"ridgeless.lab.experiments.learning_curves.{name}", value)
    monkeypatch.setattr("ridgeless.lab.relu.WIDTH", 64)
    monkeypatch.setattr("ridgeless.lab.experiments.high_noise.FACTORS", (1.0, 2.0))


@pytest.fixture
def no_panels(monkeypatch):
    """Drawing takes most of a small run's time. This is for tests that look at none of an experiment's figures."""
    monkeypatch.setattr("ridgeless.lab.figures._panels", lambda *_: [])
