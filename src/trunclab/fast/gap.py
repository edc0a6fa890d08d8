"""A gap in a tape, where a function runs as written at every replay, backward pass included."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trunclab.fast.tape import recording


def as_written(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, which must be shaped like the first of them.

    While a tape records, zeros stand in for it, so that it runs once for each replay and no more.
    """
    return _Gap.apply(function, *inputs) if recording.get() else function(*inputs)


class _Gap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        result, wanted = torch.zeros_like(inputs[0]), context.needs_input_grad[1:]
        out, *given = (each.data for each in (result, *inputs))
        graph: dict[str, Any] = {}
        context.graph, context.inputs = graph, given

        @torch.enable_grad()
        def call() -> None:
            leaves = [x.detach().requires_grad_(w) for x, w in zip(given, wanted, strict=True)]
            graph["outputs"] = function(*(each.clone() for each in leaves))
            graph["inputs"] = [each for each in leaves if each.requires_grad]
            out.copy_(graph["outputs"].detach())

        recording.get().add_call(call, [out, *given])
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, recorder = context.graph, recording.get()
        if torch.is_grad_enabled():
            recorder.obstacle = "it takes a second derivative of code that runs as written"
        pairs = zip(context.inputs, context.needs_input_grad[1:], strict=True)
        results = [torch.zeros_like(x) if wanted else None for x, wanted in pairs]
        weight, *outs = (each.data for each in (gradient, *results) if each is not None)

        def call() -> None:
            found = torch.autograd.grad(
                **graph, grad_outputs=weight, retain_graph=True, materialize_grads=True
            )
            for out, each in zip(outs, found, strict=True):
                out.copy_(each)

        recorder.add_call(call, [weight, *outs])
        return None, *results
