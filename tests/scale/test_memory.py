import re

import numpy as np
import peak
import pytest
import reference
import torch

from ridgeless import KernelRegressor, TableRegressor, load, save
from ridgeless.engine.linalg import tiles
from ridgeless.engine.mapped import is_mapped


def mapped(tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    return np.load(tmp_path / "x.npy", mmap_mode="r")


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8])
@pytest.mark.parametrize("untidy", [False, True])
def test_mapped_rows_give_the_same_model(tmp_path, dtype, untidy):
    x, y, new = reference.problem(300, 8)
    x, weights = np.abs(9 * x).astype(dtype), np.ones(300)
    if untidy:
        x[:2, 0] = [0.0, -0.0]
        x[1, 1:], weights[5] = x[0, 1:], 0
    on_disk = mapped(tmp_path, x)
    model, plain = (KernelRegressor(ridge=0.1).fit(rows, y, weights) for rows in (on_disk, x.astype(float)))
    assert (is_mapped(model.X_fit_), np.shares_memory(model.X_fit_, on_disk)) == (True, not untidy)
    assert (model.n_merged_, len(model.X_fit_)) == (untidy, 300 - 2 * untidy)
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(new), plain.predict(new), atol=1e-9)


@peak.linux_only
def test_mapped_rows_are_never_copied_into_memory(python, tmp_path):
    """The limit on the data segment counts what torch and NumPy allocate, and not the pages of a mapped file."""
    x, *_ = reference.problem(1500, 16_000)
    x[-1] = x[0]
    mapped(tmp_path, x)
    code = f"""
    import resource, warnings
    from ridgeless import save

    warnings.simplefilter("error", UserWarning)
    x, y = np.load({str(tmp_path / "x.npy")!r}, mmap_mode="r"), np.arange(1500.0) % 7
    model = KernelRegressor(ridge=100, memory="50MB", solver="cg", tol=0.1)
    save(model.fit(x[:100], y[:100]), {str(tmp_path / "model")!r})  # Imports and threads take memory too.
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + int(0.7 * x.nbytes),) * 2)
    save(model.fit(x, y), {str(tmp_path / "model")!r})
    print(model.n_merged_)
    """
    assert python(peak.GROWTH + code) == "1\n"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        MemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasSgemm(...)`"),
        RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
        RuntimeError("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`"),
    ],
)
def test_a_fit_goes_on_when_its_memory_is_taken_after_planning(monkeypatch, error):
    """FalkonML/falkon#53"""
    x, y, _ = reference.problem(1500, 20)
    allocate = tiles.allocate

    def crowded(entries, dtype, device):
        if entries * dtype.itemsize > 2e6:
            raise error
        return allocate(entries, dtype, device)

    monkeypatch.setattr(tiles, "allocate", crowded)
    model = KernelRegressor()
    planned = model.plan(x, y)
    with pytest.warns(UserWarning, match="ran out of memory"):
        model.fit(x, y)
    assert model.plan_.memory < planned.memory / 2
    assert reference.residual(model, y) <= model.tol


@peak.linux_only
def test_a_tables_average_stays_inside_its_budget(python):
    code = """
    from ridgeless import TableRegressor
    from ridgeless.fitting.average import evidence

    evidence.STEPS, evidence._STEPS_PER_METRIC = 3, 1  # Every step takes the same memory.
    x, y, _ = reference.problem(1000, 8)
    TableRegressor(memory="42MB", tol=0.01).fit(x, y)  # This loads the libraries' code.
    print(growth(lambda: TableRegressor(memory="42MB", tol=0.01).fit(x, y)))
    """
    assert int(python(peak.GROWTH + code)) < 42e6


def test_a_budget_too_small_to_learn_a_kernel_is_refused_with_one_that_would_do(monkeypatch):
    monkeypatch.setattr("ridgeless.fitting.average.evidence.STEPS", 5)
    x, y, _ = reference.problem(160, 3)
    with pytest.raises(ValueError, match=r"average of machines needs \S+ MB") as refusal:
        TableRegressor(memory="1MB").fit(x, y)
    enough = re.search(r"needs (\S+ MB)", str(refusal.value))[1]
    assert TableRegressor(memory=enough).fit(x, y).score(x, y) > 0.9
