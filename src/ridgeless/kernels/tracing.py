"""Turn a radial kernel's `profile` into a few elementary steps, from which every compiled loop is generated."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ridgeless.kernels.base import Kernel, RadialKernel, is_profile_only

# An operand is a constant or the name of a value: "v0" is the squared distance, and "vN" the result of step N.
Operand = str | float
# A step is an operation with its operands. The last step gives the kernel's value.
Program = tuple[tuple[str, tuple[Operand, ...]], ...]

# The operations that a backend must provide, as torch computes them. A comparison gives 0 or 1.
OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "sqrt", "exp2", "log2")},
    "less": lambda a, b: (a < b).double(),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}


def is_compilable(kernel: Kernel) -> bool:
    """Say whether a kernel can run in the compiled CPU loops and in the fused GPU product.

    Parameters
    ----------
    kernel : Kernel

    Returns
    -------
    bool
        True for a radial kernel whose `profile` uses only arithmetic, powers, roots, `exp`, `log`, `abs`,
        `clamp`, comparisons and `where`. Any other kernel gives the same answers through torch, more slowly.
    """
    return trace(kernel) is not None


def trace(kernel: Kernel) -> Program | None:
    """Return the kernel's program, or None if it has none that agrees with its profile."""
    if not (isinstance(kernel, RadialKernel) and is_profile_only(kernel)):
        return None
    graph = fx.Graph()
    squared: Any = fx.Proxy(graph.placeholder("squared"), fx.proxy.GraphAppendingTracer(graph))
    try:
        graph.output(kernel.profile(squared).node)  # type: ignore[attr-defined]
        program = _Lowering().lower(graph)
    except Exception:  # A profile is any Python code, and there are many ways for it to need a real tensor.
        return None
    sample = torch.tensor([0, *(10 ** (step / 8) for step in range(-48, 49))], dtype=torch.float64, device="cpu")
    found = run(program, sample, OPERATIONS, sample.new_tensor)
    expected = kernel.profile(sample).to(found)
    return program if torch.allclose(found, expected, rtol=1e-9, atol=1e-14) else None


def run(program: Program, squared: Any, operations: dict[str, Any], constant: Callable[[float], Any]) -> Any:
    """Run a program on a backend's own kind of value, given its operations and its way to make a constant."""
    values = {"v0": squared}
    for number, (name, operands) in enumerate(program, 1):
        arguments = [values[x] if isinstance(x, str) else constant(x) for x in operands]
        values[f"v{number}"] = operations[name](*arguments)
    return values[f"v{len(program)}"]


class _Lowering:
    """Express torch's functions and methods by the `OPERATIONS`. Any that is unknown raises an error."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, tuple[Operand, ...]]] = []

    def lower(self, graph: fx.Graph) -> Program:
        first, *calls, output = graph.nodes
        # A cell stands for a tensor. An operation in place changes it, for every node that shares it.
        cells: dict[fx.Node, list[Operand]] = {first: ["v0"]}
        rules = self._rules()
        for node in calls:
            name = getattr(node.target, "__name__", node.target)
            arguments, options = fx.map_arg((node.args, node.kwargs), lambda earlier: cells[earlier][0])
            result = rules[name.removesuffix("_")](*arguments, **options)
            if name.endswith("_"):
                cells[node] = cells[node.args[0]]
                cells[node][0] = result
            else:
                cells[node] = [result]
        self._step("mul", cells[output.args[0]][0], 1)  # This puts the result last, and compilers drop it.
        return tuple(self._steps)

    def _step(self, name: str, *operands: Operand) -> str:
        constants = [x for x in operands if not isinstance(x, str)]
        if len(constants) == len(operands) or not all(map(math.isfinite, constants)):
            raise NotImplementedError
        self._steps.append((name, tuple(x if isinstance(x, str) else float(x) for x in operands)))
        return f"v{len(self._steps)}"

    def _rules(self) -> dict[str, Callable[..., Operand]]:
        step = self._step
        power = self._power
        mul = self._multiply

        def div(a: Operand, b: Operand) -> Operand:
            return step("div", a, b) if isinstance(b, str) else mul(a, 1 / b)

        def clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Operand:
            if min is not None:
                x = step("where", step("less", x, min), min, x)
            if max is not None:
                x = step("where", step("less", max, x), max, x)
            return x

        return {
            "add": lambda a, b, alpha=1: step("add", a, mul(b, alpha)),
            "sub": lambda a, b, alpha=1: step("sub", a, mul(b, alpha)),
            "addcmul": lambda a, b, c, value=1: step("add", a, mul(mul(b, value), c)),
            "mul": mul,
            "div": div,
            "truediv": div,
            "pow": power,
            "neg": lambda x: mul(x, -1),
            "clone": lambda x: x,
            "square": lambda x: power(x, 2),
            "sqrt": lambda x: power(x, 0.5),
            "rsqrt": lambda x: power(x, -0.5),
            "reciprocal": lambda x: power(x, -1),
            "exp2": lambda x: step("exp2", x),
            "exp": lambda x: power(math.e, x),
            "log2": lambda x: step("log2", x),
            "log": lambda x: mul(step("log2", x), math.log(2)),
            "abs": lambda x: clamp(x, mul(x, -1)),
            "clamp": clamp,
            "clamp_min": clamp,
            "relu": lambda x: clamp(x, 0),
            "lt": lambda a, b: step("less", a, b),
            "gt": lambda a, b: step("less", b, a),
            "le": lambda a, b: step("sub", 1, step("less", b, a)),
            "ge": lambda a, b: step("sub", 1, step("less", a, b)),
            "where": lambda condition, a, b: step("where", condition, a, b),
        }

    def _multiply(self, a: Operand, b: Operand) -> Operand:
        if b == 1:
            return a
        if a == 1:
            return b
        return self._step("mul", a, b)

    def _power(self, base: Operand, exponent: Operand) -> Operand:
        """Use products and a root for small multiples of ½, which is quicker, and holds for a negative base."""
        if not isinstance(base, str):
            return self._step("exp2", self._multiply(exponent, math.log2(base)))
        if isinstance(exponent, str) or exponent % 0.5 or abs(exponent) > 16:
            logarithm = self._step("log2", base)
            return self._step("exp2", self._multiply(logarithm, exponent))
        result: Operand = self._step("sqrt", base) if exponent % 1 else 1
        for _ in range(int(abs(exponent))):
            result = self._multiply(result, base)
        return result if exponent >= 0 else self._step("div", 1, result)
