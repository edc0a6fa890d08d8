"""A function of one seed's tensors, run for all the seeds of a stack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from trunclab.errors import TrunclabError, explain, where
from trunclab.jit.batching import batched
from trunclab.jit.graph import Graph
from trunclab.jit.placeholders import GraphBreak, Value
from trunclab.jit.sampling import OwnStream, draw
from trunclab.jit.stack import Stack
from trunclab.jit.tracing import Call, Number, Trace, give

MOST_PROGRAMS = 32  # of one function; past it, compiling would cost more than it saves
Results = dict[str, Tensor]


class Inputs:
    """Tensors [seeds, ...] that `read` computes from arrays which their owner changes in place."""

    def __init__(self, stack: Stack, read: Callable[[], Any]) -> None:
        self._stack, self._read = stack, read
        self._values: Any = None
        self._placeholders: Any = None

    def get(self, may_repeat: bool) -> Any:
        """As one seed's code is given them. Only our own code never keeps them for later."""
        if self._stack.is_eager:
            return tree_map_only(Tensor, lambda x: x[0], self._read())
        if self._values is None:
            self._values = tree_map_only(Tensor, lambda x: Value(x[0]), self._read())
            for value in _values(self._values):
                self._stack.sources[value] = self.stacked
        if not may_repeat or self._placeholders is None:
            self._placeholders = None
            self._placeholders = tree_map_only(Value, Value.placeholder, self._values)
        return self._placeholders

    def stacked(self) -> dict[Value, Tensor]:
        tensors = (x for x in tree_leaves(self._read()) if isinstance(x, Tensor))
        return dict(zip(_values(self._values), tensors, strict=True))


class Traced:
    """`function` gives tensors by name. `finish` gets them stacked, and is compiled with it.

    A call gives a `view` of what `finish` gives, whose memory the next call reuses. With
    `skips_python`, the function runs again only once a value that it watches has changed.
    """

    def __init__(
        self, stack: Stack, function: Callable[..., dict[str, Any]],
        finish: Callable[[Results], Any], skips_python: bool,
        view: Callable[[Any], Any] = lambda result: result,
    ) -> None:  # fmt: skip
        self._stack, self._function, self._finish, self._view = stack, function, finish, view
        self._skips_python = skips_python
        self._root, self._programs = Call(None, None, (), {}), 0
        self._last: Any = None  # argument, program, and what was watched

    def __call__(self, argument: Any) -> Any:
        if self._last and self._last[0] is argument:
            for read, value in self._last[2]:
                if read() != value:
                    break
            else:
                return self._last[1].run()
        stack = self._stack
        if stack.is_eager:
            with OwnStream(stack.rng):
                results = self._function(argument)
            stacked = {
                name: torch.as_tensor(x, device=stack.device)[None] for name, x in results.items()
            }
            return self._view(self._finish(stacked))
        stack.watched = watched = [(stack.epoch, stack.epoch())]
        try:
            program = self._traced(argument)
        except (TrunclabError, MemoryError, TimeoutError):
            raise
        except Exception as error:  # if the code is at fault, it will fail on real tensors too
            raise GraphBreak(f"tracing it gave {explain(error)}{where(error)}") from error
        finally:
            stack.watched = None
        if self._skips_python:
            self._last = argument, program, watched
        return program.run()

    def _traced(self, argument: Any) -> "Program":
        with Trace(self._root) as trace:
            results = self._function(argument)
        end = trace.note(give, (*results, *results.values()), {})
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
        for tensor, constant in zip(self._constants.values(), constants, strict=True):
            tensor.copy_(constant)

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


def _values(tree: Any) -> list[Value]:
    return [each for each in tree_leaves(tree) if type(each) is Value]
