import csv
import io
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeless.atomic import atomic_write, check_output
from ridgeless.files import results
from ridgeless.files.results import check_results_path, write_table
from ridgeless.files.source import Source
from ridgeless.files.table import TableFile
from ridgeless.tables.escape import for_csv

NAMES = ["r.csv", "r.tsv", "r.csv.gz", "r.xlsx", "r.parquet"]
LABELS = pd.DataFrame({"=h": ["=1+1", "@a", "-2+3", "\x1b[2J", "a\rb", "-1", "+1", "-", "#N/A"]})


@pytest.mark.parametrize("name", NAMES)
def test_chunks_come_back(name, tmp_path):
    frame = pd.DataFrame({"label": pd.Series([None, "é,\nx", "b"], dtype=object), "p": [0.1, np.nan, -3.0]})
    frame["day"] = pd.to_datetime(["2025-04-03", "2025-04-04", None])
    write_table([frame[:1], frame[1:]], tmp_path / name)
    back = pd.DataFrame({label: column.values for label, column in TableFile(Source(tmp_path / name)).read().items()})
    pd.testing.assert_frame_equal(back, frame.astype(back.dtypes))


def test_text_stays_text_in_csv(capsys):
    write_table([LABELS])
    cells = [cell for (cell,) in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert cells == ["'=h", "'=1+1", "'@a", "'-2+3", r"\x1b[2J", r"a\rb", "-1", "+1", "-", "#N/A"]


def test_text_stays_text_in_a_workbook(tmp_path):
    write_table([LABELS], tmp_path / "r.xlsx")
    (cells,) = openpyxl.load_workbook(tmp_path / "r.xlsx").active.columns
    assert [cell.value for cell in cells] == ["=h", "=1+1", "@a", "-2+3", r"\x1b[2J", r"a\rb", -1, "+1", "-", "#N/A"]
    assert {cell.data_type for cell in cells} == {"s", "n"}


@given(st.floats(allow_nan=False), st.sampled_from(["{}", "{:+}", "{:+e}", "{:,.2f}"]))
def test_numbers_are_never_escaped(number, form):
    assert for_csv(form.format(number)) == form.format(number)


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_run_leaves_the_old_file(name, tmp_path):
    def chunks():
        yield LABELS
        raise KeyboardInterrupt

    (path := tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(chunks(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_too_many_rows_for_a_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "_SHEET_ROWS", 9)
    with pytest.raises(ValueError, match=r"\.csv or \.parquet"):
        write_table([LABELS], tmp_path / "r.xlsx")


def test_links_and_permissions_survive(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_devices_are_written_directly(capfd):
    write_table([LABELS], os.devnull)
    write_table([pd.DataFrame({"a": [1]})], "/dev/stdout")
    assert (Path(os.devnull).is_char_device(), capfd.readouterr().out) == (True, "a\n1\n")


def test_bad_paths_are_found_early(tmp_path):
    (data := tmp_path / "data.csv").write_text("a")
    (link := tmp_path / "link.csv").hardlink_to(data)
    with pytest.raises(ValueError, match="also an input"):
        check_output(link, ["digits", "-", None, data])
    with pytest.raises(FileNotFoundError, match="no folder"):
        check_output(tmp_path / "none" / "r.csv")
    with pytest.raises(IsADirectoryError):
        check_output(tmp_path)
    with pytest.raises(ValueError, match="not written in that format"):
        check_results_path(tmp_path / "r.xls")
    check_results_path(tmp_path / "r.csv", [data])
    assert sorted(tmp_path.iterdir()) == [data, link]
