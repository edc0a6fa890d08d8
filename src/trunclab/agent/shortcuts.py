"""Quicker ways for a tape to replay the few kernels that torch runs slowly at our sizes.

Each computes what the kernel does. The choice never depends on the number of seeds, so that a seed
rounds the same way alone and in a group.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

Call = Callable[[], Any]
aten = torch.ops.aten
NARROW = 8
ALIGNMENT = 16  # floats; vector code then rounds a seed the same wherever it is in the stack


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def shortcut(op: Any, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> list[Call]:
    """Calls that stand in for `op`, or none."""
    if op is aten.new_zeros.default:
        return [out.zero_]
    if op is aten.ones_like.default:
        return [partial(out.fill_, 1)]
    if op is aten._to_copy.default:
        return [partial(out.copy_, args[0])]
    if kwargs or not isinstance(out, Tensor) or not out.is_cpu or out.dtype != torch.float32:
        return []
    if op is aten.relu_.default and out.shape[1:2] == (1,) and out.is_contiguous():
        return [partial(_relu, out.view(-1).numpy())]
    if op is aten.baddbmm.default and _is_one_row(out, *args):
        bias, x, weight = args
        arrays = (_memory(bias), bias.stride(0), _memory(weight), weight.stride(0))
        return [partial(_affine_row, x[:, 0].numpy(), *arrays, out[:, 0].numpy())]
    if op in (aten.bmm.default, aten.baddbmm.default):
        return _product(out, args[-2], args[-1], *args[:-2])
    return []


def _product(out: Tensor, left: Tensor, right: Tensor, *bias: Tensor) -> list[Call]:
    seeds, rows, columns = out.shape
    if any(each[0].numel() % ALIGNMENT for each in (left, right, out)):
        # BLAS rounds by where a matrix lies in memory, so give every seed the same alignment.
        padded = [torch.zeros(seeds, aligned(rows), n) for n in (columns, left.shape[2])]
        spaced = torch.zeros(seeds, aligned(right[0].numel()))[:, : right[0].numel()]
        result, operands = padded[0][:, :rows], (padded[1], spaced.view(right.shape))
        return [
            partial(padded[1][:, :rows].copy_, left),
            partial(operands[1].copy_, right),
            partial(torch.bmm, *operands, out=padded[0]),
            partial(torch.add, result, *bias, out=out) if bias else partial(out.copy_, result),
        ]
    if not columns < NARROW <= rows:
        return []
    # With few columns, as in a Q-head, BLAS is four times faster in another memory layout.
    if bias:
        by_column = torch.empty(right.mT.shape).mT
        product = partial(torch.baddbmm, bias[0], left, by_column, out=out)
        return [partial(by_column.copy_, right), product]
    flipped = torch.empty(out.mT.shape)
    return [partial(torch.bmm, right.mT, left.mT, out=flipped), partial(out.copy_, flipped.mT)]


def _is_one_row(out: Tensor, bias: Tensor, x: Tensor, weight: Tensor) -> bool:
    """Is this a linear layer on one observation a seed, as in acting?"""
    dense = all(each.is_contiguous() for each in (bias[0], x, weight[0], out))
    return x.shape[1] == 1 and bias.shape == out.shape and dense


def _memory(tensor: Tensor) -> NDArray[np.float32]:
    """All memory from the tensor's first number to its last. Numba vectorises only dense arrays."""
    span = (len(tensor) - 1) * tensor.stride(0) + tensor[0].numel()
    return tensor.as_strided((span,), (1,)).numpy()


@njit(cache=True)
def _relu(x: NDArray[np.float32]) -> None:
    for i in range(len(x)):
        x[i] *= np.float32(x[i] > 0)  # without a branch, and NaN stays NaN


@njit(cache=True)
def _affine_row(
    x: NDArray[np.float32],
    biases: NDArray[np.float32],
    bias_stride: int,
    weights: NDArray[np.float32],
    weight_stride: int,
    out: NDArray[np.float32],
) -> None:
    inputs, outputs = x.shape[1], out.shape[1]
    used = np.empty(inputs, np.int64)
    for seed in range(len(x)):
        row, total = x[seed], out[seed]
        weight = weights[seed * weight_stride :][: inputs * outputs].reshape(inputs, outputs)
        bias = biases[seed * bias_stride :]
        for j in range(outputs):
            total[j] = bias[j]
        count = 0
        for i in range(inputs):  # ReLU leaves about half of the inputs at zero
            used[count] = i
            count += row[i] != 0
        for n in range(0, count - 3, 4):
            a, b, c, d = used[n], used[n + 1], used[n + 2], used[n + 3]
            xa, xb, xc, xd = row[a], row[b], row[c], row[d]
            wa, wb, wc, wd = weight[a], weight[b], weight[c], weight[d]
            for j in range(outputs):
                total[j] += (xa * wa[j] + xb * wb[j]) + (xc * wc[j] + xd * wd[j])
        for n in range(count - count % 4, count):
            xa, wa = row[used[n]], weight[used[n]]
            for j in range(outputs):
                total[j] += xa * wa[j]
