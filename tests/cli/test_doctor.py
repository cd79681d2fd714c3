import re

import pytest
import torch

from ridgeless.cli import self_test
from ridgeless.engine.backends import integer, low_dimensional
from ridgeless.engine.linalg import jit, tile_products


def test_it_names_the_versions_and_runs_every_compiled_loop(cli):
    loops = [(low_dimensional, "_loop"), (tile_products, "_product"), (tile_products, "_transposed_product")]
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        loops.append((integer, "_loop"))
    before = [sum(getattr(*loop).cache_info()[:2]) for loop in loops]
    status, out, _ = cli("doctor", "--device", "cpu")
    assert (status, out.count("\nok ")) == (0, 5)
    assert f"torch {torch.__version__}" in out
    assert "few columns: compiled loop" in out
    assert re.search("many columns: (compiled 16-bit products|tiled torch and compiled tile products)", out)
    for loop, calls in zip(loops, before, strict=True):
        assert sum(getattr(*loop).cache_info()[:2]) > calls, loop


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fault", [lambda image: 1.01 * image, lambda image: image.view(0)], ids=["wrong", "crash"])
def test_a_faulty_path_fails_and_the_others_are_still_tried(cli, monkeypatch, fault):
    monkeypatch.setattr(jit, "FEWEST_ROWS", 1100)
    monkeypatch.setattr(self_test, "_FEW_ROWS", 600)
    product = low_dimensional.product
    monkeypatch.setattr(low_dimensional, "product", lambda *arguments: fault(product(*arguments)))
    status, out, _ = cli("doctor", "--device", "cpu")
    assert (status, out.count("\nok "), out.count("\nFAILED      few columns")) == (1, 3, 2)
