import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from ridgeless import InputError, KernelClassifier, KernelRegressor, KernelRidge, TableFeatures, load, save, to_onnx
from ridgeless.kernels import NTK, Laplace

PENGUINS = Path(__file__).parents[3] / "examples/penguins.csv"
X = np.random.default_rng(0).standard_normal((30, 3))
Y = X[:, 0] ** 2


class Own(KernelRegressor):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (KernelRegressor, "KernelRegressor is not fitted"),
        (lambda: Ridge().fit(X, Y), "sklearn's Ridge cannot be exported. A model is"),
        (lambda: Own().fit(X, Y), "Own cannot be exported"),
        (lambda: KernelRegressor(Laplace() + NTK()).fit(X, Y), "kernel NTK cannot be exported"),
        (lambda: KernelRidge(kernel="poly").fit(X, Y), "'poly' cannot be exported"),
        (lambda: make_pipeline(PCA(2), KernelRegressor()).fit(X, Y), "PCA cannot be exported"),
        (lambda: KernelClassifier().fit(X, (Y > 1).astype(int).astype("M8[D]")), "datetime64"),
        (lambda: make_pipeline(TableFeatures(), KernelRegressor()).fit(pd.DataFrame({"": Y}), Y), "no name"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_the_old_file(tmp_path, make, message):
    (path := tmp_path / "model.onnx").write_text("old")
    model = make()
    with pytest.raises(InputError, match=message):
        to_onnx(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_model_past_2_gb_is_refused_before_its_rows_are_expanded(tmp_path):
    model = KernelRidge(kernel="rbf").fit(X, Y)
    huge = replace(model.model_.function, centres=sparse.eye_array(10**6, format="csr"), coef=np.ones((10**6, 1)))
    model.wrap(replace(model.model_, function=huge))
    with pytest.raises(InputError, match=r"8\.01 TB.*`compress`"):
        to_onnx(model, tmp_path / "model.onnx")


def test_a_table_model_runs_with_neither_torch_nor_ridgeless(cli, fresh_python, tmp_path):
    saved, path = tmp_path / "model.safetensors", tmp_path / "model.onnx"
    assert cli("fit", PENGUINS, "--target", "species", "-o", saved)[0] == 0
    status, out, _ = cli("export", saved, "-o", path)
    assert status == 0
    assert all(words in out for words in ("island", "probabilities", "Adelie, Chinstrap", "all the training rows"))
    printed = fresh_python(f"""
        import csv, json, sys
        sys.modules.update(dict.fromkeys(["torch", "ridgeless", "onnx", "sklearn", "pandas"]))
        import onnxruntime
        session = onnxruntime.InferenceSession({str(path)!r})
        rows = list(csv.DictReader(open({str(PENGUINS)!r})))
        read = {{"tensor(string)": str, "tensor(double)": lambda cell: float(cell.replace("NA", "") or "nan")}}
        inputs = {{x.name: [read[x.type](row[x.name]) for row in rows] for x in session.get_inputs()}}
        print(json.dumps([found.tolist() for found in session.run(["prediction", "probabilities"], inputs)]))
    """)
    (labels, chances), model, table = json.loads(printed), load(saved), pd.read_csv(PENGUINS)
    assert labels == model.predict(table).tolist()
    np.testing.assert_allclose(chances, model.predict_proba(table), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "rows"), [(KernelRegressor(), "all"), (KernelRegressor(centers=5), "centres"), (KernelRidge(), "none")]
)
def test_the_command_says_whether_the_file_holds_training_rows(cli, tmp_path, model, rows):
    save(model.fit(X, Y), saved := tmp_path / "model.safetensors")
    found = json.loads(cli("export", saved, "-o", tmp_path / "model.onnx", "--json")[1])
    assert found["training_rows"] == rows
    assert [(x["name"], x["type"], x["shape"]) for x in found["inputs"]] == [("X", "float64", ["rows", 3])]


def test_the_command_keeps_its_input(cli, tmp_path):
    save(KernelRegressor().fit(X, Y), saved := tmp_path / "model.safetensors")
    before = saved.read_bytes()
    status, _, err = cli("export", saved, "-o", saved)
    assert (status, saved.read_bytes()) == (2, before)
    assert "also an input" in err


def test_onnx_is_optional(fresh_python, tmp_path):
    printed = fresh_python(f"""
        import sys
        sys.modules["onnx"], sys.stderr = None, sys.stdout
        from ridgeless.cli import main
        assert "torch" not in sys.modules
        from ridgeless import to_onnx
        try:
            main(["export", "model.safetensors", "-o", {str(tmp_path / "model.onnx")!r}])
        except SystemExit as stop:
            assert stop.code == 2
    """)
    assert "ridgeless[onnx]" in printed
