import re
import sys
from importlib.util import find_spec

import numpy as np
import own_parts
import pytest
import reference
import torch

from ridgeless import KernelRegressor
from ridgeless.engine.backends.dispatch import fused_works
from ridgeless.kernels.names import KERNELS
from ridgeless.kernels.scaled import ScaledKernel

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_triton
def test_in_the_interpreter_and_then_with_tensor_cores_that_truncate(python):
    code = "import fused_cases; fused_cases.check_all('cpu'); fused_cases.check_truncation()"
    assert python(code, TRITON_INTERPRET="1").count("all agree") == 2


def compiled_for(capability, name, d, rounded=False):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from ridgeless.engine.backends import fused

    constants = fused.constants(ScaledKernel((KERNELS | own_parts.KERNELS)[name]), d, rounded)
    arguments = fused.product_kernel.arg_names
    signature = {argument: "*fp16" if argument.endswith(("high", "low")) else "*fp32" for argument in arguments}
    signature |= dict.fromkeys(["m", "n", "d", "c", "tile"], "i32") | dict.fromkeys(constants, "constexpr")
    # As at a launch: pointers are aligned, and so is d = 784, which lets the loads be pipelined.
    aligned = [i for i, a in enumerate(arguments) if signature[a].startswith("*") or (a == "d" and d % 16 == 0)]
    source = ASTSource(fused.product_kernel, signature, constants, {(i,): [["tt.divisibility", 16]] for i in aligned})
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=fused.LAUNCH)


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("name", "d"), [(name, 784) for name in reference.NAMES[:-1]] + [("laplace", 3), ("piecewise", 3), ("sum", 784)]
)
def test_compiles_to_tensor_cores(capability, name, d):
    from ridgeless.engine.backends import fused

    compiled = compiled_for(capability, name, d)
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= (99 if capability == 80 else 227) * 1024
    instruction = "mma.sync" if capability == 80 else "wgmma.mma_async"
    on_halves = [line for line in compiled.asm["ptx"].splitlines() if instruction in line and ".f16.f16" in line]
    assert bool(on_halves) == (d > fused.FEW_COLUMNS)


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("rounded", [False, True])
def test_the_compiler_leaves_no_long_sum_to_the_tensor_cores(capability, rounded):
    code = compiled_for(capability, "laplace", 784, rounded).asm["ttgir"]
    carried = {name for loop in re.findall(r"iter_args\((.*?)\)", code) for name in re.findall(r"(%\w+) =", loop)}
    accumulators = set(re.findall(r"(?:tt\.dot|warp_group_dot) %\S+, %\S+, (%\w+)", code))
    assert carried
    assert accumulators
    assert not accumulators & carried


def test_an_unusable_triton_is_reported_and_bypassed(monkeypatch):
    monkeypatch.setitem(sys.modules, "ridgeless.engine.backends.fused", None)
    monkeypatch.delattr("ridgeless.engine.backends.fused", raising=False)
    with pytest.warns(UserWarning, match="tiled torch runs instead"):
        assert not fused_works(ScaledKernel(KERNELS["laplace"]), torch.device("cpu"))


@needs_gpu
def test_on_a_gpu(python):
    assert "all agree" in python("import fused_cases; fused_cases.check_all('cuda')")


@needs_gpu
@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
def test_a_gpu_fit_agrees_with_the_cpu(solver):
    x, y, new = reference.problem(3000, 30, targets=2)
    model = KernelRegressor(solver=solver, dtype="float32", tol=1e-3, device="cuda").fit(x, y)
    assert reference.residual(model, y) <= 1e-3
    np.testing.assert_allclose(model.predict(new), KernelRegressor(device="cpu").fit(x, y).predict(new), atol=1e-2)
