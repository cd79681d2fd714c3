"""A kernel's program as vector code for the compiled CPU loops. LLVM has no vector exp or log, so they are here."""

import math
import operator

from llvmlite import ir

from ridgeless.engine.linalg.jit import Value
from ridgeless.kernels.tracing import Program, run


def profile(program: Program, squared: Value) -> Value:
    select = squared.code.select
    zero = squared.constant(0.0)
    one = squared.constant(1.0)
    operations = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": operator.truediv,
        "sqrt": Value.sqrt,
        "exp2": _exp2,
        "log2": _log2,
        "less": lambda a, b: select("<", a, b, one, zero),
        "where": lambda condition, a, b: select("==", condition, zero, b, a),
    }
    return run(program, squared, operations, squared.constant)


def _exp2(power: Value) -> Value:
    """Compute 2ⁿ·2ᶠ, with n whole and |f| ≤ ½: 2ᶠ by its series, and n by adding to the exponent's bits."""
    integer, mantissa, bias = _format(power)
    terms, least = (8, -80.0) if mantissa == 23 else (13, -900.0)
    overflow = power.constant(bias + 1.0)
    power = power.code.select(">", power, overflow, overflow, power)
    # Adding this rounds to a whole number, and leaves it in the lowest bits.
    shifted = power + 1.5 * 2**mantissa
    fraction = power - (shifted - 1.5 * 2**mantissa)
    series = _polynomial(fraction, [math.log(2) ** k / math.factorial(k) for k in range(terms)])
    exponent = shifted.to("bitcast", integer) * 2**mantissa
    value = (series.to("bitcast", integer) + exponent).to("bitcast", power.type.element)
    # The result becomes 0 far above the subnormal numbers, which are slow.
    return power.code.select("<", power, power.constant(least), power.constant(0.0), value)


def _log2(x: Value) -> Value:
    """Compute n + log₂ m, with x = 2ⁿ·m and √½ ≤ m < √2, by the series of ln m = 2·atanh((m − 1)/(m + 1))."""
    integer, mantissa, bias = _format(x)
    bits = x.to("bitcast", integer)
    above = bits - x.constant(math.sqrt(0.5)).to("bitcast", integer)
    n = x.code.emit("ashr", above.raw, above.type(mantissa))
    m = (bits - n * 2**mantissa).to("bitcast", x.type.element)
    t = (m - 1.0) / (m + 1.0)
    series = _polynomial(t * t, [2 / (2 * k + 1) / math.log(2) for k in range(5 if mantissa == 23 else 11)])
    value = n.to("sitofp", x.type.element) + t * series
    value = x.code.select("<", x, x.constant(math.inf), value, x)  # Infinity and NaN stay as they are.
    value = x.code.select("<", x, x.constant(2.0 ** (1 - bias)), x.constant(-math.inf), value)
    return x.code.select("<", x, x.constant(0.0), x.constant(math.nan), value)


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _format(x: Value) -> tuple[ir.IntType, int, int]:
    """Return the integer type of x's width, the bits of its mantissa, and the bias of its exponent."""
    return (ir.IntType(32), 23, 127) if isinstance(x.type.element, ir.FloatType) else (ir.IntType(64), 52, 1023)
