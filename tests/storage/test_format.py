"""The file format: old files load, and bad ones are refused.

The files in format-1/ were written by the first release. Never write them again: add a folder for a new format.
"""

import json
import pickle
from dataclasses import fields
from functools import reduce
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy.spatial.distance import cdist

from ridgeless import load, save
from ridgeless.storage import container
from ridgeless.storage.container import read_tree, write_tree
from ridgeless.storage.schema import VALUES

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def write_old(tree, path):
    with mock.patch.object(container, "FORMAT", 1):
        write_tree(tree, path)


def contents(name):
    with safe_open(FOLDER / f"{name}.safetensors", "numpy") as file:
        return {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118 (not a dict)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_1_predicts_as_it_did(name):
    model, case = load(FOLDER / f"{name}.safetensors"), EXPECTED[name]
    x = pd.DataFrame(case["x"]) if isinstance(case["x"], dict) else np.array(case["x"])
    for method, expected in case["answers"].items():
        found = getattr(model, method)(x)
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-10)
        else:
            assert found.tolist() == expected


def test_the_documented_formula_needs_no_ridgeless():
    tensors, metadata = contents("regressor")
    estimator, x = json.loads(metadata["model"])["estimator"], np.array(EXPECTED["regressor"]["x"])
    k = np.exp(-cdist(x, tensors[estimator["rows"]["$tensor"]]) / estimator["bandwidth"])
    scores = k @ tensors[estimator["coefficients"]["$tensor"]] + estimator["intercept"]
    np.testing.assert_allclose(scores, EXPECTED["regressor"]["answers"]["predict"])


def test_unknown_parameters_are_passed_over_and_missing_ones_take_defaults(tmp_path):
    tree, *_ = read_tree(FOLDER / "regressor.safetensors")
    tree["estimator"]["parameters"] = {"ridge": 0.5, "from_a_later_release": 1}
    write_old(tree, tmp_path / "model")
    assert repr(load(tmp_path / "model")) == "KernelRegressor(ridge=0.5)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-9], "damaged or cut short"),
        (lambda data: data[:200], "damaged or cut short"),
        (lambda data: data[:-3] + bytes([data[-3] ^ 1]) + data[-2:], "checksum"),
        (lambda data: b"", "not a ridgeless model"),
        (lambda data: b"a,b\n1,2\n3,4\n", "not a ridgeless model"),
        (lambda data: pickle.dumps({"a": 1}), "not a ridgeless model"),
        (lambda data: data.replace(b"ridgeless_format", b"somebodys_format"), "not a ridgeless model"),
        (lambda data: data.replace(b'"ridgeless_format":"1"', b'"ridgeless_format":"9"'), "newer.*Upgrade"),
    ],
)
def test_a_truncated_foreign_or_newer_file(tmp_path, change, message):
    (path := tmp_path / "model").write_bytes(change((FOLDER / "regressor.safetensors").read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_safetensors_without_metadata(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "model")
    with pytest.raises(ValueError, match="not a ridgeless model"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "field", "change"),
    [
        ("regressor", "rows", lambda rows: rows[1:]),
        ("regressor", "coefficients", lambda values: values * np.nan),
        ("regressor", "bandwidth", lambda _: -1.0),
        ("regressor", "kernel", lambda _: {"object": "os.system", "parameters": {}}),
        ("regressor", "kind", lambda _: "forest"),
        ("classifier_cv", "classes", lambda classes: classes[1:]),
        ("classifier_cv", "link", lambda _: None),
        ("regressor_cv", "errors", lambda errors: errors[1:]),
    ],
)
def test_fields_that_disagree(tmp_path, name, field, change):
    tree, *_ = read_tree(FOLDER / f"{name}.safetensors")
    tree["estimator"][field] = change(tree["estimator"][field])
    write_old(tree, tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model")


def test_a_sparse_index_out_of_range_and_a_lost_column(tmp_path):
    sparse_tree, table_tree = (read_tree(FOLDER / f"{name}.safetensors")[0] for name in ("classifier", "table"))
    sparse_tree["estimator"]["rows"].indices[0] = 99
    table_tree["steps"][0]["columns"].pop()
    for tree in (sparse_tree, table_tree):
        write_old(tree, tmp_path / "model")
        with pytest.raises(ValueError, match="damaged"):
            load(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("regressor", "function.expansion.centres", lambda rows: rows[1:]),
        ("regressor", "function.expansion.coef", lambda values: values * np.nan),
        ("regressor", "function.expansion.kernel.bandwidth", lambda _: -1.0),
        ("regressor", "function.expansion.kernel.formula", lambda _: {"object": "os.system", "parameters": {}}),
        ("regressor", "function.value", lambda _: "forest"),
        ("regressor", "function.posterior.inverse_weights", lambda weights: weights[1:]),
        ("regressor", "data.rows", lambda rows: rows + 1),
        ("regressor", "inputs.width", lambda width: width + 1),
        ("regressor", "report", lambda _: "converged"),
        ("classifier_cv", "target.classes", lambda classes: classes[1:]),
        ("classifier_cv", "target.link.slopes", lambda slopes: slopes[1:]),
        ("regressor_cv", "validation.errors", lambda errors: errors[1:]),
        ("table", "inputs.steps.tuple", lambda _: []),
    ],
)
def test_fields_that_disagree_in_the_present_format(tmp_path, name, place, change):
    save(load(FOLDER / f"{name}.safetensors"), path := tmp_path / "model")
    tree, *_ = read_tree(path)
    *owners, field = place.split(".")
    owner = reduce(dict.get, owners, tree["model"])
    owner[field] = change(owner[field])
    write_tree(tree, path)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_the_schema_has_every_field_of_every_value():
    """A field that it lacked would be lost in silence. These few belong to one computer or one reading."""
    unsaved = {"resources", "release", "last_row"}
    for kind, stored in VALUES.values():
        assert {field.name for field in fields(kind) if field.init} - unsaved == set(stored), kind
