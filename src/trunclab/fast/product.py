"""The product of small matrices, one pair for each seed, with its sums held in vector registers.

BLAS is built for large matrices, and torch's leaves AVX-512 unused on AMD processors. Here each
result adds its terms in order, so its rounding depends on neither the stack nor the vectors' width.

Numba has no vectors, so they are defined first. They share this file because Numba's cache
notices changes only in the file of the function that it compiled.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

Array = NDArray[np.float32]
COLUMNS = 16  # the result's columns must be a multiple of this
# The most columns of which four rows fit in the registers, and the longest side that beats BLAS.
WIDEST, LONGEST = (64, 2048) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (16, 256)
BLOCK = 8  # the side of the squares in which a matrix is transposed


class _Vector(types.Type):
    """Some floats, which LLVM maps onto whatever registers the processor has."""

    def __init__(self, width: int) -> None:
        super().__init__(f"Vector({width})")
        self.width = width


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


# Each of these is given the types of a call, and returns its signature and how to emit its code.
_instruction: Any = intrinsic(prefer_literal=True)


@_instruction
def _load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """The `width` floats that lie in memory from `array[index]` on. `width` is a constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[:2], width.literal_value)
        return builder.load(pointer, align=4)

    return _Vector(width.literal_value)(array, _index(array), width), emit


@_instruction
def _store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args[:2], vector.width), align=4)

    return types.void(array, _index(array), vector), emit


@_instruction
def _multiply_add(_: Any, number: Any, vector: Any, total: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(args[1], args[0], ir.IntType(32)(0))
        repeated = _shuffle(builder, first, first, [0] * vector.width)
        term = builder.fmul(repeated, args[1], flags=["contract"])
        return builder.fadd(term, args[2], flags=["contract"])

    return vector(types.float32, vector, total), emit


@_instruction
def _transpose_block(_: Any, source: Any, corner: Any, into: Any, into_corner: Any) -> Any:
    """Copy a square from a matrix with dense columns into one with dense rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        half = BLOCK // 2
        columns = (
            _pointer(context, builder, source, args[:2], BLOCK, (0, n)) for n in range(BLOCK)
        )
        lines = [builder.load(column, align=4) for column in columns]
        # Interleaving the first half of the lines with the second, log2(BLOCK) times, transposes.
        orders = [[at + n // 2 + n % 2 * BLOCK for n in range(BLOCK)] for at in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [_shuffle(builder, *pair, order) for pair in pairs for order in orders]
        for n, line in enumerate(lines):
            builder.store(line, _pointer(context, builder, into, args[2:], BLOCK, (n, 0)), align=4)

    return types.void(source, _index(source), into, _index(into)), emit


def _index(array: Any) -> Any:
    return types.UniTuple(types.intp, array.ndim)


def _pointer(context: Any, builder: Any, kind: Any, at: Any, width: int, shift: Any = None) -> Any:
    """To the vector at `array[index + shift]`, where `at` is the array and the index. Unchecked."""
    array, index = at
    places = zip(cgutils.unpack_tuple(builder, index), shift or [0] * kind.ndim, strict=True)
    shifted = [builder.add(place, place.type(by)) for place, by in places]
    fields = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, fields, shifted)
    return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), width).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


def _product_in_panels_of(width: int) -> Callable[..., None]:
    @njit
    def copy_panel(right: Array, first: int, panel: Array) -> None:
        """Columns of `right` from `first` on. Its transpose is dense in the backward pass."""
        if right.strides[1] == right.itemsize:
            for k in range(len(panel)):
                _store(panel, (k, 0), _load(right, (k, first), width))
        elif right.strides[0] == right.itemsize and len(panel) % BLOCK == 0:
            for j in range(0, width, BLOCK):
                for k in range(0, len(panel), BLOCK):
                    _transpose_block(right, (k, first + j), panel, (k, j))
        else:
            for k in range(len(panel)):
                for j in range(width):
                    panel[k, j] = right[k, first + j]

    @njit
    def multiply(left: Array, right: Array, bias: Array, out: Array) -> None:
        seeds, rows, columns = out.shape
        inner = left.shape[2]
        memory = np.empty(inner * width + 16, np.float32)
        to_cache_line = (64 - np.intp(memory.ctypes.data) % 64) // 4
        panel = memory[to_cache_line:][: inner * width].reshape(inner, width)
        for seed in range(seeds):
            for j in range(0, columns, width):
                copy_panel(right[seed], j, panel)
                for i0 in range(0, rows, 4):  # past the end, the last row is computed again
                    i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
                    a, b = _load(bias, (seed, i0, j), width), _load(bias, (seed, i1, j), width)
                    c, d = _load(bias, (seed, i2, j), width), _load(bias, (seed, i3, j), width)
                    for k in range(inner):
                        factors = _load(panel, (k, 0), width)
                        a = _multiply_add(left[seed, i0, k], factors, a)
                        b = _multiply_add(left[seed, i1, k], factors, b)
                        c = _multiply_add(left[seed, i2, k], factors, c)
                        d = _multiply_add(left[seed, i3, k], factors, d)
                    _store(out, (seed, i0, j), a)
                    _store(out, (seed, i1, j), b)
                    _store(out, (seed, i2, j), c)
                    _store(out, (seed, i3, j), d)

    return multiply


_narrow_product, _wide_product = _product_in_panels_of(COLUMNS), _product_in_panels_of(WIDEST)


@njit(types.void(*[types.float32[:, :, :]] * 4), cache=True)  # one build for every memory layout
def product(left: Array, right: Array, bias: Array, out: Array) -> None:
    """out = bias + left @ right. `bias` has the shape of `out`, and the rows of both are dense."""
    if out.shape[2] % WIDEST:
        _narrow_product(left, right, bias, out)
    else:
        _wide_product(left, right, bias, out)
