import gzip

import numpy as np
import pytest
from scipy import sparse

from ridgeless.files.arrays import feature_chunks, read_features, read_targets
from ridgeless.files.libsvm import libsvm_chunks, read_libsvm
from ridgeless.files.npz import read_npz
from ridgeless.files.source import Source

X = np.arange(24.0).reshape(6, 2, 2)


def test_npy_is_mapped_and_chunked(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    assert isinstance(read_features(Source(path)), np.memmap)
    chunks = list(feature_chunks(Source(path), cells=16))
    assert [len(chunk) for chunk in chunks] == [4, 2]
    assert np.vstack(chunks).tolist() == read_features(Source(path)).tolist() == X.reshape(6, 4).tolist()
    np.save(path, np.array([["a"], ["b"]]))
    assert read_targets(Source(path)).tolist() == ["a", "b"]


def test_bad_npy(tmp_path):
    np.save(path := tmp_path / "x.npy", np.where(X == 21, np.nan, X))
    with pytest.raises(ValueError, match=r"x\.npy\[5\] contains NaN"):
        list(feature_chunks(Source(path), cells=8))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="damaged"):
        read_features(Source(path))
    np.save(path, np.array([{}]))
    with pytest.raises(ValueError, match="never loaded"):
        read_features(Source(path))


@pytest.mark.parametrize(
    "arrays", [{"x_train": -X, "x_test": X}, {"X_train": X, "y_train": X[:, 0, 0]}, {"anything": X}]
)
def test_rows_to_predict_in_an_npz(arrays, tmp_path):
    np.savez(path := tmp_path / "x.npz", **arrays)
    assert Source(path).format == "npz"
    assert next(feature_chunks(Source(path))).tolist() == X.reshape(6, 4).tolist()


def test_npz_from_a_source(tmp_path):
    np.savez(path := tmp_path / "x.npz", x_train=X, y_train=np.arange(6))
    assert read_npz(Source(path)).y_train.tolist() == list(range(6))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("# note\n+1 1:2 3:4\n-1\n", "libsvm"), ("1:2 3:4\n", "libsvm"), ("at\n12:30\n", "csv"), ("1,12:30\n", "csv")],
)
def test_contents_tell_the_format(text, expected, tmp_path):
    (path := tmp_path / "data").write_text(text)
    assert Source(path).format == expected


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_files_share_their_columns(first, tmp_path):
    train, test = tmp_path / "train.gz", tmp_path / "test"
    train.write_bytes(gzip.compress(f"+1 {first}:5 2:6 # note\r\n\r\n-1\r\n".encode(), mtime=0))
    rows, first_index = read_libsvm(Source(train))
    indices, notes = range(first_index, 3), []
    assert (rows.x.toarray()[0].tolist(), rows.y.tolist()) == ([5, 0, 6] if first == 0 else [5, 6], [1, -1])
    test.write_text("1 1:7\n")
    assert next(libsvm_chunks(Source(test), indices, notes)).x.toarray().tolist() == [[0, 7, 0][first:]]
    test.write_text("1 1:7\n2:8 9:1\n")
    chunks = list(libsvm_chunks(Source(test), indices, notes, characters=1))
    assert sparse.vstack([chunk.x for chunk in chunks]).toarray().tolist() == [[0, 7, 0][first:], [0, 0, 8][first:]]
    assert len(chunks) == 2
    assert "index 9" in notes[0]


@pytest.mark.parametrize("line", ["1 3:x", "1 3:1 2:1", "yes 1:1", "1 1:nan", "1 3", "2:1", "1 99999999999:1"])
def test_a_bad_libsvm_line_is_located(line, tmp_path):
    (path := tmp_path / "a.libsvm").write_text("1 1:1\n" * 5 + f"\n{line}\n" + "1 1:1\n" * 3)
    with pytest.raises(ValueError, match=r"a\.libsvm, line 7: "):
        read_libsvm(Source(path))
