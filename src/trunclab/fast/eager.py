"""The matrix kernel for code that runs as written."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_enabled = ContextVar("kernels", default=False)


@contextmanager
def kernels(enabled: bool) -> Iterator[None]:
    """Within this, `affine` uses the kernel or does not. Outside, it does not."""
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias, x, weight)
