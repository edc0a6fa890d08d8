"""Torch's operations as kernels. Each computes what torch's does, and knows nothing of networks.

Whatever is missing here is run by torch itself. Nothing that affects rounding may be chosen
by the number of seeds or by a stride, so that a seed has the same bits alone and in a stack.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from trunclab.jit.kernel import Cursor, Kernel, Step, View
from trunclab.jit.llvm import TYPES, Value, join
from trunclab.jit.product import Product

Kernels = list[Kernel] | None  # None: left to torch
LOG_2 = math.log(2)


def kernels_for(name: str, arguments: dict[str, Any], results: Sequence[Tensor]) -> Kernels:
    """`name` is without the underscore of an operation in place, and `arguments` with defaults."""
    out, given = results[0], list(arguments.values())
    if name in SPECIAL:
        return SPECIAL[name](*results, *given)
    if name in COMPARISONS:
        dtype = torch.result_type(*given)
        return _map(out, COMPARISONS[name], *given, dtype=dtype) if dtype.is_signed else None
    kind, _, logic = name.partition("_")
    if kind in ("logical", "bitwise") and logic in LOGIC and out.dtype == torch.bool:
        return _map(out, LOGIC[logic], *given, dtype=torch.bool)
    if arguments.get("reduction") or arguments.get("rounding_mode"):
        return None
    fits = out.is_floating_point() or (out.dtype.is_signed and name in OF_INTEGERS_TOO)
    # In place, a wider operand decides the type of the arithmetic.
    tensors = [each for each in given if isinstance(each, Tensor) and each.ndim]
    fits &= all(torch.promote_types(each.dtype, out.dtype) == out.dtype for each in tensors)
    return _map(out, FORMULAS[name], *given) if fits and name in FORMULAS else None


def can_hold(tensor: Tensor) -> bool:
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_neg()
    return is_plain and tensor.dtype in TYPES and tensor.numel() > 0


def _map(out: Tensor, formula: Callable[..., Value], *given: Any, dtype: Any = None) -> Kernels:
    target = View.of(out)
    operands = tuple(View.of(x, target.shape) if isinstance(x, Tensor) else x for x in given)
    return [Kernel(target.shape, Step(target, formula, operands, dtype or out.dtype))]


def _larger(a: Value, b: Value) -> Value:
    return b.where((b > a) | b.ne(b), a)  # NaN wins


def _smaller(a: Value, b: Value) -> Value:
    return b.where((b < a) | b.ne(b), a)


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else _larger(x, low)
    return x if high is None else _smaller(x, high)


def _tanh(x: Value) -> Value:
    """(exp(2x) - 1) / (exp(2x) + 1), within 3 units of the last place and never beyond 1."""
    if x.dtype != torch.float32:
        return x.call("tanh")
    x = x.like(10).where(x > 10, x)
    x = x.like(-10).where(x < -10, x)
    # exp(2x) = 2 ** n * exp(2h). Adding this leaves n in the last bits, to become an exponent.
    magic = 1.5 * 2**23 + 127
    rounded = x.fma(2 / LOG_2, magic)
    power = (rounded.to(torch.int32, "bitcast") << 23).to(x.dtype, "bitcast")
    h = (rounded - magic).fma(-LOG_2 / 2, x)
    # Padé's approximation of order 3 is exp(2h) = top / (top - odd).
    top, odd = h.fma(0.5, 3).fma(h, 7.5).fma(h, 7.5), h.fma(h, 15) * h
    return (power - 1).fma(top, odd) / (power + 1).fma(top, odd * -1)


def _sigmoid(x: Value) -> Value:
    return x.like(1) / ((x * -1).call("exp") + 1)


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
    "clamp_min": _larger,
    "clamp_max": _smaller,
    "maximum": _larger,
    "minimum": _smaller,
    "div": lambda x, y, _=None: x / y,
    "reciprocal": lambda x: x.like(1) / x,
    "addcmul": lambda x, y, z, scale: (y * scale).fma(z, x),
    "lerp": _lerp,
    "abs": lambda x: x.call("fabs"),
    "sgn": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sqrt": lambda x: x.call("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.call("sqrt"),
    "exp": lambda x: x.call("exp"),
    "log": lambda x: x.call("log"),
    "relu": lambda x: x.like(0).where(x < 0, x),
    "threshold_backward": lambda g, x, threshold: g.like(0).where(x <= threshold, g),
    "leaky_relu": lambda x, slope: x.where(x > 0, x * slope),
    "leaky_relu_backward": lambda g, x, slope, _: g.where(x > 0, g * slope),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda g, y: g * y * (y * -1 + 1),
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": lambda g, x: g * (y := _sigmoid(x)) * (x * (y * -1 + 1) + 1),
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


def _copy(out: Tensor, source: Any, *_: Any) -> Kernels:
    rounds = isinstance(source, Tensor) and source.is_floating_point() > out.is_floating_point()
    return None if rounds and out.dtype != torch.bool else _map(out, lambda x: x, source)


def _where(out: Tensor, condition: Tensor, x: Any, y: Any) -> Kernels:
    return _map(out, lambda condition, x, y: x.where(condition, y), condition, x, y)


def _masked_fill(out: Tensor, x: Tensor, mask: Tensor, value: Any) -> Kernels:
    is_float = value.is_floating_point() if isinstance(value, Tensor) else isinstance(value, float)
    return None if is_float > out.is_floating_point() else _where(out, mask, value, x)


def _pow(out: Tensor, x: Any, exponent: Any) -> Kernels:
    if not out.is_floating_point():
        return None
    if isinstance(exponent, int | float) and exponent in (1, 2):
        return _map(out, lambda x: x * x if exponent == 2 else x, x)
    if isinstance(exponent, float) and abs(exponent) == 0.5:  # unlike pow at minus infinity
        return _map(out, FORMULAS["sqrt" if exponent > 0 else "rsqrt"], x)
    return _map(out, lambda x, y: x.call("pow", y), x, exponent)


def _cat(out: Tensor, parts: Sequence[Tensor], dim: int) -> Kernels:
    slots = out.split([part.shape[dim] for part in parts], dim)
    return _in_turn(*map(_copy, slots, parts))


def _in_turn(*parts: Kernels) -> Kernels:
    return None if None in parts else [kernel for part in parts for kernel in part or ()]


def _reduce(
    out: Tensor, formula: Callable[..., Value], x: Tensor, dims: Any, *more: Tensor
) -> Kernels:
    """`formula` gets a cursor at what is reduced, then the element of each of `more`."""
    dims = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    if isinstance(dims, torch.dtype):  # a sum of everything has no such argument
        return None
    if not x.is_floating_point() or not x.ndim or (out.dtype != x.dtype and formula != _argmax):
        return None
    dims = sorted(dim % x.ndim for dim in dims)
    first = x[tuple(slice(1) if dim in dims else slice(None) for dim in range(x.ndim))]
    inner = tuple((x.shape[dim], x.stride(dim)) for dim in dims)
    along_rows = x.shape[dims[-1] + 1 :].numel() == 1 and out.is_floating_point()
    rows = View.of(first, inner=inner, along_rows=along_rows)
    return _map(out.view(first.shape), formula, rows, *more)


def _total(row: Cursor, each: Any = lambda x: x) -> Value:
    return row.fold(0, operator.add, each)


def _sum(out: Tensor, x: Tensor, dims: Any = None, *_: Any) -> Kernels:
    return _reduce(out, _total, x, dims)


def _mean(out: Tensor, x: Tensor, dims: Any = None, *_: Any) -> Kernels:
    return _reduce(
        out, lambda row: _total(row).to(torch.float64) * (out.numel() / x.numel()), x, dims
    )


def _norm(out: Tensor, x: Tensor, order: float, dims: Any, *_: Any) -> Kernels:
    kernels = _reduce(out, lambda row: _total(row, lambda x: x * x).call("sqrt"), x, dims)
    return kernels if order == 2 else None


def _amax(out: Tensor, x: Tensor, dims: Any, *_: Any) -> Kernels:
    return _reduce(out, lambda row: row.fold(-math.inf, _larger), x, dims)


def _argmax(row: Cursor) -> Value:
    code = row.pointer.code
    best = code.variable(code.constant(-math.inf, row.view.dtype, row.width))
    place, count = (code.variable(code.constant(0, torch.int64, row.width)) for _ in range(2))
    for x in row.walk():
        top = best.get()
        place.set(count.get().where((x > top) | (x.ne(x) & top.eq(top)), place.get()))
        best.set(_larger(top, x))
        count.set(count.get() + 1)
    return place.get()


def _max(*given: Any) -> Kernels:
    if len(given) != 5:  # the forms without an axis
        return None
    values, indices, x, dim, _ = given
    return _in_turn(_amax(values, x, dim), _reduce(indices, _argmax, x, dim))


def _log_softmax(out: Tensor, x: Tensor, dim: int, _: bool) -> Kernels:
    def log_total(row: Cursor, top: Value) -> Value:
        return _total(row, lambda x: (x - top).call("exp")).call("log")

    top, total = (x.sum(dim, keepdim=True) for _ in range(2))  # for their shape
    return _in_turn(
        _amax(top, x, dim),
        _reduce(total, log_total, x, dim, top),
        _map(out, lambda x, top, total: x - top - total, x, top, total),
    )


def _log_softmax_backward(out: Tensor, gradient: Tensor, y: Tensor, dim: int, _: Any) -> Kernels:
    total = gradient.sum(dim, keepdim=True)
    return _in_turn(
        _sum(total, gradient, dim),
        _map(out, lambda g, y, total: g - y.call("exp") * total, gradient, y, total),
    )


def _pick(table: Cursor, index: Cursor) -> Value:
    ((length, stride),) = table.view.inner or ()

    def element(n: int, width: int) -> Value:
        place = (index.pointer + n * index.stride).load().to(torch.int64)
        place.code.check(place, length)
        return (table.pointer + n * table.stride + place * stride).load(width, table.stride)

    if index.stride == 0:
        return element(0, table.width)
    return join([element(n, 1) for n in range(table.width)])


def _gather(out: Tensor, x: Tensor, dim: int, index: Tensor, *_: Any) -> Kernels:
    if not x.ndim or not x.ndim == index.ndim == out.ndim:
        return None
    first = x.narrow(dim, 0, 1)[tuple(map(slice, out.shape))]
    table = View.of(first, out.shape, inner=((x.shape[dim], x.stride(dim)),))
    return _map(out, _pick, table, View.of(index, out.shape, inner=()))


def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> Kernels:
    return _gather(out, x, dim, _along(index, dim, x))


def _along(numbers: Tensor, dim: int, x: Tensor) -> Tensor:
    return numbers.view(-1, *[1] * (x.ndim - 1)).movedim(0, dim)


def _scatter_add(out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Kernels:
    """Of one value a row, which is the gradient of picking an action's."""
    is_one_a_row = x.ndim and index.shape == source.shape == x.narrow(dim, 0, 1).shape
    if not (is_one_a_row and x.is_floating_point()):
        return None
    length = x.shape[dim]

    def formula(x: Value, source: Value, chosen: Cursor, own: Cursor) -> Value:
        (index,), (place,) = chosen.walk(), own.walk()
        x.code.check(index, length)
        return (x + source).where(index.to(torch.int64).eq(place), x)

    whole_numbers = index, _along(torch.arange(length), dim, x)  # as cursors they stay whole
    return _map(out, formula, x, source, *(View.of(n, x.shape, inner=()) for n in whole_numbers))


def _product(
    out: Tensor, bias: Tensor | None, left: Tensor, right: Tensor, *scales: float
) -> Kernels:
    if out.dtype != torch.float32 or any(scale != 1 for scale in scales):
        return None
    if bias is not None and View.of(bias).meets(View.of(out)):
        return None  # the sums would overwrite it before it is added
    start = None if bias is None else View.of(bias, out.shape)
    return [Product(View.of(out), View.of(left), View.of(right), start)]


SPECIAL: dict[str, Callable[..., Kernels]] = {
    "copy": lambda out, _, source, __: _copy(out, source),
    "fill": lambda out, _, value: _copy(out, value),
    "zero": lambda out, _: _copy(out, 0),
    "clone": _copy,
    "_to_copy": _copy,
    "where": _where,
    "masked_fill": _masked_fill,
    "pow": _pow,
    "cat": _cat,
    "sum": _sum,
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "amax": _amax,
    "argmax": lambda out, x, dim, _: _reduce(out, _argmax, x, dim),
    "max": _max,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "gather": _gather,
    "index_select": _index_select,
    "scatter_add": _scatter_add,
    "baddbmm": _product,
    "bmm": lambda out, left, right: _product(out, None, left, right),
}
