"""Torch's elementwise operations, by name, as arithmetic on vectors.

LLVM would call the C library for each element of an `exp` or `tanh`, so these are written out.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from trunclab.jit.llvm import Value

LOG_2 = math.log(2)
# Adding this to a float32 rounds it, and leaves the whole number in the last bits.
ROUNDER = 1.5 * 2**23
# Of formula 7.1.26 in Abramowitz and Stegun, which torch's own vectorised erf uses.
ERF_SCALE = 0.3275911
ERF_TERMS = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


def larger(a: Value, b: Value) -> Value:
    return b.where((b > a) | b.ne(b), a)  # NaN wins


def _smaller(a: Value, b: Value) -> Value:
    return b.where((b < a) | b.ne(b), a)


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else larger(x, low)
    return x if high is None else _smaller(x, high)


def _polynomial(x: Value, first: float, *others: float) -> Value:
    """From the highest power down."""
    return reduce(lambda total, each: total.fma(x, each), others, x.like(first))


def _power_of_two(exponent: Value) -> Value:
    """Of an exponent that has its bias of 127, in the last bits of a float32."""
    return (exponent.to(torch.int32, "bitcast") << 23).to(torch.float32, "bitcast")


def _within(x: Value, low: float, high: float) -> Value:
    x = x.like(high).where(x > high, x)
    return x.like(low).where(x < low, x)


def exp(x: Value) -> Value:
    """2 ** n * exp(rest), within one unit of the last place."""
    if x.dtype != torch.float32:
        return x.call("exp")
    x = _within(x, -104, 89)
    n = x.fma(1 / LOG_2, ROUNDER) - ROUNDER
    rest = n.fma(355 / 512 - LOG_2, n.fma(-355 / 512, x))  # the first product is exact
    series = _polynomial(rest, *(1 / math.factorial(k) for k in range(7, -1, -1)))
    half = n.fma(0.5, ROUNDER + 127)  # 2 ** n alone could overflow where the result does not
    return (
        series * _power_of_two(half) * _power_of_two(n + (ROUNDER + 127) - (half - (ROUNDER + 127)))
    )


def _tanh(x: Value) -> Value:
    """(exp(2x) - 1) / (exp(2x) + 1), within 3 units of the last place and never beyond 1."""
    if x.dtype != torch.float32:
        return x.call("tanh")
    x = _within(x, -10, 10)
    rounded = x.fma(2 / LOG_2, ROUNDER + 127)  # exp(2x) = 2 ** n * exp(2h)
    power, h = _power_of_two(rounded), (rounded - (ROUNDER + 127)).fma(-LOG_2 / 2, x)
    # Padé's approximation of order 3 is exp(2h) = top / (top - odd).
    top, odd = h.fma(0.5, 3).fma(h, 7.5).fma(h, 7.5), h.fma(h, 15) * h
    return (power - 1).fma(top, odd) / (power + 1).fma(top, odd * -1)


def _sigmoid(x: Value) -> Value:
    return x.like(1) / (exp(x * -1) + 1)


def _gaussian(x: Value) -> tuple[Value, Value]:
    """The standard normal distribution function and density."""
    bell, t = exp(x * x * -0.5), x.like(1) / x.call("fabs").fma(ERF_SCALE / math.sqrt(2), 1)
    tail = _polynomial(t, *(each / 2 for each in ERF_TERMS)) * t * bell
    return tail.where(x < 0, x.like(1) - tail), bell * (2 * math.pi) ** -0.5


def _gelu_backward(g: Value, x: Value) -> Value:
    below, density = _gaussian(x)
    return g * x.fma(density, below)


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    """exp(x) - 1 would cancel near 0, and tanh(x / 2) (exp(x) + 1) does not."""
    inner = x * input_scale
    return x.where(x > 0, _tanh(inner * 0.5) * (exp(inner) + 1) * alpha) * scale


def _elu_backward(
    g: Value, alpha: Value, scale: Value, input_scale: Value, is_result: Value, x: Value
) -> Value:
    slope = (x + alpha * scale).where(is_result, exp(x * input_scale) * alpha * scale)
    return g * scale.where(x > 0, slope * input_scale)


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    is_near = weight.call("fabs") < 0.5
    return (end - start).fma(weight.where(is_near, weight - 1), start.where(is_near, end))


def _huber(x: Value, y: Value, _: Any, delta: Value) -> Value:
    error = (x - y).call("fabs")
    return (error * 0.5 * error).where(error < delta, delta * (error - delta * 0.5))


FORMULAS: dict[str, Callable[..., Value]] = {
    "add": lambda x, y, alpha: y.fma(alpha, x),
    "sub": lambda x, y, alpha: y.fma(alpha * -1, x),
    "rsub": lambda x, y, alpha: x.fma(alpha * -1, y),
    "mul": operator.mul,
    "neg": lambda x: x * -1,
    "clamp": _clamp,
    "clamp_min": larger,
    "clamp_max": _smaller,
    "maximum": larger,
    "minimum": _smaller,
    "div": lambda x, y, _=None: x / y,
    "reciprocal": lambda x: x.like(1) / x,
    "addcmul": lambda x, y, z, scale: (y * scale).fma(z, x),
    "lerp": _lerp,
    "abs": lambda x: x.call("fabs"),
    "sgn": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sqrt": lambda x: x.call("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.call("sqrt"),
    "exp": exp,
    "log": lambda x: x.call("log"),
    "relu": lambda x: x.like(0).where(x < 0, x),
    "threshold_backward": lambda g, x, threshold: g.like(0).where(x <= threshold, g),
    "leaky_relu": lambda x, slope: x.where(x > 0, x * slope),
    "leaky_relu_backward": lambda g, x, slope, _: g.where(x > 0, g * slope),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda g, y: g * y * (y * -1 + 1),
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": lambda g, x: g * (y := _sigmoid(x)) * (x * (y * -1 + 1) + 1),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "gelu": lambda x: x * _gaussian(x)[0],
    "gelu_backward": _gelu_backward,
    "tanh": _tanh,
    "tanh_backward": lambda g, y: g * (y * -1).fma(y, 1),
    "mse_loss": lambda x, y, _: (x - y) * (x - y),
    "mse_loss_backward": lambda g, x, y, _: (x - y) * 2 * g,
    "huber_loss": _huber,
    "huber_loss_backward": lambda g, x, y, _, delta: _clamp(x - y, delta * -1, delta) * g,
}
OF_INTEGERS_TOO = {"add", "sub", "rsub", "mul", "neg", "clamp", "maximum", "minimum"}
COMPARISONS: dict[str, Callable[..., Value]] = {
    "eq": Value.eq, "ne": Value.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge,
}  # fmt: skip
LOGIC: dict[str, Callable[..., Value]] = {
    "and": operator.and_, "or": operator.or_, "not": lambda x: x.eq(0),
}  # fmt: skip
