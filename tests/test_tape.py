"""Replayed kernels against torch itself and against exact arithmetic."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from trunclab.fast.product import LONGEST
from trunclab.fast.tape import Tape


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: torch.tanh(x).cumsum(2).softmax(2),
        lambda x: nn.functional.gelu(nn.functional.layer_norm(x, x.shape[2:])),
        lambda x: torch.where(x > 0, x, 0.1 * x).sort(dim=2).values[..., 1:].clone().mul_(2),
        lambda x: x.relu() - x.mean(2, keepdim=True) + x.sum(1, keepdim=True) * x.sum([2], True),
        lambda x: (
            x.gather(2, x.max(dim=2, keepdim=True).indices).neg() * x.max(dim=1).values[:, None]
        ),
        lambda x: torch.add(x, x, alpha=3).flatten(1).index_select(0, torch.tensor([1, 1, 0])),
        lambda x: (x.mT @ x) * 0.5 - (x * x + 1).reciprocal().mT @ x.double().float(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0].sum() * x,
        lambda x: torch.tensor(1.0).add_(x.mean()) * x,
        lambda x: torch.from_numpy(x.detach().numpy() + 1) * x,
        lambda x: torch.from_numpy(np.cos(np.asarray(x.detach()))) * x,
        lambda x: torch.tensor(x.tolist()) * x,
        lambda x: nn.functional.rrelu(x),
        lambda x: nn.functional.huber_loss(x, 2 * x) * x,
        lambda x: nn.functional.binary_cross_entropy(x.sigmoid(), x.detach().sigmoid() ** 2) * x,
        lambda x: x.masked_fill(x < 0, -torch.inf).relu_(),
        lambda x: torch.autograd.grad((x.abs() * x.relu()).sum(), x, create_graph=True)[0],
    ],
)
@pytest.mark.parametrize("rows", [1, 16])
def test_a_tape_follows_what_a_user_may_write(change, rows):
    torch.manual_seed(0)
    x, bias = torch.randn(2, rows, 6), torch.randn(2, 1, 5, requires_grad=True)
    weight = torch.randn(2, 6, 5, requires_grad=True)

    def function():
        y = change(torch.baddbmm(bias, x, weight).relu_() - 0.7)
        return y.detach(), *torch.autograd.grad(y.square().sum(), (weight, bias))

    tape = Tape(function)
    for _ in range(6):
        x.normal_()
        weight.data.normal_()
        tape.replay()
        torch.testing.assert_close(tape.result, function(), rtol=1e-3, atol=1e-3)


def laid_out(layout, seeds, rows, columns):
    """Whole numbers, whose products and sums are exact in any order."""
    whole = torch.randint(-8, 9, (seeds, 2 * rows + 1, 2 * columns + 1)).float()
    if layout == "strided":
        return whole[:, 1::2, 1::2]
    part = whole[:, 1 : rows + 1, 1 : columns + 1]
    return {"slice": part, "dense": part.contiguous(), "transposed": part.mT.contiguous().mT}[
        layout
    ]


SIDES = st.sampled_from([1, 2, 3, 7, 8, 16, 20, 48, 64, 128])
# In the second kind one side is long enough for BLAS.
SHAPES = st.tuples(SIDES, SIDES, SIDES) | st.tuples(
    st.sampled_from([LONGEST + 1, LONGEST + 16]), SIDES, SIDES
).flatmap(st.permutations)
LAYOUTS = st.sampled_from(["dense", "transposed", "slice", "strided"])
BIASES = st.sampled_from([None, "row", "column", "full"])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(SHAPES, st.tuples(LAYOUTS, LAYOUTS, LAYOUTS), BIASES)
def test_replayed_products_equal_integer_arithmetic_in_every_shape_and_layout(sides, layouts, bias):
    torch.manual_seed(0)
    rows, inner, columns = sides
    left, right = laid_out(layouts[0], 3, rows, inner), laid_out(layouts[1], 3, inner, columns)
    shape = {"row": (1, columns), "column": (rows, 1)}.get(bias, (rows, columns))
    start = laid_out(layouts[2], 3, *shape)
    tape = Tape(lambda: torch.baddbmm(start, left, right) if bias else torch.bmm(left, right))
    left.add_(1)
    right.sub_(1)
    start.neg_()
    tape.replay()
    assert torch.equal(tape.result.long(), left.long() @ right.long() + bool(bias) * start.long())


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(SHAPES, st.booleans())
def test_a_replayed_product_rounds_the_same_alone_and_in_a_stack(sides, transposed):
    torch.manual_seed(0)
    rows, inner, columns = sides
    left, bias = torch.randn(3, rows, inner), torch.randn(3, 1, columns)
    right = torch.randn(3, columns, inner).mT if transposed else torch.randn(3, inner, columns)

    def replayed(*operands):
        tape = Tape(lambda: torch.baddbmm(*operands))
        tape.replay()
        return tape.result

    alone = replayed(*(each[2:].clone() for each in (bias, left, right)))
    assert torch.equal(alone, replayed(bias, left, right)[2:])


def test_a_tape_follows_an_array_without_running_python_again():
    array, runs = np.zeros(3, np.float32), []

    def function():
        runs.append(1)
        return torch.from_numpy(array) + torch.tensor([1.0, 2.0, 3.0])

    tape = Tape(function)
    array[:] = 10
    tape.replay()
    assert (tape.result.tolist(), len(runs)) == ([11, 12, 13], 1)
