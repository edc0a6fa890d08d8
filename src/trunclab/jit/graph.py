"""Capture the operations of a function of stacked tensors, and run them without its Python.

With small networks most time goes to Python, autograd's bookkeeping and allocation. A graph holds
each operation that the function launched, those of the backward pass included. On a CPU it compiles
those that operations.py knows. Torch runs the others, into the same memory. So the function must
read its inputs from tensors that are changed in place.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from trunclab.jit.kernel import Kernel
from trunclab.jit.operations import can_hold, kernels_for
from trunclab.jit.placeholders import GraphBreak
from trunclab.jit.plan import Call, Stage, plan
from trunclab.jit.product import Product

aten = torch.ops.aten
_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_RECTIFIERS = aten.relu, aten.relu_, aten.threshold_backward
_KEEP_ZEROS = aten.mul, aten.clone  # as dropout does
_READS_ONLY_A_SHAPE = {
    aten.zeros_like, aten.ones_like, aten.full_like, aten.empty_like, aten.new_zeros, aten.new_ones,
    aten.new_full, aten.new_empty, aten.new_empty_strided,
}  # fmt: skip


class Graph[Result]:
    """Capturing changes nothing. A run refills `result`, and any tensor that outlives the call."""

    def __init__(self, function: Callable[[], Result]) -> None:
        with _Recorder() as recorder:
            self.result = function()
        for tensor, before in reversed(recorder.overwritten.values()):
            tensor.copy_(before)
        self._calls = recorder.calls(self.result)
        # An earlier stage's first axis may be something else, which all seeds need.
        last = self._calls[-1] if self._calls else None
        self._wanted = last.wanted if isinstance(last, Stage) else np.empty(0, bool)

    def run(self, seeds: NDArray[np.bool_] | None = None) -> None:
        """With `seeds`, which every output must have as its first axis, others may be skipped."""
        self._wanted[:] = seeds if seeds is not None and len(seeds) == len(self._wanted) else True
        for call in self._calls:
            call()


class _Operation(NamedTuple):
    op: Any
    arguments: dict[str, Any]
    results: list[Tensor]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.overwritten: dict[Any, tuple[Tensor, Tensor]] = {}
        self._operations: list[_Operation] = []
        self._made: dict[int, Tensor] = {}  # holding them keeps their addresses apart
        self._constants: set[int] = set()
        self._changed: set[int] = set()
        self._handed_out: list[weakref.ref[Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes a second

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        arguments = _bound(op, args, kwargs or {})
        for tensor in _tensors([arguments[name] for name in _written(op)]):
            self._changed.add(_memory(tensor))
            place = tensor.data_ptr(), tensor.shape, tensor.stride()
            if _memory(tensor) not in self._made and place not in self.overwritten:
                self.overwritten[place] = tensor.data, tensor.data.clone()
        result = op(*args, **(kwargs or {}))
        inputs, results = _tensors(arguments), _tensors(result)
        if _DEPENDS_ON_VALUES.intersection(op.tags) and not _has_fixed_shape(op, arguments):
            raise GraphBreak(f"what it does depends on a tensor's values, through {op}")
        if any(each._is_zerotensor() or each.layout != torch.strided for each in inputs + results):
            raise GraphBreak("it uses a tensor without plain memory")
        self._handed_out += map(weakref.ref, results)
        # Detached aliases keep autograd out of later runs.
        self._note(op, _detached(arguments), _detached(results))
        return result

    def _note(self, op: Any, arguments: dict[str, Any], results: list[Tensor]) -> None:
        inputs = set(map(_memory, _tensors(arguments)))
        # `torch.tensor(0.0)` comes this way. So does `from_numpy`, which only borrows memory.
        if op is aten.lift_fresh.default and results[0].untyped_storage().resizable():
            inputs = set()
        new = {_memory(each): each for each in results if _memory(each) not in inputs}
        self._made |= new
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if new and not is_random and (not inputs or op.overloadpacket in _READS_ONLY_A_SHAPE):
            self._constants.update(new)
            for each in results:
                refill = _bound(aten.copy_.default, (each, each.clone()), {})
                self._operations.append(_Operation(aten.copy_.default, refill, [each]))
        elif new or _written(op):  # a view follows its base by itself
            self._operations.append(_Operation(op, arguments, results))

    def calls(self, result: Any) -> list[Call]:
        alive = _tensors([result, [each() for each in self._handed_out]])
        kept = set(map(_memory, alive))
        unchanged = self._constants - self._changed - kept
        work: list[Kernel | Call] = []
        rectified: set[int] = set()
        for op, arguments, results in self._operations:
            memories = set(map(_memory, _tensors([arguments, results])))
            if not results or _memory(results[0]) not in unchanged:
                kernels = _kernels(op, arguments, results)
                kept |= memories - self._made.keys() if kernels else memories
                work += kernels or [_by_torch(op, arguments, results)]
                keeps_zeros = op.overloadpacket in _KEEP_ZEROS and memories & rectified
                if op.overloadpacket in _RECTIFIERS or keeps_zeros:
                    rectified.add(_memory(results[0]))
                if isinstance(product := work[-1], Product):
                    product.has_zeros = product.reads[0].storage.data_ptr() in rectified
        return plan(work, kept)


def _has_fixed_shape(op: Any, arguments: dict[str, Any]) -> bool:
    """Indexing has, unless by a mask."""
    indices = _tensors(arguments.get("indices"))
    return op is aten.index.Tensor and all(
        x.dtype not in (torch.bool, torch.uint8) for x in indices
    )


def _kernels(op: Any, arguments: dict[str, Any], results: list[Tensor]) -> list[Kernel] | None:
    if not results or not all(map(can_hold, _tensors([arguments, results]))):
        return None
    if op.namespace != "aten" or _written(op) not in ([], ["self"]):
        return None
    kernels = kernels_for(op.overloadpacket.__name__.removesuffix("_"), arguments, results)
    pairs = (pair for kernel in kernels or () for pair in kernel.pairs(kernel))
    return None if any(a != b and a.meets(b) for a, b in pairs) else kernels


def _by_torch(op: Any, arguments: dict[str, Any], results: list[Tensor]) -> Call:
    """A call that computes `op` again into `results`."""
    # A loss that reduces to one number first resizes its `out=` to hold them all.
    has_usable_out = not _written(op) and all(each.ndim for each in results)
    for name in op.overloadpacket.overloads() if has_usable_out else ():
        variant = getattr(op.overloadpacket, name)
        outs = _written(variant)
        if _inputs(variant) == _inputs(op) and len(outs) == len(results):
            arguments = arguments | dict(zip(outs, results, strict=True))
            if torch.Tag.pointwise in op.tags and results[0].is_cpu:
                return _row_by_row(variant, arguments, results[0])
            return partial(variant, **arguments)

    def refill() -> None:
        for into, new in zip(results, _tensors(op(**arguments)), strict=True):
            into.copy_(new)  # which does nothing after an operation in place

    return refill


def _row_by_row(op: Any, arguments: dict[str, Any], out: Tensor) -> Call:
    """Torch rounds the last elements of a tensor otherwise, so each seed gets a call of its own."""

    def row(x: Any, index: int) -> Any:
        return x.expand(out.shape)[index] if isinstance(x, Tensor) and x.ndim else x

    rows = [{name: row(x, index) for name, x in arguments.items()} for index in range(len(out))]
    return lambda: [op(**each) for each in rows]


def _parameters(op: Any) -> Any:
    return op._schema.arguments


def _bound(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the order of the operation's signature."""
    defaults = {each.name: each.default_value for each in _parameters(op)}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _written(op: Any) -> list[str]:
    if torch.Tag.inplace_view in op.tags:
        return []
    return [each.name for each in _parameters(op) if each.alias_info and each.alias_info.is_write]


def _inputs(op: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in _parameters(op) if not each.is_out]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(tree: Any) -> list[Tensor]:
    if isinstance(tree, dict | list | tuple):
        branches = tree.values() if isinstance(tree, dict) else tree
        return [tensor for branch in branches for tensor in _tensors(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def _detached(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _detached(each) for name, each in tree.items()}
    if isinstance(tree, list | tuple):
        return list(map(_detached, tree))
    return tree.data if isinstance(tree, Tensor) else tree
