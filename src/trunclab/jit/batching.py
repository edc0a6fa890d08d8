"""One seed's torch call, made for all. Every tensor here has the seeds as its first axis."""

import math
import warnings
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch._functorch.vmap import _flat_vmap
from torch.nn import functional
from torch.utils._pytree import tree_flatten, tree_map_only

SMALL_PATCH = 128  # numbers; up to here, copying out the patches is faster than conv2d


def batched(function: Any, seeds: int, args: Any, kwargs: Any) -> Any:
    """A tensor without axes is a number that all seeds share."""
    if rule := _RULES.get(function):
        return rule(*args, **kwargs)
    if function in _SEED_BY_SEED:
        return _seed_by_seed(function, seeds, *args, **kwargs)
    return _vmapped(function, seeds, args, kwargs)


def _vmapped(function: Any, seeds: int, args: Any, kwargs: Any) -> Any:
    """`torch.func.vmap`, without the second that it takes to load what only it may need."""
    leaves, layout = tree_flatten((args, kwargs))
    axes = [0 if isinstance(x, Tensor) and x.ndim else None for x in leaves]
    if 0 not in axes:
        made = function(*args, **kwargs)
        return made.expand(seeds, *made.shape).clone()

    def one_seed(args: Any, kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return () if result is None else result

    with warnings.catch_warnings(action="ignore"):  # of operations that it has to loop over
        return _flat_vmap(one_seed, seeds, axes, leaves, layout, 0, "error")


def _seed_by_seed(function: Any, seeds: int, *args: Any, **kwargs: Any) -> Tensor:
    """vmap would join the seeds' channels or tables, and a seed would depend on the others."""
    own = (tree_map_only(Tensor, itemgetter(i), (args, kwargs)) for i in range(seeds))
    return torch.stack([function(*args, **kwargs) for args, kwargs in own])


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = input.reshape(len(input), -1, input.shape[-1])
    product = rows @ weight.mT if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)
    # An activation in place on a view would make autograd copy the whole gradient.
    return torch.ops.aten._unsafe_view(product, (*input.shape[:-1], -1))


def _conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """A linear layer on each patch."""
    is_plain = input.ndim == 5 and _pair(dilation) == (1, 1) and not isinstance(padding, str)
    if not is_plain or groups > 1 or weight.shape[2:].numel() > SMALL_PATCH:
        options = stride, padding, dilation, groups
        return _seed_by_seed(torch.conv2d, len(input), input, weight, bias, *options)
    x, (rows, columns) = input.movedim(2, 4), _pair(padding)
    if rows or columns:
        x = functional.pad(x, (0, 0, columns, columns, rows, rows))
    for axis, size, step in zip((2, 3), weight.shape[3:], _pair(stride), strict=True):
        x = x.unfold(axis, size, step)
    return _linear(x.movedim(4, 6).flatten(4), weight.movedim(2, 4).flatten(2), bias).movedim(4, 2)


def _layer_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """In operations that are compiled."""
    rows = input.reshape(len(input), -1, math.prod(normalized_shape))
    centred = rows - rows.mean(2, keepdim=True)
    rows = centred * ((centred * centred).mean(2, keepdim=True) + eps).rsqrt()
    rows = rows if weight is None else rows * weight.flatten(1)[:, None]
    rows = rows if bias is None else rows + bias.flatten(1)[:, None]
    return torch.ops.aten._unsafe_view(rows, input.shape)


def _pair(size: Any) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def _view(x: Tensor, *shape: Any) -> Any:
    """Stacked tensors may be laid out otherwise than the one that the code has in mind."""
    function = Tensor.view if isinstance(shape[0], torch.dtype) else Tensor.reshape
    return _vmapped(function, len(x), (x, *shape), {})


_SEED_BY_SEED = {
    *(torch.conv1d, torch.conv3d, torch.conv_transpose2d),
    *(functional.batch_norm, functional.instance_norm),
    *(functional.embedding, functional.embedding_bag, torch.embedding),
}
_RULES: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.layer_norm: _layer_norm,
    torch.conv2d: _conv2d,
    Tensor.view: _view,
    Tensor.data.__get__: Tensor.detach,  # type: ignore[attr-defined]
}
