"""Tensors without data, which stand for one seed's while code is traced."""

import sys
import traceback
from typing import Any

import torch
from torch import Tensor

_GETTERS = ("shape", "ndim", "dtype", "device", "layout", "requires_grad", "is_cuda", "is_cpu")
# These are the same for every seed, so Python may read them.
METADATA = {
    *(getattr(Tensor, name).__get__ for name in (*_GETTERS, "is_sparse", "is_nested")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
    *(Tensor.is_complex, torch.numel, torch.is_floating_point, torch.is_complex),
}


class Fallback(BaseException):
    """The seeds cannot train together. It is no `Exception`, so that users' code lets it pass."""


class GraphBreak(Fallback):
    """The code needs real tensors."""

    def __init__(self, reason: str) -> None:
        for frame, line in traceback.walk_stack(sys._getframe()):
            module = frame.f_globals.get("__name__", "")
            if module.startswith("trunclab.training."):
                break
            if not module.startswith(
                ("torch", "numpy", "trunclab.jit.", "trunclab.nn.", "trunclab.data.")
            ):
                reason += f" ({frame.f_code.co_filename}, line {line})"
                break
        super().__init__(reason)


class Value:
    """A tensor of a trace: an input, a tensor that the agent holds, or the result of a call."""

    def __init__(self, example: Tensor, base: Value | None = None) -> None:
        self.shape, self.dtype, self.device = example.shape, example.dtype, example.device
        self.requires_grad = example.requires_grad
        self.base = base or self  # whose memory it shares
        self.run: object = None  # the last run of Python that made it, if a call does
        self._placeholder: Placeholder | None = None

    def example(self) -> Tensor:
        """Zeros, on which a call shows the shapes of its results."""
        zeros = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        with torch.enable_grad():
            return zeros.requires_grad_().clone() if self.requires_grad else zeros

    def placeholder(self) -> Placeholder:
        """One that was kept from an earlier call stands for other data, so it expires."""
        if self._placeholder is None or sys.getrefcount(self._placeholder) > 2:
            if self._placeholder is not None:
                self._placeholder.value = None
            self._placeholder = Placeholder.of(self)
        return self._placeholder


class Placeholder(Tensor):
    value: Value | None
    # Torch's own getters would pass through the trace, which is slow.
    shape: Any = None
    dtype: Any = None
    device: Any = None

    @classmethod
    def of(cls, value: Value) -> Placeholder:
        made: Any = Tensor._make_wrapper_subclass(
            cls, value.shape, dtype=value.dtype, device=value.device,
            requires_grad=value.requires_grad,
        )  # fmt: skip
        vars(made).update(value=value, shape=value.shape, dtype=value.dtype, device=value.device)
        return made

    def __len__(self) -> int:
        return self.shape[0] if self.shape else super().__len__()

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """A trace takes the call first, so this one is outside any."""
        if function not in METADATA:
            raise GraphBreak(f"it calls {name_of(function)} outside acting and objectives")
        with torch._C.DisableTorchFunction():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        raise GraphBreak(f"it reaches {function} from compiled code")


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    if name in ("__get__", "__set__"):
        return f".{function.__self__.__name__}"
    return {"__bool__": "bool() on a tensor, as a branch does"}.get(name, f"{name.strip('_')}()")
