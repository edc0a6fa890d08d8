"""The matrix kernel for code that runs as written. Importing this loads no compiler."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

_enabled = ContextVar("kernels", default=False)
is_on = _enabled.get


@contextmanager
def kernels(enabled: bool) -> Iterator[None]:
    """Whether `affine` and optimisers' steps use kernels. Outside, they do not."""
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`torch.baddbmm(bias, x, weight)`, for a bias of [seeds, 1, outputs]."""
    fits = is_on() and x.ndim == weight.ndim == 3 and x.numel() > 0 and weight.numel() > 0
    fits = fits and x.shape[::2] == weight.shape[:2] and bias.shape == (len(x), 1, weight.shape[2])
    fits = fits and all(each.is_cpu and each.dtype == torch.float32 for each in (x, weight, bias))
    if not fits or torch._C._are_functorch_transforms_active():
        return torch.baddbmm(bias, x, weight)
    return _product(x, weight, bias)


def _product(*operands: Tensor) -> Tensor:
    if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
        return _Product.apply(*operands)
    return _multiply(*operands)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, *bias: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return _multiply(left, right, *bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = context.saved_tensors
        for_left, for_right, *for_bias = context.needs_input_grad
        return (
            _product(gradient, right.mT) if for_left else None,
            _product(left.mT, gradient) if for_right else None,
            *(gradient.sum(1, keepdim=True) if wanted else None for wanted in for_bias),
        )


def _multiply(*operands: Tensor) -> Tensor:
    out = operands[0].new_empty(*operands[0].shape[:2], operands[1].shape[2])
    tensors = (*operands, out)
    stage = _stage(*((each.shape, each.stride()) for each in tensors))
    stage.tables[0][:, 0] = [each.data_ptr() for each in tensors]
    stage()
    return out


@lru_cache(256)
def _stage(*layouts: tuple[torch.Size, tuple[int, ...]]) -> Any:
    from trunclab.fast.kernel import View
    from trunclab.fast.plan import Stage
    from trunclab.fast.product import Product

    # The addresses only tell the views apart. An axis of one is broadcast, as the bias's is.
    left, right, *bias, out = (
        View(
            n,
            torch.float32,
            shape,
            tuple(s * (size > 1) for size, s in zip(shape, strides, strict=True)),
        )
        for n, (shape, strides) in enumerate(layouts)
    )
    return Stage([Product(out, left, right, bias[0] if bias else None)], {})
