"""A kernel's program as vector code for the compiled CPU loops. LLVM has no vector exp or log, so they are here."""

import math
import operator
from typing import NamedTuple

from llvmlite import ir

from ridgeless.engine.linalg.jit import Register
from ridgeless.kernels.tracing import Program, run


class _FloatFormat(NamedTuple):
    """The bits of a type of float, and the terms of each series that reach its precision."""

    integer: ir.IntType
    mantissa_bits: int
    exponent_bias: int
    exp_terms: int
    log_terms: int
    least_power: float  # Below this 2ˣ is taken for 0, far above the subnormal numbers, which are slow.


_FLOAT32 = _FloatFormat(ir.IntType(32), 23, 127, exp_terms=8, log_terms=5, least_power=-80.0)
_FLOAT64 = _FloatFormat(ir.IntType(64), 52, 1023, exp_terms=13, log_terms=11, least_power=-900.0)


def profile(program: Program, squared: Register) -> Register:
    select = squared.code.select
    zero = squared.constant(0.0)
    one = squared.constant(1.0)
    operations = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": operator.truediv,
        "sqrt": Register.sqrt,
        "exp2": _exp2,
        "log2": _log2,
        "less": lambda a, b: select("<", a, b, one, zero),
        "where": lambda condition, a, b: select("==", condition, zero, b, a),
    }
    return run(program, squared, operations, squared.constant)


def _exp2(power: Register) -> Register:
    """Compute 2ⁿ·2ᶠ, with n whole and |f| ≤ ½: 2ᶠ by its series, and n by adding to the exponent's bits."""
    form = _format(power)
    select = power.code.select
    overflow = power.constant(form.exponent_bias + 1.0)
    power = select(">", power, overflow, overflow, power)
    # Adding this rounds to a whole number, and leaves it in the lowest bits.
    rounder = 1.5 * 2**form.mantissa_bits
    shifted = power + rounder
    fraction = power - (shifted - rounder)
    coefficients = [math.log(2) ** k / math.factorial(k) for k in range(form.exp_terms)]
    series = _polynomial(fraction, coefficients)
    exponent = shifted.to("bitcast", form.integer) * 2**form.mantissa_bits
    bits = series.to("bitcast", form.integer) + exponent
    value = bits.to("bitcast", power.type.element)
    return select("<", power, power.constant(form.least_power), power.constant(0.0), value)


def _log2(x: Register) -> Register:
    """Compute n + log₂ m, with x = 2ⁿ·m and √½ ≤ m < √2, by the series of ln m = 2·atanh((m − 1)/(m + 1))."""
    form = _format(x)
    select = x.code.select
    bits = x.to("bitcast", form.integer)
    above = bits - x.constant(math.sqrt(0.5)).to("bitcast", form.integer)
    n = x.code.emit("ashr", above.raw, above.type(form.mantissa_bits))
    m = (bits - n * 2**form.mantissa_bits).to("bitcast", x.type.element)
    t = (m - 1.0) / (m + 1.0)
    coefficients = [2 / (2 * k + 1) / math.log(2) for k in range(form.log_terms)]
    series = _polynomial(t * t, coefficients)
    value = n.to("sitofp", x.type.element) + t * series

    least_normal = x.constant(2.0 ** (1 - form.exponent_bias))
    value = select("<", x, x.constant(math.inf), value, x)  # Infinity and NaN stay as they are.
    value = select("<", x, least_normal, x.constant(-math.inf), value)
    return select("<", x, x.constant(0.0), x.constant(math.nan), value)


def _polynomial(x: Register, coefficients: list[float]) -> Register:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _format(x: Register) -> _FloatFormat:
    return _FLOAT32 if isinstance(x.type.element, ir.FloatType) else _FLOAT64
