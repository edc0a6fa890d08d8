"""Torch's operations as kernels. Each computes what torch's does, and knows nothing of networks.

Whatever is missing here is run by torch itself. Nothing that affects rounding may be chosen
by the number of seeds or by a stride, so that a seed has the same bits alone and in a stack.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from trunclab.jit.formulas import COMPARISONS, FORMULAS, LOGIC, OF_INTEGERS_TOO, exp, larger
from trunclab.jit.kernel import Cursor, Kernel, Scatter, Step, View
from trunclab.jit.llvm import TYPES, Value, join
from trunclab.jit.product import Product

Kernels = list[Kernel] | None  # None: left to torch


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
    if "approximate" in arguments and (given.pop(), out.dtype) != ("none", torch.float32):
        return None  # of GELU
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
    step = Step(target, formula, operands, dtype or out.dtype).in_memory_order()
    return [Kernel(step.target.shape, step)]


def _copy(out: Tensor, source: Any, *_: Any) -> Kernels:
    return (
        None if out.dtype == torch.uint8 and _is_float(source) else _map(out, lambda x: x, source)
    )


def _is_float(x: Any) -> bool:
    return x.is_floating_point() if isinstance(x, Tensor) else isinstance(x, float)


def _where(out: Tensor, condition: Tensor, x: Any, y: Any) -> Kernels:
    return _map(out, lambda condition, x, y: x.where(condition, y), condition, x, y)


def _masked_fill(out: Tensor, x: Tensor, mask: Tensor, value: Any) -> Kernels:
    return None if _is_float(value) > out.is_floating_point() else _where(out, mask, value, x)


def _pow(out: Tensor, x: Any, exponent: Any) -> Kernels:
    if not out.is_floating_point():
        return None
    if isinstance(exponent, int | float) and exponent in (1, 2, 3):
        return _map(out, lambda x: reduce(operator.mul, [x] * int(exponent)), x)
    if isinstance(exponent, float) and abs(exponent) == 0.5:  # unlike pow at minus infinity
        return _map(out, FORMULAS["sqrt" if exponent > 0 else "rsqrt"], x)
    return _map(out, lambda x, y: x.call("pow", y), x, exponent)


def _cat(out: Tensor, parts: Sequence[Tensor], dim: int) -> Kernels:
    slots = out.split([part.shape[dim] for part in parts], dim)
    return _in_turn(*map(_copy, slots, parts, strict=True))


def _padded(out: Tensor, part: Tensor, values: Tensor) -> Kernels:
    """The gradient of taking that part."""
    return _in_turn(_copy(out, 0), _copy(part, values))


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
    return _reduce(out, lambda row: row.fold(-math.inf, larger), x, dims)


def _argmax(row: Cursor) -> Value:
    code = row.pointer.code
    best = code.variable(code.constant(-math.inf, row.view.dtype, row.width))
    place, count = (code.variable(code.constant(0, torch.int64, row.width)) for _ in range(2))
    for x in row.walk():
        top = best.get()
        place.set(count.get().where((x > top) | (x.ne(x) & top.eq(top)), place.get()))
        best.set(larger(top, x))
        count.set(count.get() + 1)
    return place.get()


def _max(*given: Any) -> Kernels:
    if len(given) != 5:  # the forms without an axis
        return None
    values, indices, x, dim, _ = given
    return _in_turn(_amax(values, x, dim), _reduce(indices, _argmax, x, dim))


def _exponentials(x: Tensor, dims: Any) -> tuple[Tensor, Tensor, Kernels]:
    """The maximum along `dims`, the sum of exp(x - maximum), and the kernels that fill them."""

    def summed(row: Cursor, top: Value) -> Value:
        return _total(row, lambda x: exp(x - top))

    top, total = (x.sum(dims, keepdim=True) for _ in range(2))  # for their shape
    return top, total, _in_turn(_amax(top, x, dims), _reduce(total, summed, x, dims, top))


def _softmax(out: Tensor, x: Tensor, dim: int, _: bool) -> Kernels:
    top, total, kernels = _exponentials(x, dim)
    return _in_turn(kernels, _map(out, lambda x, top, total: exp(x - top) / total, x, top, total))


def _softmax_backward(out: Tensor, gradient: Tensor, y: Tensor, dim: int, _: Any) -> Kernels:
    total = gradient.sum(dim, keepdim=True)
    return _in_turn(
        _map(out, operator.mul, gradient, y),
        _sum(total, out, dim),
        _map(out, lambda g, y, total: (g - total) * y, gradient, y, total),
    )


def _log_softmax(out: Tensor, x: Tensor, dim: int, _: bool) -> Kernels:
    top, total, kernels = _exponentials(x, dim)
    return _in_turn(
        kernels,
        _map(total, FORMULAS["log"], total),
        _map(out, lambda x, top, total: x - top - total, x, top, total),
    )


def _logsumexp(out: Tensor, x: Tensor, dims: Any, _: bool) -> Kernels:
    def formula(top: Value, total: Value) -> Value:
        return (top + total.call("log")).where(top.call("fabs").ne(math.inf), top)

    top, total, kernels = _exponentials(x, dims)
    return _in_turn(kernels, _map(out.view(top.shape), formula, top, total))


def _log_softmax_backward(out: Tensor, gradient: Tensor, y: Tensor, dim: int, _: Any) -> Kernels:
    total = gradient.sum(dim, keepdim=True)
    return _in_turn(
        _sum(total, gradient, dim),
        _map(out, lambda g, y, total: g - exp(y) * total, gradient, y, total),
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
    return _map(out, _pick, _table(x, dim, out.shape), View.of(index, out.shape, inner=()))


def _table(x: Tensor, dim: int, shape: Sequence[int]) -> View:
    """For each element of an index of that shape, the elements of `x` that it may name."""
    first = x.narrow(dim, 0, 1)[tuple(map(slice, shape))]
    return View.of(first, shape, inner=((x.shape[dim], x.stride(dim)),))


def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> Kernels:
    return _gather(out, x, dim, _along(index, dim, x))


def _along(numbers: Tensor, dim: int, x: Tensor) -> Tensor:
    return numbers.view(-1, *[1] * (x.ndim - 1)).movedim(0, dim)


def _scatter_add(out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Kernels:
    if not (x.ndim and x.is_floating_point() and index.shape == source.shape):
        return None
    length = x.shape[dim]
    if index.shape != x.narrow(dim, 0, 1).shape:
        scatter = Scatter(_table(out, dim, index.shape), View.of(index), View.of(source))
        return _in_turn(_copy(out, x), [scatter]) if dim % x.ndim else None

    # One value a row, as in the gradient of picking an action's, can join other kernels.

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
    "select_backward": lambda out, g, _, *at: _padded(out, out.select(*at), g),
    "slice_backward": lambda out, g, _, *at: _padded(out, torch.ops.aten.slice(out, *at), g),
    "sum": _sum,
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "amax": _amax,
    "argmax": lambda out, x, dim, _: _reduce(out, _argmax, x, dim),
    "max": _max,
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "gather": _gather,
    "index_select": _index_select,
    "scatter_add": _scatter_add,
    "baddbmm": _product,
    "bmm": lambda out, left, right: _product(out, None, left, right),
}
