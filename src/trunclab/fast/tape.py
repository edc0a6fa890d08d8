"""Run a torch function once, and from then on replay only its kernels.

With small networks most time goes to Python, autograd's bookkeeping and allocation. A tape notes
each kernel that the function launched, those of the backward pass included, and calls them again
on the same memory. This is what CUDA graphs do, on any device and with no compiler.

So a taped function must read its inputs from tensors that are changed in place, and its Python
code (a `print`, a counter) runs only once. If it reads a tensor's value into Python, as `.item()`,
`.numpy()` or `if x > 0` do, it cannot be replayed and is simply called each time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trunclab.fast.shortcuts import Call, shortcut

Result = TypeVar("Result")
_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_READS_WITHOUT_A_KERNEL = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__)


class Tape(Generic[Result]):
    """`result` is always the same tensors; each `replay()` refills them."""

    def __init__(self, function: Callable[[], Result]) -> None:
        with _Recorder() as recorder, _ReadWatcher(recorder):
            self.result = function()
        self.obstacle = None if recorder.replayable else "it reads a tensor's values into Python"
        self._calls = recorder.calls if recorder.replayable else [_refill(self.result, function)]

    def replay(self, seeds: Any = None) -> None:
        for call in self._calls:
            call()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.replayable = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes a second

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        # A second derivative may use zeros that have no memory.
        has_no_memory = any(each._is_zerotensor() for each in _tensors((args, result)))
        if _DEPENDS_ON_VALUES.intersection(op.tags) or has_no_memory:
            self.replayable = False
        if self.replayable:  # detached aliases keep autograd out of the replay
            self.calls += _replay(op, _detached(args), _detached(kwargs or {}), _detached(result))
        return result


class _ReadWatcher(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _READS_WITHOUT_A_KERNEL:
            self._recorder.replayable = False
        return function(*args, **(kwargs or {}))


def _replay(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[Call]:
    """Calls that compute `op` again into `result`."""
    # `torch.tensor(0.0)` may be added to later. `from_numpy` only borrows memory, and follows it.
    if op is torch.ops.aten.lift_fresh.default and result.untyped_storage().resizable():
        return [partial(result.copy_, result.clone())]
    inputs = {tensor.untyped_storage().data_ptr() for tensor in _tensors((args, kwargs))}
    is_alias = all(tensor.untyped_storage().data_ptr() in inputs for tensor in _tensors(result))
    if torch.Tag.inplace_view in op.tags or (is_alias and not op._schema.is_mutable):
        return []  # a view follows its base by itself
    if calls := shortcut(op, args, kwargs, result):
        return calls
    if is_alias:
        return [partial(op._op, *args, **kwargs)]
    # A loss that reduces to one number first resizes its `out=` to hold them all.
    has_usable_out = not op._schema.is_mutable and all(each.ndim for each in _tensors(result))
    for name in op.overloadpacket.overloads() if has_usable_out else ():
        variant = getattr(op.overloadpacket, name)
        outs = [argument.name for argument in variant._schema.arguments if argument.is_out]
        if _inputs(variant) == _inputs(op) and len(outs) == len(_tensors(result)):
            return [partial(variant._op, *args, **kwargs, **dict(zip(outs, _tensors(result))))]  # noqa: B905
    return [_refill(result, partial(op._op, *args, **kwargs))]


def _refill(result: Any, compute: Callable[[], Any]) -> Call:
    old = [tensor.detach() for tensor in _tensors(result)]

    def call() -> None:
        for into, new in zip(old, _tensors(compute()), strict=True):
            into.copy_(new.detach())

    return call


def _inputs(op: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in op._schema.arguments if not each.is_out]


def _tensors(tree: Any) -> list[Tensor]:
    leaves = [tree] if isinstance(tree, Tensor) else tree_leaves(tree)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _detached(tree: Any) -> Any:
    return torch.utils._pytree.tree_map_only(Tensor, lambda tensor: tensor.data, tree)
