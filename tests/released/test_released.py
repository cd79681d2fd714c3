"""What each release stored still opens. A folder holds files that its release wrote: never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ridgeless import KernelRegressorCV, load, save

FOLDER = Path(__file__).parent / "ec098ee"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["models"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_model_answers_as_it_did(name, saved_again, tmp_path):
    model, x = load(FOLDER / f"{name}.safetensors"), np.array(EXPECTED["x"])
    if saved_again:
        save(model, tmp_path / "model")
        model = load(tmp_path / "model")
    for method, expected in EXPECTED["models"][name]["answers"].items():
        found = model.predict(x, return_std=True)[1] if method == "std" else getattr(model, method)(x)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-10)
    for attribute, expected in EXPECTED["models"][name]["attributes"].items():
        assert np.asarray(getattr(model, attribute)).tolist() == expected


@pytest.mark.filterwarnings("ignore:.*at the edge")
def test_a_tuned_fit_resumes_from_its_checkpoint(tmp_path):
    path = shutil.copy(FOLDER / "tuned.checkpoint", tmp_path)
    x = np.arange(360.0).reshape(120, 3) ** 2 % 1009
    model = KernelRegressorCV(bandwidths=500, ridges=[1e-3, 10], ridge_per_target=True, solver="cg", checkpoint=path)
    assert model.fit(x, np.c_[x[:, 0], x[:, 1] % 7]).n_iter_ == 0
