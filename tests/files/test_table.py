import bz2
import csv
import datetime
import gzip
import io
import lzma
import re
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeless.files import limits, table
from ridgeless.files.source import Source
from ridgeless.files.table import ReadOptions, TableFile
from ridgeless.tables.schema import ColumnType

CLEAN = "city,price,sold\nZürich,1234.5,2025-04-03\nBesançon,,2025-04-23\nZürich,7,2025-01-01\n"
GERMAN = "city;price;sold\nZürich;1.234,5;03.04.2025\nBesançon;;23.04.2025\nZürich;7;01.01.2025\n"
DAYS = [datetime.datetime(2025, 4, 3), datetime.datetime(2025, 4, 23), datetime.datetime(2025, 1, 1)]
EXPECTED = {"city": ["Zürich", "Besançon", "Zürich"], "price": [1234.5, None, 7], "sold": DAYS}


@pytest.fixture
def file(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def as_result(file, raw, typed):
    index = next(iter(typed.values())).cells.index
    frame = pd.DataFrame({name: column.values for name, column in typed.items()}, index)
    return SimpleNamespace(frame=frame, raw=raw, notes=file.notes)


def read_table(path, options=None, **columns):
    file = TableFile(path if isinstance(path, Source) else Source(path), options or ReadOptions())
    return as_result(file, None, file.read(**columns))


def read_chunks(path, kinds, usual=None, cells=1000):
    file, style = TableFile(Source(path)), usual or {}
    schema = {name: ColumnType(kind, style.get(kind)) for name, kind in kinds.items()}
    return [as_result(file, *chunk) for chunk in file.chunks(schema, style, cells)]


def cells(frame):
    return {name: [None if pd.isna(cell) else cell for cell in column] for name, column in frame.items()}


FORMS = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "declared": "sep=~\n" + CLEAN.replace(",", "~"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": GERMAN.encode("cp1252"),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode(), preset=0),
    "title": "Sales, all towns\n\n" + GERMAN,
    "padded title": "Sales,,\nExported,2025-05-01,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "total": CLEAN + "Total,1241.5,\n\nSource: the registry,,\n",
    "fenced": f"```csv\n{CLEAN}```\n",
    "header again": CLEAN.replace("Bes", "city,price,sold\nBes"),
    "joined, with boms": CLEAN.replace("Bes", "\ufeffcity,price,sold\nBes").encode("utf-8-sig"),
    "joined, with boms and quotes": CLEAN.replace("Bes", '\ufeff"city","price","sold"\nBes').encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(form, file):
    assert cells(read_table(file(FORMS[form])).frame) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"), [("@relation r\n", "arff"), ("1 1:2\n2 1:3\n", "libsvm"), ("a,b\n1,2\n", "csv")]
)
def test_a_byte_order_mark_hides_no_format(text, expected, file):
    source = Source(file(text.encode("utf-8-sig"), "data"))
    assert source.format == expected
    assert "".join(source.lines(None)) == "".join(source.lines("UTF8")) == text


def test_rows_keep_their_numbers_and_skips_are_noted(file):
    result = read_table(file('Title\n\na,b\n1,"x\ny"\n\n2\nTotal,\n'))
    assert result.frame.index.tolist() == [4, 7]
    assert result.notes == [
        "Skipped the title above row 3 (--header-row overrules).",
        "Skipped row 8, a total or a footnote: 'Total' (--last-row overrules).",
        "Skipped row 6: empty.",
        "Too few cells in row 7: the last ones count as missing.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",y\n0,5\n1,6\n", {"Unnamed: 0": [0, 1], "y": [5, 6]}),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', {"Unnamed: 0": ["r1", "r2"], "a": [1, 3], "b": [2, 4]}),
        ("a,b\n1,2,\n3,4,\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,a,a.1\n1,2,3\n", {"a": [1], "a.2": [2], "a.1": [3]}),
        ("1,2\n3,4\n", {"column 1": [1, 3], "column 2": [2, 4]}),
        ("1,x\n3,x\n", {"column 1": [1, 3], "column 2": ["x", "x"]}),
        ("0,1,2\n3,4,5\n", {"0": [3], "1": [4], "2": [5]}),
        ("name,2024\nx,1\n", {"name": ["x"], "2024": [1]}),
        (",a,b\nx,p,q\ny,r,s\n", {"Unnamed: 0": ["x", "y"], "a": ["p", "r"], "b": ["q", "s"]}),
        ("1 2 3\n4 5 6\n", {"column 1": [1, 4], "column 2": [2, 5], "column 3": [3, 6]}),
        ("# one, two\na,b\n1,2\n", {"a": [1], "b": [2]}),
        ("# of rooms,b\n1,2\n", {"# of rooms": [1], "b": [2]}),
        ("a,b,\nx,p,q\ny,s,r\n", {"a": ["x", "y"], "b": ["p", "s"], "Unnamed: 2": ["q", "r"]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("firm,x\nTotal,1\nShell,2\nTotal,3\n", {"firm": ["Total", "Shell", "Total"], "x": [1, 2, 3]}),
        ("a;b\n1.234;0,5\n", {"a": [1234], "b": [0.5]}),
        ("a;b\n1.234;0.5\n", {"a": [1.234], "b": [0.5]}),
        ("a,b\n1.234,5\n", {"a": [1.234], "b": [5]}),
        ("a,b\n03/04/2025,23/04/2025\n", {"a": DAYS[:1], "b": DAYS[1:2]}),
    ],
)
def test_layouts_and_conventions(text, expected, file):
    assert cells(read_table(file(text)).frame) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1,234;5\n", r"t\.csv, row 2, column 'a': '1,234' is ambiguous.*--decimal"),
        ("a;b\n1.234;5\n", "ambiguous.*--decimal"),
        ("a,b\n03/04/2025,5\n", "ambiguous.*--date-order"),
        ("a,b\n1,1\n2,2\nlots,3\n", r"t\.csv, row 4, column 'a': 'lots' is not a number"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells, but the header has 2"),
        ('a,b\n1,2\n3,"x\n5,6\n', "row 3.*never closed"),
        ("", "is empty"),
        ("\n\n", "no rows"),
        ("a,b\n", "no rows below"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short", id="gzip cut short"),
        (b"PK\x03\x04 and no more", "cut short"),
        (b"PAR1\x15 and no more", "cut short"),
        ('[\n {"a": 1, "b": 2}\n]', "is JSON"),
        (b"\xd0\xcf\x11\xe0", r"\.xls"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        pytest.param("," * 100_001 + "\n", "limit for a table is 100,000", id="wide"),
    ],
)
def test_bad_files(content, message, file):
    with pytest.raises(ValueError, match=message):
        read_table(file(content))


def test_options(file):
    options = ReadOptions(",", "mdy", encoding="cp1250", separator=" ", header_row=2)
    path = file("a b c\nměsto x day\nŁódź 1,234 04/03/2025\n".encode("cp1250"))
    assert cells(read_table(path, options).frame) == {"město": ["Łódź"], "x": [1.234], "day": DAYS[:1]}
    assert TableFile(Source(file("a,b\nc,d\n")), ReadOptions(header_row=0)).names == ["column 1", "column 2"]


def test_unwanted_columns_cause_no_error(file):
    path = file("Size,Doors,day\n1,2,03/04/2025\n2,4,03/04/2025\n3,many,03/04/2025\n")
    assert cells(read_chunks(path, {"size": "number"})[0].frame) == {"size": [1, 2, 3]}
    assert cells(read_table(path, categorical=["Doors"], ignore=["day", "Size"]).frame) == {"Doors": ["2", "4", "many"]}


@pytest.mark.parametrize(("last_row", "firms"), [(None, "AB"), (4, ["A", "B", "Total"]), (2, "A")])
def test_the_last_row_overrules_a_footer(file, last_row, firms):
    path = file("firm,x\nA,1\nB,2\nTotal,7\n")
    assert cells(read_table(path, ReadOptions(last_row=last_row)).frame)["firm"] == list(firms)


@pytest.mark.parametrize(
    ("text", "usual", "expected"),
    [
        ("a;b\n1.234;x\n", {"number": ","}, 1234),
        ("a;b\n1.234;0.5\n", {"number": ","}, 1.234),
        ('a,b\n"1,234",x\n', {"number": "."}, 1234),
        ("a,b\n03/04/2025,x\n", {"date": "dmy"}, DAYS[0]),
        ("a,b\n04/03/2025,04/23/2025\n", {"date": "dmy"}, DAYS[0]),
        ("a,b\n25/04/03,x\n", {"date": "ymd"}, DAYS[0]),
    ],
)
def test_the_training_file_settles_only_what_a_new_one_leaves_open(file, text, usual, expected):
    (chunk,) = read_chunks(file(text), {"a": next(iter(usual))}, usual)
    assert cells(chunk.frame) == {"a": [expected]}


def test_a_remembered_decimal_comma_is_doubted_between_commas(file):
    with pytest.raises(ValueError, match="--decimal"):
        list(read_chunks(file("a,b\n1.234,x\n"), {"a": "number"}, {"number": ","}))


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode(), mtime=0))))
    source = Source("-")
    assert (source.format, TableFile(source).names) == ("csv", list(EXPECTED))
    assert cells(read_table(source).frame) == EXPECTED
    copy = source.path
    del source
    assert not copy.exists()


def test_the_first_accent_may_come_late(file):
    path = file(("a,b\n" + f"1,{'x' * 1000}\n" * 1100 + "2,Besançon café\n").encode("cp1252"))
    assert read_table(path).frame["b"].iloc[-1] == "Besançon café"


def test_the_last_chunk_settles_the_first(file):
    path = file("x,day\n" + "1.234,03/04/2025\n" * 30 + '"0,5",04/23/2025\n')
    chunks = list(read_chunks(path, {"X": "number", "day": "date"}, cells=8))
    frame = pd.concat(chunk.frame for chunk in chunks)
    assert len(chunks) == 8
    assert cells(frame) == {"X": [1234] * 30 + [0.5], "day": [datetime.datetime(2025, 3, 4)] * 30 + DAYS[1:2]}
    assert chunks[0].raw.loc[2].tolist() == ["1.234", "03/04/2025"]


def test_chunks_may_not_disagree(file):
    with pytest.raises(ValueError, match=r"row 3.*not a date"):
        list(read_chunks(file("d,x\n13/04/2025,1\n04/13/2025,1\n"), {"d": "date"}, cells=2))


@pytest.mark.parametrize(
    ("text", "rows"), [("a,b\n1,2\n\n,\nNA,NA\n3,4\n,\n\n", [2, 4, 5, 6]), ("a\n1\n\n3\n\n", [2, 3, 4])]
)
def test_chunks_keep_rows_whose_cells_are_all_missing(text, rows, file):
    (chunk,) = read_chunks(file(text), {"a": "number"})
    assert chunk.frame.index.tolist() == rows


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Sales")
    for row in [["Report"], [], list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        sheet.append([None, *row])
    other = book.create_sheet("Other")
    other.append(["z"])
    other.append([0.125])
    book.save(path := tmp_path / "b.xlsx")
    result = read_table(path)
    assert (cells(result.frame), result.frame.index.tolist()) == (EXPECTED, [4, 5, 6])
    assert "'Sales', and not 'Sheet', 'Other'" in result.notes[0]
    for name in ("other", "3"):
        assert cells(read_table(path, ReadOptions(sheet=name)).frame) == {"z": [0.125]}
    with pytest.raises(ValueError, match="Did you mean 'Sales'"):
        read_table(path, ReadOptions(sheet="Sails"))


def test_a_formula_gives_its_saved_value_and_is_refused_without_one(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "f"], [1, 5], [], [2, "=2*3"], [3, '=""'], [4, None], [5, 7], ["Total", "=SUM(B2:B7)"]]:
        book.active.append(row)
    book.save(path := tmp_path / "script.xlsx")
    with pytest.raises(ValueError, match=r"row 4, column 'f': '=2\*3' is a formula with no saved value"):
        read_table(path)
    assert cells(read_table(path, ignore=["f"]).frame) == {"a": [1, 2, 3, 4, 5]}

    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:  # as Excel would
        for name in old.namelist():
            part = re.sub(rb'<c r="B4".*?</c>', b'<c r="B4"><f>2*3</f><v>6</v></c>', old.read(name))
            new.writestr(name, re.sub(rb'<c r="B5".*?</c>', b'<c r="B5" t="str"><f>""</f><v></v></c>', part))
    assert cells(read_table(tmp_path / "saved.xlsx").frame)["f"] == [5, 6, None, None, 7]


def test_parquet(tmp_path):
    frame = pd.DataFrame(EXPECTED, index=[7, 2, 4]).assign(e=[[1.0, 2.0], None, [5.0, 6.0]], tags=[["a"], [], []])
    frame.to_parquet(path := tmp_path / "t.parquet")
    extra = {"e[0]": [1, None, 5], "e[1]": [2, None, 6], "Unnamed: 6": [7, 2, 4]}
    assert cells(read_table(path, ignore=["tags"]).frame) == EXPECTED | extra
    assert [chunk.frame.index.tolist() for chunk in read_chunks(path, {"price": "number"}, cells=1)] == [[1], [2], [3]]


def test_size_limits(file, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_HARMLESS_UNPACKED_BYTES", 1000)
    pd.DataFrame({"a": np.zeros(10**6, "int8")}).to_parquet(tmp_path / "t.parquet")
    pd.DataFrame({"a": [f"{i}{'x' * 30000}" for i in range(200)]}).to_excel(tmp_path / "t.xlsx")
    for path in (file(gzip.compress(b"0,0\n" * 10**6, mtime=0)), tmp_path / "t.parquet", tmp_path / "t.xlsx"):
        with pytest.raises(ValueError, match="200 times its size"):
            read_table(path)
    monkeypatch.setattr(table, "free_memory", lambda: 100)
    with pytest.raises(MemoryError, match="fewer rows"):
        read_table(file(CLEAN))


@given(st.lists(st.text(',;\t"\n éx', max_size=5), min_size=1, max_size=6), st.sampled_from(",;\t"), st.integers(1, 9))
def test_quoted_text_comes_back_in_any_chunks(tmp_path_factory, texts, separator, size):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    rows = [[str(place), f"<{text}>"] for place, text in enumerate(texts)]
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=separator).writerows([["n", "text"], *rows])
    chunks = read_chunks(path, {"n": "number"}, cells=size)
    assert pd.concat(chunk.raw for chunk in chunks).to_numpy().tolist() == rows


@pytest.mark.parametrize("name", ["penguins.csv", "winequality-white.csv", "adult.csv.gz"])
def test_real_tables_agree_with_pandas(name, real_data):
    path = real_data / "tables" / name
    expected = pd.read_csv(path, sep=";" if "wine" in name else ",", skipinitialspace=True, na_values="?")
    for column, values in read_table(path).frame.reset_index(drop=True).items():
        pd.testing.assert_series_equal(values.where(values.notna()), expected.pop(column).astype(values.dtype))
    assert expected.shape[1] == 0
