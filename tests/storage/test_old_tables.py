"""Table models that the first release wrote read their cells as they did then."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ridgeless import load, save

pytestmark = pytest.mark.filterwarnings("ignore:Column .* has (gaps|categories that)", "ignore:.* lie far outside")

FOLDER = Path(__file__).parent / "format-1"
CASES = json.loads((FOLDER / "tables.json").read_text())


@pytest.mark.parametrize("name", CASES["predictions"])
def test_python_and_the_command_line_predict_as_they_did(name, cli, tmp_path):
    path, cells, expected = FOLDER / f"{name}.safetensors", pd.DataFrame(CASES["cells"]), CASES["predictions"][name]
    save(load(path), tmp_path / "again")
    cells.to_csv(tmp_path / "new.csv", sep=";", index=False)
    for model in (path, tmp_path / "again"):
        np.testing.assert_allclose(load(model).predict(cells), expected)
        np.testing.assert_allclose([*map(float, cli("predict", model, tmp_path / "new.csv")[1].split()[1:])], expected)


def test_the_training_files_conventions_settle_a_lone_row():
    model, cells = load(FOLDER / "table_conventions.safetensors"), pd.DataFrame(CASES["cells"])
    alone = [model.predict(cells[row : row + 1])[0] for row in range(len(cells))]
    np.testing.assert_allclose(alone, CASES["predictions"]["table_conventions"])
