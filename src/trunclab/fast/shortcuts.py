"""Quicker ways for a tape to replay single kernels on a CPU.

At our sizes a torch kernel spends some 5 microseconds getting ready and less than that computing;
NumPy and Numba spend one. Each shortcut computes just what its kernel does and knows nothing of
networks or gradients. Whatever has no shortcut is replayed by torch itself.

A seed must round the same alone and in a group. So a shortcut that adds numbers up is never chosen
by the number of seeds, nor by whether a tensor is dense, which for a slice depends on that number.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trunclab.fast import kernels
from trunclab.fast.product import COLUMNS, LONGEST, product

Call = Callable[[], Any]
Calls = list[Call] | None  # None: no shortcut fits
aten = torch.ops.aten
ALIGNMENT = 16  # floats; vector code then rounds a seed the same wherever it is in the stack


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def shortcut(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Calls:
    if op is aten._to_copy.default:
        return [partial(result.copy_, args[0])]
    out = result if isinstance(result, Tensor) or op is not aten.max.dim else result[0]
    if op not in SHORTCUTS or not out.is_cpu or out.dtype != torch.float32 or not out.numel():
        return None
    return SHORTCUTS[op](result, *args, **kwargs)


def _elementwise(function: np.ufunc, out: Tensor, *operands: Any, alpha: float = 1) -> Calls:
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if alpha != 1 or any(each.dtype != out.dtype or not _are_dense(out, each) for each in tensors):
        return None
    arrays = (each.numpy() if isinstance(each, Tensor) else np.float32(each) for each in operands)
    return [partial(function, *arrays, out.numpy())]


def _copy(out: Tensor, _: Tensor, source: Tensor, non_blocking: bool = False) -> Calls:
    if source.dtype != out.dtype or not source.is_cpu:
        return None
    return [partial(out.numpy().__setitem__, ..., source.numpy())]


def _zeros(out: Tensor, *_: Any, **__: Any) -> Calls:
    return [partial(out.numpy().fill, 0)]


def _relu(out: Tensor, _: Tensor) -> Calls:
    return [partial(kernels.relu, _flat(out))] if _are_dense(out) else None


def _relu_copy(out: Tensor, x: Tensor) -> Calls:
    if not _are_dense(out, x):
        return None
    return [partial(kernels.where_positive, _flat(x), _flat(x), _flat(out))]


def _relu_backward(out: Tensor, gradient: Tensor, x: Tensor, threshold: float) -> Calls:
    if threshold or not _are_dense(out, gradient, x):
        return None
    return [partial(kernels.where_positive, _flat(x), _flat(gradient), _flat(out))]


def _sum(out: Tensor, x: Tensor, dim: Any, keepdim: bool = False, dtype: Any = None) -> Calls:
    if x.ndim != 3 or x.dtype != out.dtype or dim not in ([1], [2]):
        return None
    totals = (out.squeeze(dim[0]) if keepdim else out).numpy()
    if dim == [1]:
        return [partial(kernels.sum_columns, x.numpy(), totals)]
    return [partial(kernels.sum_rows, x.numpy(), 1.0, totals)]


def _mean(out: Tensor, x: Tensor, dim: Any, keepdim: bool = False, dtype: Any = None) -> Calls:
    if x.ndim != 3 or x.dtype != out.dtype or dim != [2]:
        return None
    totals = (out.squeeze(2) if keepdim else out).numpy()
    return [partial(kernels.sum_rows, x.numpy(), 1 / x.shape[2], totals)]


def _max(result: tuple[Tensor, Tensor], x: Tensor, dim: int, keepdim: bool = False) -> Calls:
    if dim != x.ndim - 1 or not (_are_dense(x) and _are_dense(*result)):
        return None
    return [partial(kernels.max_rows, _rows(x), *map(_flat, result))]


def _gather(out: Tensor, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Calls:
    if not _picks_one_a_row(x, dim, index, out):
        return None
    return [partial(kernels.pick, _rows(x), _flat(index), _flat(out))]


def _scatter_add(out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Calls:
    if not (_picks_one_a_row(x, dim, index, source) and _are_dense(x, out)):
        return None
    return [partial(kernels.add_at, _rows(x), _flat(index), _flat(source), _rows(out))]


def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> Calls:
    if dim or x.ndim != 2 or not all(map(_are_dense, (x, index, out))):
        return None
    return [partial(x.numpy().take, _flat(index), 0, out.numpy())]


def _baddbmm(out: Tensor, bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Calls:
    if scales:
        return None
    if left.shape[1] == 1 and bias.shape == out.shape and all(map(_are_dense, (bias[0], right[0]))):
        memory = (_memory(bias), bias.stride(0), _memory(right), right.stride(0))
        return [partial(kernels.linear, left[:, 0].numpy(), *memory, out[:, 0].numpy())]
    return _bmm(out, left, right, bias)


def _bmm(out: Tensor, left: Tensor, right: Tensor, *bias: Tensor) -> Calls:
    (seeds, rows, columns), inner = out.shape, left.shape[2]
    # BLAS is slow on thin products, and rounds a lone one otherwise than a stack of them.
    if max(rows, inner, columns) > LONGEST and min(rows, inner, columns) >= COLUMNS:
        return _blas_product(out, left, right, *bias)
    start = (bias[0] if bias else torch.zeros(columns)).expand_as(out)
    if columns % COLUMNS == 0 and start.stride(2) == out.stride(2) == 1:
        return [_product(out, left, right, start)]
    if columns < COLUMNS and rows % COLUMNS == 0:  # a Q-head: its transpose has columns enough
        flipped = torch.empty(seeds, columns, rows)
        return [
            _product(flipped, right.mT, left.mT, torch.zeros(rows)),
            partial(kernels.add_transposed, start.numpy(), flipped.numpy(), out.numpy()),
        ]
    width = aligned(columns, COLUMNS)
    wider, result = torch.zeros(seeds, inner, width), torch.empty(seeds, rows, width)
    return [
        partial(wider[..., :columns].numpy().__setitem__, ..., right.numpy()),
        _product(result, left, wider, torch.zeros(width)),
        partial(np.add, start.numpy(), result[..., :columns].numpy(), out.numpy()),
    ]


def _product(out: Tensor, left: Tensor, right: Tensor, start: Tensor) -> Call:
    return partial(product, left.numpy(), right.numpy(), start.expand_as(out).numpy(), out.numpy())


def _blas_product(out: Tensor, left: Tensor, right: Tensor, *bias: Tensor) -> Calls:
    if not any(each[0].numel() % ALIGNMENT for each in (left, right, out)):
        return [partial(torch.baddbmm if bias else torch.bmm, *bias, left, right, out=out)]
    # BLAS rounds by where a matrix lies in memory, so give every seed the same alignment.
    seeds, rows, columns = out.shape
    padded = [torch.zeros(seeds, aligned(rows), n) for n in (columns, left.shape[2])]
    spaced = torch.zeros(seeds, aligned(right[0].numel()))[:, : right[0].numel()]
    result, operands = padded[0][:, :rows], (padded[1], spaced.view(right.shape))
    return [
        partial(padded[1][:, :rows].copy_, left),
        partial(operands[1].copy_, right),
        partial(torch.bmm, *operands, out=padded[0]),
        partial(torch.add, result, *bias, out=out) if bias else partial(out.copy_, result),
    ]


SHORTCUTS: dict[Any, Callable[..., Calls]] = {
    aten.add.Tensor: partial(_elementwise, np.add),
    aten.add_.Tensor: partial(_elementwise, np.add),
    aten.sub.Tensor: partial(_elementwise, np.subtract),
    aten.mul.Tensor: partial(_elementwise, np.multiply),
    aten.reciprocal.default: partial(_elementwise, np.reciprocal),
    aten.neg.default: partial(_elementwise, np.negative),
    aten.copy_.default: _copy,
    aten.new_zeros.default: _zeros,
    aten.relu_.default: _relu,
    aten.relu.default: _relu_copy,
    aten.threshold_backward.default: _relu_backward,
    aten.sum.dim_IntList: _sum,
    aten.mean.dim: _mean,
    aten.max.dim: _max,
    aten.gather.default: _gather,
    aten.scatter_add.default: _scatter_add,
    aten.index_select.default: _index_select,
    aten.baddbmm.default: _baddbmm,
    aten.bmm.default: _bmm,
}


def _are_dense(*tensors: Tensor) -> bool:
    return all(each.is_contiguous() and each.shape == tensors[0].shape for each in tensors)


def _picks_one_a_row(x: Tensor, dim: int, index: Tensor, values: Tensor) -> bool:
    is_last = dim == x.ndim - 1 and index.shape == (*x.shape[:-1], 1)
    return is_last and _are_dense(x) and _are_dense(index, values)


def _flat(tensor: Tensor) -> Any:
    return tensor.view(-1).numpy()


def _rows(tensor: Tensor) -> Any:
    return tensor.view(-1, tensor.shape[-1]).numpy()


def _memory(tensor: Tensor) -> Any:
    """All memory from the tensor's first number to its last. Numba vectorises only dense arrays."""
    span = (len(tensor) - 1) * tensor.stride(0) + tensor[0].numel()
    return tensor.as_strided((span,), (1,)).numpy()
