"""Run one seed's Python on placeholders, and note the torch calls that it makes.

The Python runs at every call, so its counters, schedules and branches do what they say. The calls
lead down a tree, and each sequence that was met before ends at a node with a compiled program.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from trunclab.jit.placeholders import METADATA, GraphBreak, Placeholder, Value, name_of
from trunclab.jit.sampling import SAMPLERS, draw


def give(*results: Any) -> Any:
    """The last call of every trace."""
    return results


_NUMBERS, _SEQUENCES = (int, float), (tuple, list)
_SPECIAL = {*METADATA, *SAMPLERS}
_OPERATORS = ("add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "ne", "clamp", "lerp")
_METHODS = ("rsub", "rdiv", "truediv", "rtruediv", "iadd", "isub", "imul", "itruediv", "eq", "ne")
# A Python number that one of these is given is an input, so a schedule needs no new program.
TAKE_NUMBERS = {
    *(getattr(home, name) for name in _OPERATORS for home in (torch, Tensor)),
    *(getattr(Tensor, f"{name}_") for name in _OPERATORS),
    *(getattr(Tensor, f"__{name}__") for name in _METHODS),
    *(torch.clip, Tensor.clip, torch.where, Tensor.where, Tensor.masked_fill, give),
}
# They take no tensor, but what they make may be filled with a seed's data.
_FACTORIES = {torch.zeros, torch.ones, torch.empty, torch.full, draw}
_AUTOGRAD = {torch.autograd.grad, Tensor.requires_grad_}
# Their schema does not say that they change their running statistics.
_NORMS = {functional.batch_norm, functional.instance_norm, torch.batch_norm}


class Number(NamedTuple):
    """The place of an argument among a run's numbers."""

    position: int
    dtype: torch.dtype


class Call:
    """A node of the tree. Its arguments hold a `Value` or `Number` for each tensor or number."""

    def __init__(self, parent: Call | None, function: Any, args: Any, kwargs: Any) -> None:
        self.parent, self.function, self.args, self.kwargs = parent, function, args, kwargs
        self.has_grad = torch.is_grad_enabled()
        self.constants: list[Value] = []  # its real tensors, which are the same for all seeds
        self.written: list[Value] = []
        self.result: Any = None
        self.returns_first = False  # as a call in place does
        self.following: dict[Any, Call] = {}
        self.program: Any = None

    def path(self) -> list[Call]:
        calls, call = [], self
        while call.parent:
            calls.append(call)
            call = call.parent
        return calls[::-1]


class Trace(TorchFunctionMode):
    """One run of the Python."""

    def __init__(self, root: Call) -> None:
        self.at = root
        self.numbers: list[float] = []
        self.constants: list[Tensor] = []

    def __enter__(self) -> Trace:
        torch._C._push_on_torch_function_stack(self)
        return self

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_function_stack()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _SPECIAL:
            return self._special(function, args, kwargs or {})
        if Placeholder not in types and function not in _FACTORIES and not _nests_one(args, kwargs):
            return function(*args, **kwargs or {})  # nothing in it is a seed's own
        call = self.note(function, args, kwargs)
        return args[0] if call.returns_first else self._handed_out(call.result)

    def note(self, function: Any, args: Any, kwargs: Any) -> Call:
        first_number, takes_numbers = len(self.numbers), function in TAKE_NUMBERS
        key = [function, is_grad_enabled()]
        self._describe(args, takes_numbers, key)
        if kwargs:
            key += kwargs
            self._describe(kwargs.values(), takes_numbers and "alpha" not in kwargs, key)
        try:
            call = self.at.following.get(whole := tuple(key))
        except TypeError:
            raise GraphBreak(f"it gives {name_of(function)} an array that is no tensor") from None
        if call is None:
            call = self._new_call(function, args, kwargs or {}, first_number)
            self.at.following[whole] = call
        self.at = call
        return call

    def _special(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in METADATA:
            with torch._C.DisableTorchFunction():
                return function(*args, **kwargs)
        with self:
            return SAMPLERS[function](*args, **kwargs)

    def _describe(self, arguments: Any, takes_numbers: bool, key: list[Any]) -> None:
        for x in arguments:
            kind = type(x)
            if kind is Placeholder:
                value = x.value
                if value is None or (value.run is not self and value.run is not None):
                    raise GraphBreak("it keeps a tensor from one call for a later one")
                key.append(value)
            elif isinstance(x, _NUMBERS):
                if takes_numbers:
                    self.numbers.append(x)
                key.append((kind, None if takes_numbers else x))
            elif isinstance(x, _SEQUENCES):
                key.append((kind, len(x)))
                self._describe(x, False, key)
            elif kind is slice:
                key.append(kind)
                self._describe((x.start, x.stop, x.step), False, key)
            elif x is None or not isinstance(x, Tensor):
                key.append((kind, x))
            elif x.requires_grad:
                raise GraphBreak("it uses a parameter that its constructor did not make")
            else:
                self.constants.append(x.clone())
                key.append((x.shape, x.dtype, x.device))

    def _new_call(self, function: Any, args: Any, kwargs: Any, first_number: int) -> Call:
        if function in _AUTOGRAD or not torch._C._is_fwd_grad_enabled():
            raise GraphBreak("it takes or defines a gradient of its own")
        call = Call(self.at, function, None, None)
        examples: dict[Value, Tensor] = {}

        def value_of(x: Tensor) -> Value:
            if type(x) is Placeholder and x.value:
                examples.setdefault(x.value, x.value.example())
                return x.value
            call.constants.append(value := Value(x))
            examples[value] = x.clone()
            return value

        call.args, call.kwargs = tree_map_only(Tensor, value_of, (tuple(args), dict(kwargs)))
        given = tree_map_only(Value, examples.__getitem__, (call.args, call.kwargs))
        if function is not give:
            _learn_results(call, lambda: function(*given[0], **given[1]), examples)
        if len(self.numbers) > first_number:
            _mark_numbers(call, first_number, [*examples.values()])
        return call

    def _handed_out(self, result: Any) -> Any:
        if type(result) is not Value:
            return result and type(result)([*map(self._handed_out, result)])
        result.run = self
        return result.placeholder()


def _nests_one(args: Any, kwargs: Any) -> bool:
    """Torch does not list the types of tensors inside an index, or inside `torch.tensor`'s data."""
    for x in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(x, _SEQUENCES) and Placeholder in map(type, x):
            return True
    return False


def _learn_results(call: Call, compute: Callable[[], Any], examples: dict[Value, Tensor]) -> None:
    name = name_of(call.function)
    versions = {value: example._version for value, example in examples.items()}
    with torch.random.fork_rng([]):
        before, result = torch.get_rng_state(), compute()
        if not torch.equal(before, torch.get_rng_state()):
            raise GraphBreak(f"it draws random numbers with {name}")
    is_assignment = call.function is Tensor.__setitem__
    if not is_assignment and not all(isinstance(x, Tensor) for x in tree_leaves([result])):
        raise GraphBreak(f"it reads or sets a tensor with {name}")
    for value, example in examples.items():
        is_statistic = call.function in _NORMS and value.shape[1:] == () and not value.requires_grad
        if example._version != versions[value] or is_statistic:
            if value in call.constants or example.shape != value.shape:
                raise GraphBreak(
                    f"it changes a tensor that all seeds share, or its shape, in {name}"
                )
            call.written.append(value.base)
    bases = {
        example.untyped_storage().data_ptr(): value.base for value, example in examples.items()
    }
    first = call.args[0] if call.args else None
    call.returns_first = type(first) is Value and result is examples[first]
    call.result = tree_map_only(
        Tensor, lambda x: Value(x, bases.get(x.untyped_storage().data_ptr())), result
    )


def _mark_numbers(call: Call, position: int, tensors: list[Tensor]) -> None:
    """Each gets the type in which torch would compute with it."""
    operands = [x for x in tensors if x.dtype != torch.bool] or tensors
    positions = iter(range(position, position + len(call.args) + len(call.kwargs)))

    def marked(x: Any) -> Any:
        if not isinstance(x, int | float):
            return x
        dtype = torch.float32 if call.function is give else torch.result_type(operands[0], x)
        return Number(next(positions), dtype)

    call.args = tuple(map(marked, call.args))
    if "alpha" not in call.kwargs:
        call.kwargs = {name: marked(x) for name, x in call.kwargs.items()}
