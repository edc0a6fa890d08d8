"""The seeds that train together, and the tensors that their agent holds."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils import swap_tensors

from trunclab.errors import TrunclabError
from trunclab.jit.placeholders import Fallback, GraphBreak, Placeholder, Value
from trunclab.streams import RNG, Stream

ALIGNMENT = 16  # floats; vector code then rounds a seed the same wherever it is in the stack
# The order in which the kernels like a weight's axes, the seeds' first.
_LAYOUTS = {nn.Linear: (0, 2, 1), nn.Conv2d: (0, 3, 4, 2, 1)}


class Held(NamedTuple):
    """A tensor of the agent, for all seeds."""

    handle: Tensor  # what the agent's code sees
    stored: Tensor  # in the kernels' layout
    order: tuple[int, ...]  # which axes those are
    columns: slice | None  # of `Stack.parameters`, if it lies there

    def stacked(self, stored: Tensor | None = None) -> Tensor:
        """With its axes as the code has them."""
        return (self.stored if stored is None else stored).permute(*np.argsort(self.order).tolist())


class Stack:
    """An eager stack has one seed, whose code gets real tensors."""

    def __init__(self, seeds: Sequence[int], device: str, is_eager: bool, compiles: bool) -> None:
        self.device, self.is_eager, self.compiles = device, is_eager, compiles
        self.healthy = np.ones(len(seeds), bool)
        self.active = self.healthy.copy()  # those for which a call counts; it changes in place
        self.was_out_of_step = False  # whether a call ever left out a healthy seed
        self.rng = RNG(seeds, Stream.NOISE, self.active)
        self.sources: dict[Value, Callable[[], dict[Value, Tensor]]] = {}
        self.held: dict[Value, Held] = {}
        self.is_sealed = False  # whether the agent's class is released code; see sealed.py
        self.is_all_ours = False  # and whether it also has no network, objective or loss of a user
        self.is_exposed = False  # whether a global leads to the agent, for any code to change it
        self.epoch = 0  # counts the times that other code has run, and may have changed a trace
        self.watched: list[tuple[Callable[[], Any], Any]] | None = None
        self.modules: Sequence[nn.Module] = ()
        self._by_handle: dict[int, Held] = {}

    def __len__(self) -> int:
        return len(self.healthy)

    def hold(self, tensors: Sequence[Sequence[Tensor]], modules: Sequence[nn.Module]) -> None:
        """Stack each seed's tensors. The first seed's, which are in `modules`, become handles."""
        self.modules = modules
        memories = Counter(x.untyped_storage().data_ptr() for x in tensors[0] if x.numel())
        if any(memories[x.untyped_storage().data_ptr()] > 1 for x in tensors[0] if _is_weight(x)):
            raise TrunclabError("a parameter shares its memory with another tensor; clone() that")
        orders = {
            id(module.weight): order
            for module in modules
            for kind, order in _LAYOUTS.items()
            if isinstance(module, kind) and "weight" in module._parameters and not self.is_eager
        }
        sizes = [-(-x.numel() // ALIGNMENT) * ALIGNMENT * _is_weight(x) for x in tensors[0]]
        self.parameters = torch.zeros(len(self), sum(sizes), device=self.device)
        for each, end, size in zip(
            zip(*tensors, strict=True), accumulate(sizes), sizes, strict=True
        ):
            handle = each[0]
            order = orders.get(id(handle), tuple(range(handle.ndim + 1)))
            stored = torch.stack([x.detach() for x in each]).to(self.device).permute(order)
            if size:
                row = self.parameters[:, end - size : end - size + handle.numel()]
                stored = row.view(stored.shape).copy_(stored).data
            held = Held(handle, stored, order, slice(end - size, end) if size else None)
            self._by_handle[id(handle)] = held
            self._hand_out(held)

    def of(self, handle: Tensor) -> Held:
        return self._by_handle[id(handle)]

    def tensors(self) -> list[Tensor]:
        return [held.stored.data for held in self._by_handle.values()]

    def rehome(self, handles: Sequence[Tensor] | None = None) -> None:
        """Eager code may have moved a parameter, as `parameter.data = ...` does."""
        for handle in (
            (handles or [x.handle for x in self._by_handle.values()]) if self.is_eager else ()
        ):
            if handle.data_ptr() != (stored := self.of(handle).stored).data_ptr():
                handle.data = stored[0].copy_(handle.data)

    @contextmanager
    def revealed(self, index: int) -> Iterator[None]:
        """Let the agent hold that seed's real tensors."""
        swapped = []
        for value, held in self.held.items():
            real = held.stacked().detach()[index].data
            is_parameter = isinstance(held.handle, nn.Parameter)
            swapped.append(
                (held.handle, nn.Parameter(real, value.requires_grad) if is_parameter else real)
            )
            swap_tensors(*swapped[-1])
        try:
            yield
        finally:
            for pair in swapped:
                _swap_back(*pair)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        """[seeds, ...], of a tensor that an update or a buffer gave to the agent."""
        if type(x) is not Placeholder:
            return x.detach()[None].cpu().numpy()
        if x.value not in self.sources:
            raise GraphBreak("it keeps a tensor from one call for a later one")
        return self.sources[x.value]()[x.value].detach().cpu().numpy()

    def activate(self, seeds: Any) -> bool:
        """Make calls count for those seeds alone, and say whether there are any."""
        flags = np.logical_and(seeds, self.healthy, self.active).tobytes()  # quicker than any()
        self.was_out_of_step |= 1 in flags and flags != self.healthy.tobytes()
        return 1 in flags

    def active_rows(self, axes: int = 2) -> Tensor:
        return torch.from_numpy(self.active).to(self.device).view(-1, *[1] * (axes - 1))

    def after_agents_code(self) -> None:
        """Its `learn` has run, and unless it is ours it may have changed how it acts."""
        self.epoch += not self.is_sealed

    def watch(self, read: Callable[[], Any]) -> Any:
        """`read()`, on which the calls of any function that is being traced depend."""
        value = read()
        if self.watched is not None:
            self.watched.append((read, value))
        return value

    def common(self, values: NDArray[Any], what: str) -> int:
        """Python runs once for all seeds, so it can read only what they have in common."""
        first, *others = set(values[self.active if self.active.any() else ...].tolist())
        if others:
            raise Fallback(f"it reads {what}, in which its seeds differ")
        return int(first)

    def _hand_out(self, held: Held) -> None:
        handle = held.handle
        if self.is_eager:
            handle.data = held.stored[0]
            return
        if handle._backward_hooks or handle._post_accumulate_grad_hooks:
            raise GraphBreak("it has a hook on a gradient")
        value = Value(held.stacked()[0].requires_grad_(handle.requires_grad))
        held.stored.requires_grad_(handle.requires_grad)
        self.held[value], self.sources[value] = held, lambda: {value: held.stacked()}
        placeholder: Any = Placeholder.of(value)
        placeholder._is_param = isinstance(handle, nn.Parameter)
        try:
            swap_tensors(handle, placeholder)
        except RuntimeError:
            raise GraphBreak(
                "it keeps a view of a parameter, or a weak reference as nn.GRU does"
            ) from None


def _swap_back(a: Any, b: Any) -> None:
    """`swap_tensors` would refuse while a view of the real tensor lives, as in a state dict."""
    a.__class__, b.__class__ = b.__class__, a.__class__
    a.__dict__, b.__dict__ = b.__dict__, a.__dict__
    torch._C._swap_tensor_impl(a, b)


def _is_weight(x: Tensor) -> bool:
    return isinstance(x, nn.Parameter) and x.dtype == torch.float32
