"""Compiled kernels against torch itself and against exact arithmetic."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from trunclab.jit.graph import Graph
from trunclab.jit.placeholders import GraphBreak
from trunclab.jit.plan import Stage


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def compiled(function, *arguments):
    graph = Graph(lambda: function(*arguments))
    graph.run()
    return graph.result


def shift_in_place(x):
    y = x.clone()
    y[..., 1:] += x[..., :-1]
    y[..., 0].zero_()
    return y.mul_(2) + y.flip(2)


# Each has kernels of its own, in both passes, and keeps seeds apart.
COMPILED = [
    lambda x: x,
    lambda x: x.tanh() - x.exp() / (x.abs() + 1),
    lambda x: (x * x + 1).sqrt() - (x**2 + 1).log() * (x.square() + 1).rsqrt() + (2 - x) ** 3,
    lambda x: torch.minimum(x, x.clamp(-0.5, 0.2) * 2) + torch.maximum(x, -x).clamp_min(0.8),
    lambda x: torch.where((x > 0) & ~(x >= 1) | (x < -0.6), x, 0.1 * x).masked_fill(x <= -0.7, 3),
    lambda x: x.relu() - x.mean(2, keepdim=True) + x.sum(1, keepdim=True) * x.sum([1, 2], True),
    lambda x: x.gather(2, x.max(dim=2, keepdim=True).indices).neg() * x.detach().amax(1, True),
    lambda x: x.gather(1, x.argmax(1, True).expand(x.shape)).scatter_add(2, (x > 0).long(), x),
    lambda x: x.log_softmax(2) * x.log_softmax(1),
    lambda x: x.softmax(2) - x.softmax(1) * x.logsumexp(2, True) + x.logsumexp([1, 2], True),
    lambda x: F.leaky_relu(x, 0.2) * x.sigmoid() + F.silu(x),
    lambda x: F.gelu(3 * x) + F.elu(x, 0.7) * F.selu(x) + F.elu(2 * x, inplace=True),
    lambda x: x.mT.contiguous().mT.exp() * x.unsqueeze(1).transpose(1, 3).clone()[..., 0].mT,
    lambda x: x[:, :, 1:2] * x[:, -1:, ::2].sum(2, True) + x[:, 0, None],
    lambda x: torch.cat(x.split([1, x.shape[2] - 1], 2)[::-1], 2) * x.unsqueeze(3).sum(3),
    lambda x: (x.mT @ x) * 0.5 - (x * x + 1).reciprocal().mT @ x.double().float(),
    lambda x: (
        F.huber_loss(x, -x.detach(), reduction="none")
        * F.mse_loss(x, x.detach() / 3, reduction="none")
    ),
    lambda x: x * torch.linalg.vector_norm(x.detach(), dim=2, keepdim=True),
    lambda x: x * (3 - x.argmax(2, True)).clamp(min=1) + x.detach().lerp(x.detach() * 2, 0.7),
]
OTHERS = [
    shift_in_place,
    lambda x: x.sigmoid() * F.softplus(x) - torch.stack([x, -x], 3)[..., 1] * x.sum(dtype=float),
    lambda x: torch.tanh(x).cumsum(2).softmax(2),
    lambda x: F.gelu(F.layer_norm(x, x.shape[2:]), approximate="tanh"),
    lambda x: x.sort(dim=2).values[..., 1:].clone().mul_(2),
    lambda x: torch.add(x, x, alpha=3).flatten(1).index_select(0, torch.tensor([1, 1, 0])),
    lambda x: x - x.mean(0) + x.transpose(0, 1).sum(0)[:, None] * x.max(),
    lambda x: torch.tensor(1.0).add_(x.mean()) * x + torch.zeros(x.shape).add_(x.detach()),
    lambda x: F.rrelu(x),
    lambda x: F.huber_loss(x, 2 * x) * x * (4 * x).long().div(3, rounding_mode="floor"),
    lambda x: F.binary_cross_entropy(x.sigmoid(), x.detach().sigmoid() ** 2) * x,
    lambda x: x.masked_fill(x < 0, -torch.inf).relu_(),
]


def layer(change, x, weight, bias):
    y = change(torch.baddbmm(bias, x, weight).relu_() - 0.7)
    return y.detach(), *torch.autograd.grad(y, (weight, bias), y.detach())


def layer_inputs(seeds, rows, columns):
    torch.manual_seed(0)
    weight, bias = (torch.randn(seeds, n, columns).mul(0.3).requires_grad_() for n in (6, 1))
    return torch.randn(seeds, rows, 6), weight, bias


@pytest.mark.parametrize("change", COMPILED + OTHERS)
@pytest.mark.parametrize(("sides", "compiles"), [((1, 5), 1), ((35, 3), 1), ((4, 3), 0)])
def test_a_graph_follows_what_a_user_may_write(change, sides, compiles, monkeypatch):
    if not compiles:  # as on a GPU
        monkeypatch.setattr("trunclab.jit.graph.can_hold", lambda _: False)
    inputs = layer_inputs(3, *sides)
    graph = Graph(lambda: layer(change, *inputs))
    for _ in range(3):
        for each in inputs:
            each.data.normal_(std=0.5)
        graph.run()
        torch.testing.assert_close(graph.result, layer(change, *inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("change", COMPILED)
def test_a_seed_has_the_same_bits_alone_and_in_a_stack_which_takes_one_call(change):
    inputs = layer_inputs(3, 35, 3)
    graph = Graph(lambda: layer(change, *inputs))
    graph.run()
    assert [type(call) for call in graph._calls] == [Stage]
    alone = compiled(
        layer, change, *(each[2:].detach().clone().requires_grad_() for each in inputs)
    )
    for own, stacked in zip(alone, graph.result, strict=True):
        assert torch.equal(own, stacked[2:])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0].sum() * x,
        lambda x: torch.autograd.grad((x.abs() * x.relu()).sum(), x, create_graph=True)[0],
    ],
)
def test_a_graph_refuses_what_it_cannot_follow(change):
    with pytest.raises(GraphBreak, match=r"depends on a tensor's values|without plain memory"):
        Graph(lambda: layer(change, *layer_inputs(2, 3, 5)))


@pytest.mark.parametrize("rows", [1, 37])
def test_the_width_of_the_registers_changes_no_bit(rows, monkeypatch):
    def gradients(x, *weights):
        for weight in weights:
            x = torch.baddbmm(weight[:, :1], x, weight).relu()
        y = x.gather(2, x.argmax(2, True)).tanh() * x.mean((1, 2), True)
        return y.detach(), *torch.autograd.grad(y, weights, y.detach())

    torch.manual_seed(0)
    shapes = (5, 128), (128, 128), (128, 40), (40, 3)
    inputs = torch.randn(2, rows, 5), *(torch.randn(2, *s).div(8).requires_grad_() for s in shapes)
    results = []
    for lanes, sums in ((4, 12), (8, 12), (16, 24)):  # NEON, AVX2 and AVX-512
        monkeypatch.setattr("trunclab.jit.kernel.LANES", lanes)
        for name, value in {"LANES": lanes, "SUMS": sums, "WIDE": 8 * lanes}.items():
            monkeypatch.setattr(f"trunclab.jit.product.{name}", value)
        results.append(compiled(gradients, *inputs))
    torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)
    torch.testing.assert_close(results[0], gradients(*inputs))


DTYPES = st.sampled_from(
    [torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, bool]
)
OF_TWO = [
    torch.add, torch.mul, torch.div, torch.pow, torch.maximum, torch.lt, torch.ne, torch.logical_or,
    torch.bitwise_and, torch.clamp_min, lambda x, y: x.where(x > 1, y), lambda x, y: (x * y).sum(1),
    lambda x, y: x.clone().mul_(y), lambda x, y: x.clone().copy_(y),
    lambda x, y: x.clone().fill_(y), lambda x, y: torch.cat([x, y], 1),
]  # fmt: skip


@examples(150)
@given(st.sampled_from(OF_TWO), DTYPES, DTYPES, st.sampled_from(["tensor", "lone", 200, 0.5, True]))
def test_every_pair_of_types_is_promoted_as_by_torch(function, first, second, kind):
    torch.manual_seed(0)
    x, y = ((torch.rand(2, 11) * 250 - 50).relu().to(t) for t in (first, second))
    y = {"tensor": y, "lone": y[0, 0]}.get(kind, kind)
    try:
        expected = function(x, y)
    except RuntimeError, TypeError:
        return
    torch.testing.assert_close(compiled(function, x, y), expected, equal_nan=True)


def test_special_numbers_come_out_as_from_torch():
    numbers = torch.tensor([0, 1e-30, 1e-6, 0.3, 9, 50, 200, math.inf, math.nan])
    x = torch.cat([numbers, -numbers])[None]
    pairs = torch.stack(torch.broadcast_tensors(x.mT, x), 2)

    def function():
        of_one = x.tanh(), x.relu(), x.exp(), x.log(), x.clamp(-1, 1), x**0.5, F.elu(x)
        return *of_one, torch.minimum(x.mT, x), *pairs.max(2), pairs.logsumexp(2), x.bool()

    torch.testing.assert_close(
        compiled(function), function(), rtol=1e-6, atol=1e-37, equal_nan=True
    )


def test_tanh_is_within_three_units_of_the_last_place():
    x = torch.logspace(-8, 1.2, 1_000_000) * torch.tensor([[1], [-1]])
    exact = np.tanh(x.double().numpy())
    ours = compiled(torch.tanh, x).numpy()
    assert np.abs((ours - exact) / np.spacing(exact.astype(np.float32))).max() < 3
    assert np.abs(ours).max() == 1


def test_exp_and_gelu_are_as_close_to_exact_as_float32_allows():
    x = torch.linspace(-87, 88.7, 1_000_000)[None]
    exact = np.exp(x.double().numpy())
    assert (
        np.abs((compiled(torch.exp, x).numpy() - exact) / np.spacing(exact, dtype="f4")).max() < 1
    )
    x /= 10
    torch.testing.assert_close(
        compiled(F.gelu, x), F.gelu(x.double()).float(), rtol=3e-7, atol=4e-7
    )


@pytest.mark.parametrize("wrong", [-1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x.gather(1, index),
        lambda x, index: x.index_select(0, index.view(-1)),
        lambda x, index: x.scatter_add(1, index, x[:, :1]),
        lambda x, index: x.scatter_add(1, index.expand(-1, 2), x[:, :2]),
    ],
)
def test_an_index_out_of_range_is_an_error(function, wrong):
    x, index = torch.zeros(4, 4), torch.full((4, 1), 3)
    graph = Graph(lambda: function(x, index))
    graph.run()
    index[2] = wrong
    with pytest.raises(IndexError):
        graph.run()


def laid_out(layout, *shape):
    """Whole numbers, whose products and sums are exact in any order."""
    seeds, rows, columns = shape
    whole = torch.randint(-8, 9, (seeds, 2 * rows + 1, 2 * columns + 1)).float()
    part = whole[:, 1 : rows + 1, 1 : columns + 1]
    return {
        "strided": whole[:, 1::2, 1::2],
        "slice": part,
        "dense": part.contiguous(),
        "transposed": part.mT.contiguous().mT,
    }[layout]


SIDES = st.sampled_from([1, 2, 3, 7, 8, 16, 20, 48, 64, 131, 272])
SHAPES = st.tuples(SIDES, SIDES, SIDES)
LAYOUTS = st.sampled_from(["dense", "transposed", "slice", "strided"])
BIASES = st.sampled_from([None, "row", "column", "full"])


@examples(80)
@given(SHAPES, st.tuples(LAYOUTS, LAYOUTS, LAYOUTS), BIASES)
def test_compiled_products_equal_integer_arithmetic_in_every_shape_and_layout(sides, layouts, bias):
    torch.manual_seed(0)
    rows, inner, columns = sides
    left, right = laid_out(layouts[0], 2, rows, inner), laid_out(layouts[1], 2, inner, columns)
    shape = {"row": (1, columns), "column": (rows, 1)}.get(bias, (rows, columns))
    start = laid_out(layouts[2], 2, *shape)
    graph = Graph(lambda: torch.baddbmm(start, left, right) if bias else torch.bmm(left, right))
    left.add_(1)
    right.sub_(1)
    start.neg_()
    graph.run()
    assert torch.equal(graph.result.long(), left.long() @ right.long() + bool(bias) * start.long())


@examples(15)
@given(
    *[st.sampled_from([48, 64, 65, 100, 200])] * 2,
    st.sampled_from([64, 128, 192, 256]),
    LAYOUTS,
    LAYOUTS,
)
def test_skipping_relus_zeros_changes_no_bit(rows, inner, columns, left_layout, right_layout):
    torch.manual_seed(0)
    left = laid_out(left_layout, 2, rows, inner).normal_()
    right, bias = laid_out(right_layout, 2, inner, columns).normal_(), torch.randn(2, 1, columns)
    skipping = compiled(lambda: torch.baddbmm(bias, left.relu_(), right))
    assert torch.equal(skipping, compiled(torch.baddbmm, bias, left, right))


@examples(40)
@given(SIDES, SIDES, LAYOUTS, st.sets(st.integers(0, 2), min_size=1))
def test_compiled_reductions_are_exact_in_every_shape_and_layout(rows, columns, layout, dims):
    torch.manual_seed(0)
    x, dims = laid_out(layout, 3, rows, columns), list(dims)

    def function():
        return x.sum(dims), x.amax(dims), x.argmax(dims[0])

    torch.testing.assert_close(compiled(function), function(), rtol=0, atol=0)


VIEWS = [
    lambda x: x,
    lambda x: x.mT,
    lambda x: x.transpose(0, 1),
    lambda x: x[:, :1],
    lambda x: x[1],
]
MOVES = st.tuples(st.integers(0, 4), *[st.integers(0, 9), st.sampled_from(VIEWS)] * 2)


@examples(60)
@given(st.lists(MOVES, min_size=2, max_size=10))
def test_fusing_and_sharing_memory_keep_the_meaning_of_any_program(moves):
    def program(*tensors):
        tensors = list(tensors)
        for kind, first, first_view, second, second_view in moves:
            a = first_view(tensors[first % len(tensors)])
            b = second_view(tensors[second % len(tensors)]).expand(3, 3, 3)
            if kind == 0:
                tensors.append(a - b)
            elif kind == 1:
                tensors.append((a.expand_as(b) @ b).clamp(-9, 9))
            elif kind == 2:
                tensors.append(b.sum(1, keepdim=True) + b)
            else:
                a.add_(1) if kind == 3 or a.shape != b.shape else a.copy_(b * 2)
        return tensors[-1]

    torch.manual_seed(0)
    ours = torch.zeros(2, 3, 3, 3)
    graph = Graph(lambda: program(*ours))
    theirs = ours.random_(-2, 3).clone()
    for _ in range(2):
        graph.run()
        assert torch.equal(graph.result, program(*theirs))
        assert torch.equal(ours, theirs)


def test_a_product_is_not_given_the_memory_of_its_own_factor():
    x = torch.eye(40).roll(1, 0).repeat(2, 1, 1)
    assert torch.equal(compiled(lambda: x @ (x @ (x @ x))), x.roll(3, 1))


def test_a_graph_follows_an_array_and_refills_what_is_held_without_running_python_again():
    array, held = np.zeros(3, np.float32), []

    def function():
        held.append(torch.from_numpy(array) * 2)
        return held[0] + torch.tensor([1.0, 2.0, 3.0])

    graph = Graph(function)
    array[:] = 10
    graph.run()
    assert (graph.result.tolist(), [each.tolist() for each in held]) == ([21, 22, 23], [[20] * 3])


def test_capturing_changes_nothing_and_a_run_may_skip_seeds():
    total, scale = torch.ones(2, 4), torch.ones(2)
    graph = Graph(lambda: total.add_((scale * 2).sum()).mul_(3))
    scale += 1
    graph.run(np.array([False, True]))  # the scale's axis only looks like the seeds'
    assert total[:, 0].tolist() == [1, 27]


@pytest.mark.parametrize("columns", [1, 5, 16, 17, 37, 131])
@pytest.mark.parametrize("rows", [1, 7, 35])
def test_a_product_that_is_added_in_place_equals_torchs(rows, columns):
    torch.manual_seed(0)
    left, right = laid_out("dense", 2, rows, 6), laid_out("dense", 2, 6, columns)
    total = laid_out("dense", 2, rows, columns)
    expected, graph = total.clone(), Graph(lambda: total.baddbmm_(left, right))
    for _ in range(2):
        graph.run()
        assert torch.equal(total, expected.baddbmm_(left, right))


def test_integers_that_are_filled_from_a_float_tensor_equal_torchs():
    integers = torch.arange(22).view(2, 11) + 2**40  # float32 would round them

    def function():
        return integers.masked_fill(integers % 3 == 0, torch.tensor(2.0))

    torch.testing.assert_close(compiled(function), function(), rtol=0, atol=0)
