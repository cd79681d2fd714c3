import pytest
import torch

from ridgeless.cli import self_test
from ridgeless.engine.backends import low_dimensional


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(self_test, "_ROWS", 1200)


def test_it_names_the_versions_and_the_paths(cli):
    status, out, _ = cli("doctor", "--device", "cpu")
    assert (status, out.count("\nok ")) == (0, 4)
    assert f"torch {torch.__version__}" in out
    assert "few columns: compiled loop" in out
    assert "many columns: tiled torch" in out


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fault", [lambda image: 1.01 * image, lambda image: image.view(0)], ids=["wrong", "crash"])
def test_a_faulty_path_fails_and_the_others_are_still_tried(cli, monkeypatch, fault):
    product = low_dimensional.product
    monkeypatch.setattr(low_dimensional, "product", lambda *arguments: fault(product(*arguments)))
    status, out, _ = cli("doctor", "--device", "cpu")
    assert (status, out.count("\nok "), out.count("\nFAILED      few columns")) == (1, 3, 1)
