"""Tables that are fitted in batches, with the limits set so low that a few thousand rows are many."""

import errno
import io
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import peak
import pytest
from training_files import as_frame, encode, read_file

from ridgeless.cli.lab import _as_arrays
from ridgeless.engine.mapped import is_mapped
from ridgeless.errors import InputError
from ridgeless.files import limits, table
from ridgeless.tables import sample

ROWS = 6000
FORMATS = pytest.mark.parametrize("suffix", ["csv", "parquet"])


@pytest.fixture
def in_batches(monkeypatch):
    """From this call on, every table is large."""

    def begin(sample_rows=300):
        monkeypatch.setattr(limits, "_MOST_WHOLE", 0)
        monkeypatch.setattr(table, "_BLOCK_CELLS", 2000)
        monkeypatch.setattr(sample, "_CELLS", 0)
        monkeypatch.setattr(sample, "_FEWEST_ROWS", sample_rows)

    return begin


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sales(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    area, town, shop = rng.uniform(40, 200, rows), rng.choice(["Aix", "Brno", "Cork"], rows), rng.integers(0, 300, rows)
    price = 3 * area + 100 * (town == "Cork") + 100 * np.sin(shop) + rng.normal(0, 20, rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 6, rows), "D")
    area[rng.random(rows) < 0.02] = np.nan
    return pd.DataFrame({"area": area.round(2), "town": town, "shop_id": shop, "day": day, "y": price.round(2)})


def save(frame, suffix="csv", name="data"):
    getattr(frame, f"to_{suffix}")(path := f"{name}.{suffix}", index=False)
    return path


def read(path, **roles):
    training = read_file(path, **roles)
    encoding, x = encode(training)
    return training, as_frame(encoding, x), is_mapped(x), encoding


@FORMATS
def test_batches_give_the_same_features_if_the_sample_has_every_row(in_batches, suffix):
    frame = sales()
    frame.loc[[5, *range(1000, 2000), ROWS - 1], "y"] = np.nan  # Some batches have no target at all.
    whole, expected, was_mapped, whole_encoding = read(path := save(frame, suffix))
    in_batches(ROWS)
    batched, found, mapped, encoding = read(path)
    assert mapped
    assert not was_mapped
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    np.testing.assert_array_equal(batched.dataset.y_train, whole.dataset.y_train)
    assert encoding.columns == whole_encoding.columns
    assert (vars(batched.target), batched.inputs.reading) == (vars(whole.target), whole.inputs.reading)
    assert batched.skipped == whole.skipped
    assert len(found) + len(batched.skipped) == ROWS
    assert batched.notes[:-1] == whole.notes
    assert "a sample of 4,998 rows" in batched.notes[-1]


@FORMATS
def test_a_sorted_file_gives_as_good_a_model(in_batches, ok, suffix):
    frame = sales().sort_values("y").assign(line=range(1, ROWS + 1))
    save(sales(1000, seed=1).assign(line=0), suffix, "test")
    line = f"fit {save(frame, suffix)} --centers 100 --bandwidth 10 --ridge 0.1 --test test.{suffix} --json"
    whole = json.loads(ok(line))
    in_batches(1000)
    batched = json.loads(ok(f"{line} -o model.safetensors"))
    assert batched["n_train"] == ROWS
    assert batched["dropped"] == whole["dropped"] == {"line": "row numbers"}
    assert batched["test_rmse"] < 1.05 * whole["test_rmse"] < 0.4 * frame.y.std()
    loaded = json.loads(ok(f"evaluate model.safetensors test.{suffix} --json"))
    assert loaded["test_rmse"] == pytest.approx(batched["test_rmse"])


def test_the_sample_is_drawn_from_all_of_a_sorted_file(in_batches):
    in_batches()
    area = read(save(sales().sort_values("area")))[1].area
    assert abs(area.mean()) < 0.15
    assert abs(area.std() - 1) < 0.1


@FORMATS
def test_what_first_appears_late_is_found(in_batches, suffix):
    frame = sales().assign(y=["no", "yes"] * (ROWS // 2), flag=0, size=np.arange(ROWS) / 7, remark=None)
    for back, (name, value) in enumerate(
        {"y": "maybe", "town": "Derry", "flag": 1, "size": np.nan, "remark": "sold"}.items(), 2
    ):
        frame.loc[ROWS - back, name] = value
    in_batches()
    training, x, *_ = read(save(frame, suffix))
    assert training.dataset.y_train.tolist() == frame.y.tolist()
    assert "maybe" in training.target.spellings
    marked = [x[name].idxmax() for name in ("town=derry", "flag", "size:missing", "remark=sold")]
    assert marked == [ROWS - 3, ROWS - 4, ROWS - 5, ROWS - 6]


@FORMATS
def test_the_whole_target_settles_the_task(in_batches, suffix):
    frame = sales().assign(y=[0, 1] * (ROWS // 2))
    in_batches()
    assert read(save(frame, suffix))[0].target.spellings == ["0", "1"]
    frame.loc[ROWS - 2, "y"] = 2
    assert read(save(frame, suffix))[0].task == "regression"
    with pytest.raises(InputError, match="'y' is empty"):
        read(save(frame.assign(y=np.nan), suffix))


@pytest.mark.parametrize(
    ("name", "cell"), [("area", "12..5"), ("area", "5 kg"), ("y", "inf"), ("y", "true"), ("day", "soon")]
)
def test_a_late_bad_cell_is_named_before_anything_is_encoded(in_batches, name, cell):
    frame = sales(ROWS + 1).astype(object)  # The last row is a batch by itself.
    frame.loc[ROWS, name] = cell
    in_batches()
    with pytest.raises(InputError, match=f"row {ROWS + 2}, column '{name}': '{cell}'"):
        read_file(save(frame))


@pytest.mark.parametrize("empty_rows", [0, 1000])
def test_one_late_cell_settles_how_all_the_others_are_read(in_batches, empty_rows):
    rng = np.random.default_rng(0)
    days = [f"{day}/{month}/2024" for day, month in rng.integers(1, 13, (ROWS - 1, 2))] + ["25/12/2024"]
    sums = [f"{number / 1000:.3f}" for number in rng.integers(1000, 9999, ROWS - 1)] + ["1.234,5"]
    frame = pd.DataFrame({"y": rng.integers(0, 999, ROWS), "day": days, "amount": sums})
    frame.loc[: empty_rows - 1, "day"] = ""
    in_batches()
    _, x, _, encoding = read(save(frame))
    assert [column.type.convention for column in encoding.columns] == ["dmy", ","]
    amounts = frame.amount.str.replace(".", "").str.replace(",", ".").astype(float)
    assert np.corrcoef(x.amount, amounts)[0, 1] == pytest.approx(1)


def test_mean_targets_come_from_all_other_rows(in_batches):
    rng = np.random.default_rng(0)
    path = save(pd.DataFrame({"shop": [f"s{n}" for n in rng.integers(0, 1000, ROWS)], "y": rng.normal(size=ROWS)}))
    _, expected, _, whole = read(path)
    in_batches()
    training, x, _, batched = read(path)
    assert batched.columns[0].encoders[-1] == whole.columns[0].encoders[-1]
    np.testing.assert_array_equal(means := x["shop:mean_target_0"], expected["shop:mean_target_0"])
    assert abs(np.corrcoef(means, training.dataset.y_train)[0, 1]) < 0.05  # With its own target, it would be 0.4.


def test_rows_that_are_not_data_are_noted_once(in_batches):
    lines = sales().to_csv(index=False).splitlines()
    lines = ["Sales of 2024", "", *lines[:3000], ",,,,", lines[0], *lines[3000:], "", "Source: us"]
    Path("data.csv").write_text("\n".join(lines))
    whole = read("data.csv")[0]
    in_batches()
    batched, x, *_ = read("data.csv")
    assert len(x) == ROWS
    assert batched.notes[:-1] == whole.notes
    assert len(whole.notes) == 4


def test_the_lab_encodes_a_large_table_without_its_target(in_batches):
    in_batches()
    training = read_file(save(sales()))
    assert len(_as_arrays(training).x_train) == ROWS


def test_little_free_memory_makes_a_table_large(monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 10**6)
    assert read(save(sales()))[2]


@pytest.mark.parametrize("rows", [ROWS - 1, ROWS + 1])
def test_a_file_that_changes_is_refused(in_batches, rows):
    in_batches()
    training = read_file(save(sales(), "parquet"))
    save(sales(rows), "parquet")
    with pytest.raises(InputError, match="changed while it was being read"):
        encode(training)


def test_text_is_parsed_once(in_batches, monkeypatch):
    in_batches()
    counts = []
    read_rows = table.delimited.read_rows
    monkeypatch.setattr(
        table.delimited, "read_rows", lambda *arguments: (counts.append(1) or row for row in read_rows(*arguments))
    )
    assert len(read(save(sales()))[1]) == ROWS
    assert ROWS < len(counts) < 1.5 * ROWS  # A first look reads some rows too.


def test_a_full_disk_is_named(in_batches, monkeypatch, cli):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    in_batches()
    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    status, _, err = cli("fit", save(sales()), "--centers", 10)
    assert status == 2
    assert "TMPDIR" in err
    assert "Free some space" in err


@peak.linux_only
def test_memory_does_not_follow_the_rows(fresh_python):
    rng = np.random.default_rng(0)
    for rows in (3000, 33_000):
        frame = pd.DataFrame(rng.random((rows, 12)), columns=[*"abcdefghijk", "y"])
        frame[["l", "m"]] = rng.choice([f"kind {number}" for number in range(30)], (rows, 2))
        save(frame, "csv", rows)
        frame.to_parquet(f"{rows}.parquet", row_group_size=3000)  # The reader holds a page of each column.
    code = """
    from training_files import encode, read_file
    from ridgeless.files import limits, source, table
    from ridgeless.tables import sample

    def added(path):
        return growth(lambda: encode(read_file(path)))

    limits._MOST_WHOLE, table._BLOCK_CELLS, sample._CELLS, source._ENCODING_SAMPLE = 0, 10_000, 0, 10_000
    for suffix in ("csv", "parquet"):
        first, few, many = (added(f"{rows}.{suffix}") for rows in (3000, 3000, 33_000))
        print(many - few)
    """
    # Freed blocks go straight back to the system, and no page is huge, so the peak does not vary with the heap's luck.
    steady = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_MMAP_THRESHOLD_": "16384", "NUMPY_MADVISE_HUGEPAGE": "0"}
    more = list(map(int, fresh_python(peak.GROWTH + code, **steady).split()))
    assert max(more) < 5e6  # The features of the further rows alone take 17 MB.


@pytest.mark.parametrize(("dtype", "order"), [("float64", "F"), ("uint16", "C"), ("bool", "C")])
def test_an_npy_file_that_cannot_be_read_in_place_is_converted_on_disk(in_batches, dtype, order):
    rng = np.random.default_rng(0)
    np.save("x.npy", x := rng.integers(0, 3, (2000, 30, 20)).astype(dtype, order))
    np.save("y.npy", rng.random(len(x)))
    in_batches()
    found = read_file("x.npy", "y.npy").dataset.x_train
    assert is_mapped(found)
    np.testing.assert_array_equal(found, x.reshape(len(x), -1))


@peak.linux_only
def test_an_npy_file_is_never_copied(python):
    """Mapped pages count as resident, so the test limits the memory that is the process's own."""
    rng = np.random.default_rng(0)
    for rows in (2000, 50_000):
        np.save(f"x{rows}.npy", rng.random((rows, 1000), np.float32))
        np.save(f"y{rows}.npy", rng.random(rows))
    code = """
    import resource
    from ridgeless.cli import app

    for rows in (2000, 50_000):
        line = f"fit x{rows}.npy --target y{rows}.npy --centers 20 --bandwidth 20 --ridge 1 --memory 30MB --json"
        app(line.split(), standalone_mode=False)
        resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + 150 * 10**6, -1))  # X takes 200 MB.
    """
    assert json.loads(python(peak.GROWTH + code).splitlines()[-1])["n_train"] == 50_000
