"""The built-in radial profiles, as vector code for the compiled loops."""

import math
from collections.abc import Callable

from llvmlite import ir

from ridgeless.kernels import Cauchy, Gaussian, Kernel, Laplace, Matern32, Matern52
from ridgeless.linalg.jit import Value


def _decay(t: Value, rate: float = 1.0) -> Value:
    """exp(−rate·t) = 2ⁿ·2ᶠ, with n whole and |f| ≤ ½: 2ᶠ by its series, and n added to the exponent's bits."""
    code = t.code
    single = isinstance(t.type.element, ir.FloatType)
    bits, mantissa, terms, least = (32, 23, 8, -80.0) if single else (64, 52, 13, -900.0)
    power = t * (-rate / math.log(2))
    # Below this it is 0, far above the subnormal numbers, which are slow. NaN passes.
    tiny = code.builder.fcmp_ordered("<", power.raw, t.type(least))
    # Adding this rounds to a whole number, and leaves it in the lowest bits.
    shifted = power + 1.5 * 2**mantissa
    fraction = power - (shifted - 1.5 * 2**mantissa)
    series = Value(code, t.type(0.0))
    for k in reversed(range(terms)):
        coefficient = math.log(2) ** k / math.factorial(k)
        series = Value(code, t.type(coefficient)) if k == terms - 1 else series * fraction + coefficient
    exponent = shifted.to("bitcast", ir.IntType(bits)) * 2**mantissa
    value = (series.to("bitcast", ir.IntType(bits)) + exponent).to("bitcast", t.type.element)
    return code.emit("select", tiny, t.type(0.0), value.raw)


def _matern32(squared: Value) -> Value:
    t = (squared * 3.0).sqrt()
    return (t + 1.0) * _decay(t)


def _matern52(squared: Value) -> Value:
    t = (squared * 5.0).sqrt()
    return (squared * (5 / 3) + t + 1.0) * _decay(t)


# By exact type: a subclass may have another profile.
PROFILES: dict[type[Kernel], Callable[[Value], Value]] = {
    Laplace: lambda squared: _decay(squared.sqrt()),
    Gaussian: lambda squared: _decay(squared, 0.5),
    Matern32: _matern32,
    Matern52: _matern52,
    Cauchy: lambda squared: 1.0 / (squared + 1.0),
}
