"""The product of two matrices for each seed, with its sums held in vector registers.

BLAS is built for large matrices, and rounds by where they lie in memory. Here each result adds its
terms in an order that the shape decides, so it depends on neither the stack nor the processor.
Terms whose left factor is 0 may be skipped, even if the right one is not finite.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from trunclab.jit.kernel import Kernel, Step, View
from trunclab.jit.llvm import LANES, Pointer, Value

SUMS = 24 if LANES == 16 else 12  # registers
WIDE = 8 * LANES  # so many sums of one row keep the multipliers busy
CHUNK = 64  # terms to a mask
PANEL = 4096  # floats of the right factor that stay in the first cache


class _Matrix(NamedTuple):
    pointer: Pointer
    down: int
    across: int

    def at(self, row: Any, column: Any) -> _Matrix:
        return self._replace(pointer=self.pointer + row * self.down + column * self.across)

    def load(self, width: int) -> Value:
        return self.pointer.load(width, self.across)

    def flipped(self) -> _Matrix:
        return _Matrix(self.pointer, self.across, self.down)


class Product(Kernel):
    """out = left @ right + bias, followed by whatever steps it absorbs."""

    has_zeros = False  # whether `left` went through ReLU, forwards or backwards

    def __init__(self, out: View, left: View, right: View, bias: View | None) -> None:
        super().__init__(out.shape)
        _, self._rows, self._columns = out.shape
        self._out, self._inner = out, left.shape[2]
        # `inner` marks what is not read element by element.
        self._factors = [replace(each, inner=()) for each in (left, right)]
        self.reads += self._factors
        self.writes.append(out)
        self._first = bias if self._rows == 1 or self._columns % 16 == 0 else None
        if self._first:
            self.reads.append(self._first)
        elif bias:
            self._append(Step(out, lambda x, y: x + y, (out, bias), out.dtype))

    def loop(self) -> None:
        left, right = (self._matrix(view) for view in self._factors)
        wide = WIDE if self._columns % WIDE == 0 else min(WIDE, 64)
        if self._rows == 1 and self._first:
            tiles = self._one_row(left, right, self._matrix(self._first))
        elif self._columns < min(self._rows, 16):  # a head: its transpose has columns enough
            for j, i, x in self._tiles(right.flipped(), left.flipped(), self._columns, self._rows):
                self.run_steps((j, i), x.width, lambda view: view.strides[:0:-1], {self._out: x})
            return
        elif self.has_zeros and self._columns % wide == 0 and min(self._inner, self._rows) >= 32:
            tiles = self._without_zeros(left, right, wide)
        else:
            tiles = self._tiles(left, right, self._rows, self._columns)
        for i, j, x in tiles:
            self.run_steps((i, j), x.width, lambda view: view.strides[1:], {self._out: x})

    def _tiles(
        self, left: _Matrix, right: _Matrix, rows: int, columns: int
    ) -> Iterator[tuple[Any, Any, Value]]:
        """Pieces of the result's rows, each with its place."""
        code = self.code
        height = min(rows, 6)
        width = LANES * (4 if 4 * height <= SUMS else 2)
        for first, count in code.tiles(columns, max(PANEL // self._inner // width, 1) * width):
            panel = right.at(0, first)
            if panel.across > 1 or (panel.down > count and rows > height):
                panel = self._packed(panel, self._inner, count)
            for i, tall in code.tiles(rows, height):
                for j, wide in code.vectors(count, width):
                    places = [(i + n, first + j) for n in range(tall)]
                    sums = [code.variable(self._start(*place, wide)) for place in places]
                    a, b = left.at(i, 0), panel.at(0, j)
                    for k in range(self._inner) if self._inner < 5 else code.range(self._inner):
                        a_k, factors = a.at(0, k), b.at(k, 0).load(wide)
                        for n, total in enumerate(sums):
                            total.set(factors.fma(a_k.at(n, 0).load(1), total.get()))
                    for place, total in zip(places, sums, strict=True):
                        yield *place, total.get()

    def _without_zeros(
        self, left: _Matrix, right: _Matrix, wide: int
    ) -> Iterator[tuple[Any, Any, Value]]:
        """The sums of `_tiles` in the same order, a row at a time, but for the terms that are 0."""
        code, rows = self.code, self._rows
        so_far = _Matrix(self._reserve(rows * wide, torch.float32), wide, 1)
        masks = self._reserve(rows * (self._inner // CHUNK + 1), torch.int64)
        for k, size in code.tiles(self._inner, CHUNK):
            _note_nonzeros(left.at(0, k), rows, size, masks + k // CHUNK * rows)

        def added(j: Any, k: Any, size: int, first: bool) -> Iterator[tuple[Any, Value]]:
            panel = right.at(k, j)
            if panel.across > 1 or panel.down > wide:
                panel = self._packed(panel, size, wide)
            for i in code.range(rows):
                start = self._start(i, j, wide) if first else so_far.at(i, 0).load(wide)
                total, row = code.variable(start), left.at(i, k)
                for (n,) in code.ones(code.variable((masks + k // CHUNK * rows + i).load())):
                    total.set(panel.at(n, 0).load(wide).fma(row.at(0, n).load(1), total.get()))
                yield i, total.get()

        last = (self._inner - 1) // CHUNK * CHUNK
        for j in code.range(self._columns, wide):
            for i in code.range(rows if last else 0):
                so_far.at(i, 0).pointer.store(self._start(i, j, wide))
            for k in code.range(last, CHUNK):
                for i, total in added(j, k, CHUNK, False):
                    so_far.at(i, 0).pointer.store(total)
            for i, total in added(j, last, self._inner - last, not last):
                yield i, j, total

    def _start(self, row: Any, column: Any, width: int) -> Value:
        if self._first:
            return self._matrix(self._first).at(row, column).load(width)
        return self.code.constant(0, torch.float32, width)

    def _packed(self, right: _Matrix, rows: int, columns: int) -> _Matrix:
        """A dense copy. In the backward pass the factor is a transpose, with dense columns."""
        panel = _Matrix(self._reserve(rows * columns, torch.float32), columns, 1)
        for k, height in self.code.tiles(rows, 4):
            for j, width in self.code.tiles(columns, LANES):
                block, into = right.at(k, j), panel.at(k, j)
                if right.down == 1 and (height, width) == (4, LANES):
                    lines = _transposed([block.at(0, n).pointer.load(4) for n in range(width)])
                else:
                    lines = [block.at(n, 0).load(width) for n in range(height)]
                for n, line in enumerate(lines):
                    into.at(n, 0).pointer.store(line)
        return panel

    def _one_row(
        self, x: _Matrix, weight: _Matrix, bias: _Matrix
    ) -> Iterator[tuple[Any, Any, Value]]:
        """As in acting, where reading the weights is the cost. ReLU leaves half of them to skip."""
        code = self.code
        for j, width in code.vectors(self._columns, WIDE):
            total = code.variable(bias.at(0, j).load(width))
            for k, size in code.tiles(self._inner, CHUNK):
                left, right = x.at(0, k), weight.at(k, j)
                mask = code.variable(left.load(size).ne(0).as_bits())
                for first, *others in code.ones(mask, 4):
                    four = right.at(first, 0).load(width) * left.at(0, first).load(1)
                    for n in others:
                        four = right.at(n, 0).load(width).fma(left.at(0, n).load(1), four)
                    total.set(total.get() + four)
                for (n,) in code.ones(mask):
                    total.set(right.at(n, 0).load(width).fma(left.at(0, n).load(1), total.get()))
            yield 0, j, total.get()

    def _reserve(self, count: int, dtype: torch.dtype) -> Pointer:
        start = self.workspace
        self.workspace += -(-count * dtype.itemsize // 64) * 64  # in whole cache lines
        return Pointer(self.code, "%workspace", dtype) + start // dtype.itemsize

    def _matrix(self, view: View) -> _Matrix:
        return _Matrix(self.starts[view], *view.strides[1:])


def _note_nonzeros(matrix: _Matrix, rows: int, columns: int, masks: Pointer) -> None:
    """For each row, a number with a bit for each column."""
    code = masks.code
    if matrix.across == 1:
        for i in code.range(rows):
            (masks + i).store(matrix.at(i, 0).load(columns).ne(0).as_bits())
        return
    for i, height in code.tiles(rows, 2 * LANES):
        whole = code.constant(0, torch.int64, height)
        for first in range(0, columns, 32):  # in halves, of which twice as many fit a register
            half = code.variable(code.constant(0, torch.int32, height))
            size = min(32, columns - first)
            for back in code.range(size):
                x = matrix.at(i, back * -1 + (first + size - 1)).flipped().load(height)
                half.set(half.get() * 2 + x.ne(0).to(torch.int32))
            whole |= half.get().to(torch.int64, "zext") << first
        (masks + i).store(whole)


def _transposed(columns: list[Value]) -> list[Value]:
    """The four rows of columns of four. Shuffles are cheap only within each four of a register."""
    groups, width = [columns[n::4] for n in range(4)], len(columns)
    while len(groups[0]) > 1:
        groups = [
            [a.shuffled(range(2 * a.width), b) for a, b in zip(each[::2], each[1::2], strict=True)]
            for each in groups
        ]
    lines = [each[0] for each in groups]
    # Interleaving the first two lines with the last two, twice, transposes each square.
    orders = [[n // 4 * 4 + at + n % 4 // 2 + n % 2 * width for n in range(width)] for at in (0, 2)]
    for _ in range(2):
        lines = [lines[n].shuffled(order, lines[n + 2]) for n in (0, 1) for order in orders]
    return lines
