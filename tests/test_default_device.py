"""`torch.set_default_device` belongs to the caller, and changes nothing here."""

import ast
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from torch.utils._device import _device_constructors

import ridgeless
from ridgeless import KernelRegressorCV, lab, to_onnx
from ridgeless.kernels import Laplace

X, Y, NEW = reference.problem(60, 3)


def test_every_new_tensor_names_its_device():
    constructors = {f"torch.{function.__name__}" for function in _device_constructors()}
    calls = [
        (f"{path.name}:{node.lineno}", [keyword.arg for keyword in node.keywords])
        for path in Path(ridgeless.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in constructors
    ]
    assert len(calls) > 20
    assert [place for place, keywords in calls if "device" not in keywords] == []


@pytest.mark.filterwarnings("ignore:.*at the edge")
def test_a_default_device_that_holds_no_numbers_changes_no_answer(tmp_path, monkeypatch):
    def answers():
        monkeypatch.setattr(lab, "_FINISHED_CELLS", {})
        model = KernelRegressorCV().fit(X, Y)
        to_onnx(model, tmp_path / "model.onnx")
        table = lab.network(X, Y > 0, sizes=40, noise=0, max_epochs=2)
        return model.predict(NEW).tolist(), (tmp_path / "model.onnx").read_bytes(), table.to_csv()

    expected = answers()
    with torch.device("meta"):
        assert answers() == expected
        gram = Laplace()(X, torch.from_numpy(NEW))
    np.testing.assert_allclose(gram, reference.gram("laplace", X, NEW, 1))
