"""A kernel: one loop over one seed's part of some tensors, with several steps in its body."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trunclab.jit.llvm import LANES, Code, Pointer, Value

Axes = tuple[tuple[int, int], ...]  # the size and stride of each
LONG = 32  # a reduction of at least so many neighbours keeps this many partial results


@dataclass(frozen=True)
class View:
    """Where a tensor lies. Its first axis is taken for the seeds; if it is not, only speed suffers.

    With `inner` axes, a step gets a `Cursor` for each element, and does its own reading.
    """

    address: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    inner: Axes | None = None
    along_rows: bool = False  # whether `inner` ends with the tensor's last axis
    storage: Any = field(default=None, compare=False)

    @classmethod
    def of(cls, tensor: Tensor, shape: Sequence[int] | None = None, **more: Any) -> View:
        wide = tensor.expand(tuple(tensor.shape if shape is None else shape) or (1,))
        strides = tuple(s * (n > 1) for n, s in zip(wide.shape, wide.stride(), strict=True))
        storage = tensor.untyped_storage()
        return cls(wide.data_ptr(), wide.dtype, tuple(wide.shape), strides, storage=storage, **more)

    @cached_property
    def pitch(self) -> int:
        """Bytes from one seed to the next."""
        return self.strides[0] * self.dtype.itemsize

    @cached_property
    def end(self) -> int:
        """Of the first seed's part."""
        axes = [*zip(self.shape[1:], self.strides[1:], strict=True), *(self.inner or ())]
        return self.address + self.dtype.itemsize * (1 + sum((n - 1) * s for n, s in axes))

    @cached_property
    def last_end(self) -> int:
        return self.end + self.pitch * (self.shape[0] - 1)

    def keeps_seeds_apart(self, other: View) -> bool:
        """Whether no seed's part of this meets another seed's part of `other`."""
        if self.address >= other.last_end or other.address >= self.last_end:
            return True
        span = max(self.end, other.end) - min(self.address, other.address)
        alike = (self.shape[0], self.pitch) == (other.shape[0], other.pitch)
        return alike and (self.shape[0] == 1 or span <= self.pitch)

    def meets(self, other: View) -> bool:
        in_a_seed = self.address < other.end and other.address < self.end
        return in_a_seed or not self.keeps_seeds_apart(other)

    def reshaped(self, shape: Sequence[int]) -> View:
        """As `Tensor.view`, within each seed. Raises ValueError if the strides do not allow it."""
        if (shape[0], math.prod(shape)) != (self.shape[0], math.prod(self.shape)):
            raise ValueError
        axes = [(n, s) for n, s in zip(self.shape[1:], self.strides[1:], strict=True) if n > 1]
        strides, size, stride = [], 1, 0
        for wanted in reversed(shape[1:]):
            while size % wanted:
                outer_size, outer_stride = axes.pop()
                if size == 1:
                    stride = outer_stride
                elif outer_stride != size * stride:
                    raise ValueError
                size *= outer_size
            strides.append(stride * (wanted > 1))
            size, stride = size // wanted, stride * wanted
        return replace(self, shape=tuple(shape), strides=(self.strides[0], *reversed(strides)))


class Cursor(NamedTuple):
    """`width` elements of a view, each the start of its inner axes."""

    pointer: Pointer
    width: int
    stride: int
    view: View

    def walk(self) -> Iterator[Value]:
        """The inner elements in order, as a loop."""
        axes = self.view.inner or ()
        for index in _nested(self.pointer.code, [size for size, _ in axes]):
            yield _at(self.pointer, index, [s for _, s in axes]).load(self.width, self.stride)

    def fold(self, first: float, combine: Callable[..., Value], each: Any = lambda x: x) -> Value:
        """Reduce the inner axes, in an order that depends on their sizes alone."""
        code, dtype, axes = self.pointer.code, self.view.dtype, self.view.inner or ()
        if not _is_long(self.view):
            precise = torch.float64 if self.view.along_rows else dtype
            total = code.variable(code.constant(first, precise, self.width))
            for x in self.walk():
                total.set(combine(total.get(), each(x).to(precise)))
            return total.get()
        length, stride = axes[-1]
        total = code.variable(code.constant(first, dtype, LONG))
        for index in _nested(code, [size for size, _ in axes[:-1]]):
            row = _at(self.pointer, index, [s for _, s in axes[:-1]])
            for start, width in code.tiles(length, LONG):
                x = each((row + start * stride).load(width, stride))
                if width < LONG:  # fill up with `first`, which changes no result
                    x = x.repeated(max(width, 2))
                    x = x.shuffled(
                        [n if n < width else x.width for n in range(LONG)], x.like(first)
                    )
                total.set(combine(total.get(), x))
        x = total.get()
        while half := x.width // 2:
            x = combine(x.shuffled(range(half)), x.shuffled(range(half, 2 * half)))
        return x


class Step(NamedTuple):
    """target = formula(*operands) for each element. Views and numbers come as values of `dtype`."""

    target: View
    formula: Callable[..., Value]
    operands: tuple[Any, ...]
    dtype: torch.dtype

    def reshaped(self, shape: Sequence[int]) -> Step:
        return self._with_views(lambda view: view.reshaped(shape))

    def in_memory_order(self) -> Step:
        """With its axes sorted as the target's are stored, as after a convolution they are not."""
        strides = self.target.strides
        axes = [axis for axis in range(1, len(strides)) if strides[axis]]
        moved = dict(zip(axes, sorted(axes, key=lambda axis: -strides[axis]), strict=True))

        def ordered(numbers: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(numbers[moved.get(axis, axis)] for axis in range(len(numbers)))

        return self._with_views(
            lambda view: replace(view, shape=ordered(view.shape), strides=ordered(view.strides))
        )

    def _with_views(self, change: Callable[[View], View]) -> Step:
        operands = tuple(change(x) if isinstance(x, View) else x for x in self.operands)
        return self._replace(target=change(self.target), operands=operands)


class Kernel:
    """Steps hand their results on in registers. Only `writes` reach memory."""

    workspace = 0  # bytes, known once its source is written

    def __init__(self, shape: tuple[int, ...], *steps: Step) -> None:
        self.shape = shape
        self.steps: list[Step] = []
        self.reads: list[View] = []
        self.writes: list[View] = []
        for step in steps:
            self._append(step)

    def depends_on(self, other: Kernel) -> bool:
        return next(self._meetings(other), None) is not None

    def absorb(self, later: Kernel) -> bool:
        """Take over its steps, if each element of theirs needs only the same element of ours."""
        try:
            steps = [step.reshaped(self.shape) for step in later.steps]
        except ValueError:
            return False
        if type(later) is not Kernel or any(map(_is_long, later.reads)):
            return False
        if any(ours != theirs for ours, theirs in self._meetings(Kernel(self.shape, *steps))):
            return False
        for step in steps:
            self._append(step)
        return True

    def pairs(self, other: Kernel) -> Iterator[tuple[View, View]]:
        """One view of each kernel, at least one of which is written."""
        yield from ((a, b) for a in self.writes for b in other.reads + other.writes)
        yield from ((a, b) for a in self.reads for b in other.writes)

    def source(self) -> str:
        """A function of a table, which has the address and pitch of each read and write."""
        self.code = code = Code()
        table, seed = Pointer(code, "%table", torch.int64), Value(code, "%seed", torch.int64, 1)
        self.starts = {}
        for n, view in enumerate(self.reads + self.writes):
            address = (table + 2 * n).load() + (table + (2 * n + 1)).load() * seed
            pointer = code.emit(f"inttoptr {address.typed} to ptr")
            self.starts[view] = Pointer(code, pointer, view.dtype)
        self.loop()
        return f"(ptr %table, i64 %seed, ptr %workspace) nounwind {{\n{code}\n}}"

    def loop(self) -> None:
        for axis in range(1, len(self.shape) + 1):  # join as many of the last axes as can be
            try:
                shape = (*self.shape[:axis], math.prod(self.shape[axis:]))
                flat = {view: view.reshaped(shape).strides[1:] for view in self.starts}
                break
            except ValueError:
                continue
        is_dense = all(strides[-1] <= 1 for strides in flat.values())
        # Sums side by side hide each other's latency.
        width = 64 if is_dense and any(view.inner for view in self.reads) else LANES
        width = 1 if any(map(_is_long, self.reads)) else width
        for outer in _nested(self.code, shape[1:-1]):
            for start, size in self.code.vectors(shape[-1], width):
                self.run_steps((*outer, start), size, flat.__getitem__, {})

    def run_steps(
        self, index: Sequence[Any], width: int, strides: Callable[[View], Sequence[int]],
        values: dict[View, Value],
    ) -> None:  # fmt: skip
        """For `width` elements along the last of `strides`."""

        def cursor(view: View) -> Cursor:
            pointer = _at(self.starts[view], index, strides(view))
            return Cursor(pointer, width, strides(view)[-1], view)

        def operand(x: Any, dtype: torch.dtype) -> Any:
            if not isinstance(x, View):
                return x if x is None else self.code.constant(x, dtype, width)
            if x.inner is not None:
                return cursor(x)
            if x not in values:
                (values[x],) = cursor(x).walk()
            return values[x].to(dtype)

        for target, formula, operands, dtype in self.steps:
            values[target] = formula(*(operand(x, dtype) for x in operands)).to(target.dtype)
        for view in self.writes:
            cursor(view).pointer.store(values[view], strides(view)[-1])

    def _append(self, step: Step) -> None:
        self.steps.append(step)
        for x in step.operands:
            if isinstance(x, View) and x not in self.reads and x not in self.writes:
                self.reads.append(x)
        if step.target not in self.writes:
            self.writes.append(step.target)

    def _meetings(self, other: Kernel) -> Iterator[tuple[View, View]]:
        return ((a, b) for a, b in self.pairs(other) if a.meets(b))


class Scatter(Kernel):
    """Adds each element of `source` to the inner element of `table` that `index` names, in turn."""

    def __init__(self, table: View, index: View, source: View) -> None:
        super().__init__(index.shape)
        self._views = table, replace(index, inner=()), replace(source, inner=())
        self.reads, self.writes = list(self._views), [table]

    def absorb(self, later: Kernel) -> bool:
        return False

    def loop(self) -> None:
        ((length, stride),) = self._views[0].inner or ()
        for at in _nested(self.code, self.shape[1:]):
            table, index, source = (_at(self.starts[x], at, x.strides[1:]) for x in self._views)
            self.code.check(place := index.load().to(torch.int64), length)
            table += place * stride
            table.store(table.load() + source.load())


def _is_long(view: View) -> bool:
    return view.along_rows and view.inner is not None and view.inner[-1][0] >= LONG


def _nested(code: Code, sizes: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    if not sizes:
        yield ()
        return
    for i in code.range(sizes[0]):
        for rest in _nested(code, sizes[1:]):
            yield i, *rest


def _at(pointer: Pointer, index: Sequence[Any], strides: Sequence[int]) -> Pointer:
    for i, stride in zip(index, strides, strict=True):
        pointer += i * stride if stride else 0
    return pointer
