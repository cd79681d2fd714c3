import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ridgeless.engine.context import Context
from ridgeless.engine.hardware import Hardware, cgroup_cores, cgroup_headrooms
from ridgeless.engine.operators.costs import Shape
from ridgeless.engine.planner import plan_fit
from ridgeless.engine.processes import ProcessGroup
from ridgeless.engine.sizes import format_bytes, parse_bytes
from ridgeless.kernels import Gaussian, Laplace
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.solvers import CG, Direct, EigenPro

LAPTOP = Context(torch.device("cpu"), 16 * 10**9, Hardware(1024, 1.2e11, 2.2, 6e9, 3e-5))
GPU = Context(torch.device("cuda"), 64 * 10**9, Hardware(4096, 3e13, 1, 1e12, 2e-5))
MNIST = Shape(60_000, 784, 10, ScaledKernel(Laplace()), True, 1e-3)


@pytest.mark.parametrize(
    ("shape", "context", "expected"),
    [
        (replace(MNIST, rows=1000, tol=1e-4), LAPTOP, ("direct", "stored", "float64")),
        (replace(MNIST, rows=1000), LAPTOP, ("direct", "stored", "float32")),
        (MNIST, LAPTOP, ("cg", "stored", "float32")),
        (MNIST, GPU, ("cg", "stored", "float32")),
        (MNIST, replace(LAPTOP, memory=4 * 10**9), ("cg", "partly stored", "float32")),
        (Shape(8000, 3, 2, ScaledKernel(Gaussian()), True, 1e-4), LAPTOP, ("direct", "stored", "float32")),
    ],
)
def test_first_choice(shape, context, expected):
    plan = plan_fit(shape, context, None, None)[0].plan
    assert (plan.solver, plan.storage, plan.dtype) == expected


@pytest.mark.parametrize(
    ("features", "storage", "strip"),
    [(3, "streamed", False), (50, "partly stored", True), (784, "partly stored", True)],
)
def test_few_columns_are_streamed_and_many_are_kept(features, storage, strip):
    shape = replace(MNIST, features=features, columns=2)
    first = plan_fit(shape, replace(LAPTOP, memory=3 * 10**9), None, None)[0]
    assert (first.plan.storage, first.work.layout.keep_strip) == (storage, strip)


def test_a_gpu_streams_through_the_fused_product():
    layout = plan_fit(replace(MNIST, rows=10**6, fuses_on_gpu=True), GPU, None, None)[0].work.layout
    assert (layout.dtype, layout.hold_points, layout.keep_strip) == (torch.float32, True, False)


def test_a_gpu_that_cannot_fuse_is_planned_with_its_tiles():
    fused, tiled = (
        plan_fit(replace(MNIST, rows=10**6, fuses_on_gpu=fuses), GPU, None, None)[0] for fuses in (True, False)
    )
    assert (tiled.work.layout.fused_on_gpu, tiled.work.layout.keep_strip) == (False, True)
    assert tiled.plan.seconds > 2 * fused.plan.seconds


def test_processes_divide_the_store_and_the_time():
    alone, shared = (
        plan_fit(MNIST, replace(LAPTOP, group=ProcessGroup(0, size)), None, None)[0].plan for size in (1, 4)
    )
    assert shared.storage == alone.storage == "stored"
    assert shared.memory < alone.memory / 2.5
    assert shared.seconds < alone.seconds / 2.5


def test_a_second_process_does_not_trade_landmarks_for_passes():
    core, narrow = (
        replace(LAPTOP, hardware=Hardware(1024, 9e10, 2.2, 5e9, 3e-5)),
        Shape(50_000, 6, 1, ScaledKernel(Laplace()), True, 1e-3),
    )
    alone, shared = (plan_fit(narrow, replace(core, group=ProcessGroup(0, size)), CG(), None)[0] for size in (1, 2))
    assert shared.solver.landmarks >= alone.solver.landmarks


def test_the_least_memory_is_linear_in_the_rows():
    def least(rows):
        with pytest.raises(ValueError, match="needs") as refusal:
            plan_fit(replace(MNIST, rows=rows), replace(LAPTOP, memory=1), None, None)
        return parse_bytes(re.search(r"needs (\S+ \w+)", str(refusal.value))[1])

    assert least(10**6) == pytest.approx(10 * least(10**5), rel=0.05)


@given(
    rows=st.integers(1, 10**6),
    features=st.integers(1, 2000),
    memory=st.integers(4, 11).map(lambda power: 10**power),
    solver=st.sampled_from([None, Direct(), CG(), EigenPro()]),
    context=st.sampled_from([LAPTOP, GPU]),
)
def test_plans_fit_the_budget_and_a_refusal_quotes_one_that_works(rows, features, memory, solver, context):
    shape = replace(MNIST, rows=rows, features=features)
    try:
        attempts = plan_fit(shape, replace(context, memory=memory), solver, None)
    except ValueError as refusal:
        memory = parse_bytes(re.search(r"needs (\S+ \w+)", str(refusal))[1])
        attempts = plan_fit(shape, replace(context, memory=memory), solver, None)
    assert all(attempt.plan.memory <= memory for attempt in attempts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2GB", 2 * 10**9),
        ("1.5 gib", 3 * 2**29),
        ("500M", 5 * 10**8),
        ("1e6", 10**6),
        (4096, 4096),
        (2e9, 2 * 10**9),
    ],
)
def test_sizes(text, expected):
    assert parse_bytes(text) == expected
    assert expected <= parse_bytes(format_bytes(expected)) < 1.01 * expected


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        (
            "0::/job/step",
            "job",
            {"memory.max": 900, "memory.current": 500, "memory.stat": "inactive_file 100"},
        ),
        (
            "5:cpu:/x\n4:memory:/not/mounted",
            "memory",
            {
                "memory.limit_in_bytes": 900,
                "memory.usage_in_bytes": 500,
                "memory.stat": "total_inactive_file 100",
            },
        ),
    ],
)
def test_container_limits(tmp_path, membership, folder, files):
    assert cgroup_headrooms(tmp_path / "no groups") == []
    contents = {f"sys/fs/cgroup/{folder}/{name}": value for name, value in files.items()}
    for name, value in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert cgroup_headrooms(tmp_path) == [500]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}, [2]),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, [4]),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, []),
    ],
)
def test_a_containers_quota_of_processor_time(tmp_path, membership, files, cores):
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert cgroup_cores(tmp_path) == cores


def test_the_budget_never_exceeds_the_container(monkeypatch):
    monkeypatch.setattr("ridgeless.engine.hardware.cgroup_headrooms", lambda: [10**8])
    assert Context.detect(torch.device("cpu"), None).memory == 8 * 10**7
    assert Context.detect(torch.device("cpu"), 10**12).memory == 10**8
