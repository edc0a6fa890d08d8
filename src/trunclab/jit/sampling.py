"""Torch's random functions, written with two draws that come from each seed's own stream."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trunclab.jit.placeholders import GraphBreak
from trunclab.streams import RNG


def draw(shape: tuple[int, ...], is_normal: bool, device: Any) -> Tensor:
    """Standard normal numbers, or uniform ones strictly between 0 and 1."""
    if not torch._C._is_torch_function_mode_enabled():
        return torch.zeros(shape, device=device)  # a trace asks only for the shape
    mode = torch._C._pop_torch_function_stack()  # as `handle_torch_function` does, more slowly
    try:
        return mode.__torch_function__(draw, (), (shape, is_normal, device))
    finally:
        torch._C._push_on_torch_function_stack(mode)


class OwnStream(TorchFunctionMode):
    """Gives real tensors the numbers that a traced seed would get."""

    def __init__(self, rng: RNG) -> None:
        self.rng = rng

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is draw:
            shape, is_normal, device = args
            numbers = (self.rng.normal if is_normal else self.rng.uniform)(*shape)
            return torch.from_numpy(numbers)[0].to(device)
        if function in SAMPLERS and not (kwargs and kwargs.get("generator")):
            try:
                with self:
                    return SAMPLERS[function](*args, **kwargs or {})
            except GraphBreak:
                pass  # torch's own generator serves
        return function(*args, **kwargs or {})


def _drawn(is_normal: bool, *size: Any, **options: Any) -> Tensor:
    if options.get("generator") or options.get("requires_grad") or options.get("out") is not None:
        raise GraphBreak("it draws from a generator of its own, or into a tensor with a gradient")
    size = options.get("size", size[0] if size and not isinstance(size[0], int) else size)
    numbers = draw(tuple(size), is_normal, options.get("device"))
    return numbers.to(options["dtype"]) if options.get("dtype") else numbers


def _like(is_normal: bool, x: Tensor, **options: Any) -> Tensor:
    return _drawn(is_normal, x.shape, **{"dtype": x.dtype, "device": x.device} | options)


def _uniform(x: Tensor, **options: Any) -> Tensor:
    return _drawn(False, x.shape, device=x.device, **options)


def _normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, **options: Any) -> Tensor:
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if tensors:
        size, options["device"] = (
            max((x.shape for x in tensors), key=torch.Size.numel),
            tensors[0].device,
        )
    return (_drawn(True, size, **options) * std + mean).detach()


def _randint(*arguments: Any, **options: Any) -> Tensor:
    *bounds, size = (*arguments, *(options.pop(k) for k in ("low", "high", "size") if k in options))
    low, high = (0, *bounds)[-2:]
    if high - low > 2**12:  # a uniform number has 23 bits
        raise GraphBreak("it draws integers from a range of more than 4,096")
    dtype = options.pop("dtype", None) or torch.int64
    return ((_drawn(False, size, **options) * (high - low)).long() + low).to(dtype)


def _bernoulli(x: Tensor, p: Any = None, **options: Any) -> Tensor:
    return (_uniform(x, **options) < (x if p is None else p)).to(x.dtype)


def _multinomial(x: Tensor, num_samples: int, replacement: bool = False, **options: Any) -> Tensor:
    """The winner of a race among exponential clocks."""
    if num_samples != 1:
        raise GraphBreak("it draws several samples from one categorical distribution")
    return (x / -_uniform(x, **options).log()).argmax(-1, keepdim=True)


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not (training and p):
        return x
    kept = (_uniform(x) >= p) * (1 / (1 - p) if p < 1 else 0.0)
    return x.mul_(kept) if inplace else x * kept


def _uniform_(x: Tensor, a: float = 0.0, b: float = 1.0, **options: Any) -> Tensor:
    low, high = options.pop("from", a), options.pop("to", b)
    return x.copy_(_uniform(x, **options) * (high - low) + low)


SAMPLERS: dict[Any, Callable[..., Tensor]] = {
    torch.rand: lambda *size, **options: _drawn(False, *size, **options),
    torch.randn: lambda *size, **options: _drawn(True, *size, **options),
    torch.rand_like: lambda x, **options: _like(False, x, **options),
    torch.randn_like: lambda x, **options: _like(True, x, **options),
    torch.normal: _normal,
    torch.randint: _randint,
    torch.bernoulli: _bernoulli,
    torch.multinomial: _multinomial,
    functional.dropout: _dropout,
    Tensor.bernoulli: _bernoulli,
    Tensor.multinomial: _multinomial,
    Tensor.uniform_: _uniform_,
    Tensor.normal_: lambda x, mean=0.0, std=1.0, **kw: x.copy_(_like(True, x, **kw) * std + mean),
    Tensor.bernoulli_: lambda x, p=0.5, **options: x.copy_(_bernoulli(x, p, **options)),
}
