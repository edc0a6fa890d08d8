"""The compiled loops behind shortcuts.py. Each fills its last argument."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]


@njit(cache=True)
def relu(x: Array) -> None:
    for i in range(len(x)):
        x[i] = np.maximum(x[i], np.float32(0))  # without a branch, and NaN stays NaN


@njit(cache=True)
def where_positive(x: Array, values: Array, out: Array) -> None:
    for i in range(len(x)):
        value = values[i]
        out[i] = np.float32(0) if x[i] <= 0 else value


@njit(cache=True)
def add_transposed(x: Array, transposed: Array, out: Array) -> None:
    for seed in range(len(x)):
        for j in range(x.shape[2]):
            for i in range(x.shape[1]):
                out[seed, i, j] = x[seed, i, j] + transposed[seed, j, i]


@njit(cache=True)
def sum_columns(x: Array, out: Array) -> None:
    for seed in range(len(x)):
        total = out[seed]
        total[:] = 0
        for i in range(x.shape[1]):
            for j in range(x.shape[2]):
                total[j] += x[seed, i, j]


@njit(cache=True)
def sum_rows(x: Array, scale: float, out: Array) -> None:
    for seed in range(len(x)):
        for i in range(x.shape[1]):
            total = 0.0
            for j in range(x.shape[2]):
                total += x[seed, i, j]
            out[seed, i] = total * scale


@njit(cache=True)
def max_rows(x: Array, values: Array, indices: Array) -> None:
    for i in range(len(x)):
        best, value = 0, x[i, 0]
        for j in range(1, x.shape[1]):
            is_better = (x[i, j] > value) | (x[i, j] != x[i, j])
            best, value = (j, x[i, j]) if is_better else (best, value)
        values[i], indices[i] = value, best


@njit(cache=True, boundscheck=True)
def pick(x: Array, index: Array, out: Array) -> None:
    for i in range(len(x)):
        out[i] = x[i, index[i]]


@njit(cache=True, boundscheck=True)
def add_at(x: Array, index: Array, values: Array, out: Array) -> None:
    for i in range(len(x)):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j]
        out[i, index[i]] += values[i]


@njit(cache=True, fastmath={"contract"})
def linear(
    x: Array, biases: Array, bias_stride: int, weights: Array, weight_stride: int, out: Array
) -> None:
    """x @ weight + bias for one row a seed, as in acting. ReLU leaves half of x at zero to skip."""
    inputs, outputs = x.shape[1], out.shape[1]
    used = np.empty(inputs, np.int64)
    for seed in range(len(x)):
        weight = weights[seed * weight_stride :][: inputs * outputs].reshape(inputs, outputs)
        bias = biases[seed * bias_stride :]
        count = 0
        for i in range(inputs):
            used[count] = i
            count += x[seed, i] != 0
        for j in range(outputs):
            out[seed, j] = bias[j]
        for n in range(0, count - 3, 4):
            a, b, c, d = used[n], used[n + 1], used[n + 2], used[n + 3]
            xa, xb, xc, xd = x[seed, a], x[seed, b], x[seed, c], x[seed, d]
            for j in range(outputs):
                out[seed, j] += (
                    xa * weight[a, j] + xb * weight[b, j] + xc * weight[c, j] + xd * weight[d, j]
                )
        for n in range(count - count % 4, count):
            a = used[n]
            xa = x[seed, a]
            for j in range(outputs):
                out[seed, j] += xa * weight[a, j]
