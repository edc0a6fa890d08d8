"""A function of one seed's tensors, run for all the seeds of a stack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from trunclab.errors import TrunclabError, explain, where
from trunclab.jit import sealed
from trunclab.jit.batching import batched
from trunclab.jit.graph import Graph
from trunclab.jit.placeholders import GraphBreak, Value
from trunclab.jit.sampling import OwnStream, draw
from trunclab.jit.stack import Stack
from trunclab.jit.tracing import Call, Number, Trace, give

MOST_PROGRAMS = 32  # of one function; past it, compiling would cost more than it saves
Results = dict[str, Tensor]


class Inputs:
    """A tuple of tensors [seeds, ...], which `read` computes from arrays that change in place."""

    def __init__(self, stack: Stack, read: Callable[[], Any]) -> None:
        self._stack, self._read = stack, read
        self._values: Any = None
        self._placeholders: Any = None
        self._epoch = -1
        self._graph: Graph[Any] | None = None

    def get(self) -> Any:
        """As one seed's code is given them. Only released code never keeps them for later."""
        stack = self._stack
        if stack.is_eager and not stack.compiles:
            return _each(self._read(), lambda x: x[0])
        if stack.is_eager:  # only the user's part needs plain torch
            self._graph = self._graph or Graph(lambda: _each(self._read(), lambda x: x[0].detach()))
            self._graph.run()
            return _each(self._graph.result, Tensor.clone)
        if self._values is None:
            self._values = _each(self._read(), lambda x: Value(x[0]))
            for value in _values(self._values):
                stack.sources[value] = self.stacked
        if self._epoch != stack.epoch or not stack.is_sealed:
            self._placeholders, self._epoch = None, stack.epoch
            self._placeholders = _each(self._values, Value.placeholder)
        return self._placeholders

    def stacked(self) -> dict[Value, Tensor]:
        tensors = (x for x in tree_leaves(self._read()) if isinstance(x, Tensor))
        return dict(zip(_values(self._values), tensors, strict=True))


class Traced:
    """`function` gives tensors by name. `finish` gets them stacked, and is compiled with it.

    A call gives a `view` of what `finish` gives, whose memory the next call reuses. If it
    `may_skip` and runs only released code, the function runs again only after other code has, or
    once a value that it watches has changed.
    """

    def __init__(
        self, stack: Stack, function: Callable[..., dict[str, Any]],
        finish: Callable[[Results], Any], view: Callable[[Any], Any], may_skip: bool,
        has_grad: bool = True,
    ) -> None:  # fmt: skip
        self._stack, self._function, self._finish, self._view = stack, function, finish, view
        self._may_skip, self._has_grad = may_skip and not stack.is_exposed, has_grad
        self._root, self._programs = Call(None, None, (), {}), 0
        self._is_released: bool | None = None if self._may_skip else False  # None: not yet observed
        self._last: Any = None  # argument, epoch, what was watched, and program

    def __call__(self, argument: Any = None) -> Any:
        stack, last = self._stack, self._last
        if last and last[0] is argument and last[1] == stack.epoch:
            for read, value in last[2]:
                if read() != value:
                    break
            else:
                return last[3].run()
        had_grad = torch.is_grad_enabled()
        torch._C._set_grad_enabled(self._has_grad and had_grad)
        try:
            if not stack.is_eager:
                return self._program(argument).run()
            with OwnStream(stack.rng):
                results = self._function(argument)
            stacked = {k: torch.as_tensor(x, device=stack.device)[None] for k, x in results.items()}
            return self._view(self._finish(stacked))
        finally:
            torch._C._set_grad_enabled(had_grad)

    def _program(self, argument: Any) -> Program:
        stack, programs = self._stack, self._programs
        watched: list[Any] = []
        stack.watched = watched
        try:
            if self._is_released is None and programs:
                program, self._is_released = sealed.observed(lambda: self._traced(argument))
            else:
                program = self._traced(argument)
        except TrunclabError, MemoryError, TimeoutError:
            raise
        except Exception as error:  # if the code is at fault, it will fail on real tensors too
            raise GraphBreak(f"tracing it gave {explain(error)}{where(error)}") from error
        finally:
            stack.watched = None
        if self._programs > programs and self._may_skip:
            self._is_released = None  # other calls may have come from other code
        stack.epoch += not self._is_released
        self._last = self._is_released and (argument, stack.epoch, watched, program)
        return program

    def _traced(self, argument: Any) -> Program:
        with Trace(self._root) as trace:
            results = self._function(argument)
        end = trace.note(give, (*results, *results.values()), None)
        is_new = end.program is None
        if is_new:
            self._programs += 1
            if self._programs > MOST_PROGRAMS:
                raise GraphBreak(f"it made more than {MOST_PROGRAMS} different sequences of calls")
            end.program = Program(self._stack, end.path())
        end.program.load(trace.numbers, trace.constants)
        if is_new:
            end.program.compile(self._finish, self._view)
        return end.program


class Program:
    """One sequence of calls, compiled for all seeds."""

    def __init__(self, stack: Stack, calls: list[Call]) -> None:
        self._stack, self._calls = stack, calls
        given = (x for call in calls for x in (*call.args, *call.kwargs.values()))
        self._numbers = [torch.empty((), dtype=x.dtype) for x in given if type(x) is Number]
        self._slots, self._loaded = [each.numpy() for each in self._numbers], [np.nan]
        self._constants = {value: value.example() for call in calls for value in call.constants}
        self._draws = {
            call: np.full((len(stack), *call.args[0]), 0.5, np.float32)
            for call in calls
            if call.function is draw
        }
        self._refills = [stack.rng.filler(x, call.args[1]) for call, x in self._draws.items()]

    def load(self, numbers: list[float], constants: list[Tensor]) -> None:
        if numbers != self._loaded:
            self._loaded = numbers
            for slot, number in zip(self._slots, numbers, strict=True):
                slot[()] = number
        if constants:
            torch._foreach_copy_([*self._constants.values()], constants)

    def compile(self, finish: Callable[[Results], Any], view: Callable[[Any], Any]) -> None:
        self._graph = Graph(lambda: finish(self._compute()))
        self._result = view(self._graph.result)

    def run(self) -> Any:
        for refill in self._refills:
            refill()
        self._graph.run(self._stack.active)
        return self._result

    def _compute(self) -> Results:
        stack = self._stack
        known = {value: x.expand(len(stack), *x.shape) for value, x in self._constants.items()}

        def stacked(x: Any) -> Any:
            if type(x) is Number:
                return self._numbers[x.position].to(stack.device)
            if type(x) is Value and x not in known:
                with torch.enable_grad():
                    known.update(stack.sources[x]())
            return known[x] if type(x) is Value else x

        def arguments(call: Call) -> Any:
            return tree_map(stacked, (call.args, call.kwargs), is_leaf=lambda x: type(x) is Number)

        written = {value for call in self._calls for value in call.written if value in stack.held}
        # Writing first lets the graph undo also what a batch norm changes without saying so.
        before = {x: x.copy_(x.clone()).clone() for x in (stacked(v).data for v in written)}
        for call in self._calls[:-1]:
            with torch.set_grad_enabled(call.has_grad):
                if call.function is draw:
                    made = torch.from_numpy(self._draws[call]).to(call.args[2])
                else:
                    made = batched(call.function, len(stack), *arguments(call))
            known.update(zip(_values(call.result), tree_leaves(made), strict=True))
        for tensor, old in before.items():  # a seed that rests keeps its own
            tensor.copy_(tensor.where(stack.active_rows(tensor.ndim), old))
        given, _ = arguments(self._calls[-1])
        names, results = given[: len(given) // 2], given[len(given) // 2 :]
        return {
            k: x if x.ndim else x.expand(len(stack)) for k, x in zip(names, results, strict=True)
        }


def compiled(stack: Stack, function: Callable[[], Any], seeds: Any = None) -> Callable[[], Any]:
    """A function that changes stacked tensors in place, for `seeds` or else the active ones."""
    if not stack.compiles:
        return function
    return partial(Graph(function).run, stack.active if seeds is None else seeds)


def handed_back(stack: Stack, results: Results) -> Results:
    """As one seed's code is given them. It can log them, or pass them to a buffer."""
    if stack.is_eager:
        return {name: x[0] for name, x in results.items()}
    values = {name: Value(x[0]) for name, x in results.items()}
    stacked = dict(zip(values.values(), results.values(), strict=True))
    for value in stacked:
        value.run, stack.sources[value] = stack, lambda: stacked
    return {name: value.placeholder() for name, value in values.items()}


def _each(inputs: Any, change: Callable[[Any], Any]) -> Any:
    return tuple.__new__(type(inputs), [x if x is None else change(x) for x in inputs])


def _values(tree: Any) -> list[Value]:
    return [each for each in tree_leaves(tree) if type(each) is Value]
