"""The update of a network, and of its target network."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.jit.traced import Traced, compiled, handed_back
from trunclab.nn.optimizers import adam, sgd
from trunclab.nn.setup import Part, Setup, State

Array = NDArray[Any]
# A scalar or a loss for each sample; or one of those as "loss", beside more to log.
Objective = Callable[[Any], Tensor | dict[str, Any]]
NOT_LOGGED = ("td_error",)


class Update(Part):
    """One gradient step on `network`, down `objective(batch)`. The loss is logged as `name`.

    It follows `train.optimizer`, `train.grad_clip` and `train.lr_decay`, and `train.lr` unless it
    is given a rate of its own. A loss for each sample is weighted by `batch.weight`.
    """

    def __init__(
        self, setup: Setup, network: nn.Module, objective: Objective, name: str = "loss",
        lr: float | None = None, adam_eps: float = 1e-8,
    ) -> None:  # fmt: skip
        super().__init__(setup)
        self.network, self.objective, self.name = network, objective, name
        self.lr, self.adam_eps = setup.config.train.lr if lr is None else lr, adam_eps
        for key, parameter in network.named_parameters():
            if parameter._post_accumulate_grad_hooks:
                raise TrunclabError(f"an Update fills no .grad, so give {key} a register_hook")
            if parameter.dtype != torch.float32:
                raise TrunclabError(f"the parameter {key} is {parameter.dtype}; use torch.float32")

    def __call__(self, batch: Any) -> dict[str, Tensor]:
        """Returns the objective's results, which hold until the next call."""
        setup = self.setup
        setup.heartbeat()
        setup.stack.rehome(self._parameters)
        self._rate[0] = self.lr * (1 - setup.config.train.lr_decay * setup.progress)
        results = self._traced(batch)
        self._counts += setup.stack.active
        return results

    @property
    def count(self) -> int:
        """Of the steps so far."""
        return self.setup.stack.common(self._counts, "its number of updates")

    def bytes_per_seed(self) -> int:
        # Weights, target, gradients and two moments, and more copies while a graph is captured;
        # three passes, and one back.
        parameters, setup = list(self.network.parameters()), self.setup
        widths = sum(len(each) for each in parameters if each.ndim) + 3 * setup.features.width
        weights = sum(each.numel() for each in parameters)
        return 4 * (13 * weights + 6 * setup.config.train.batch_size * widths)

    def bind(self) -> None:
        stack, self._parameters = self.setup.stack, list(self.network.parameters())
        self._spans = list(_spans(stack, self._parameters))
        sizes = [weights.shape[1] for (weights,) in self._spans]
        self._gradients = stack.parameters.new_zeros(len(stack), sum(sizes))
        has_moments = self.setup.config.train.optimizer == "adam"
        self._moments = stack.parameters.new_zeros(2 * has_moments, len(stack), sum(sizes))
        self._pieces = self._gradients.split(sizes, dim=1), self._moments.split(sizes, dim=2)
        held: list[Any] = [stack.of(each) for each in self._parameters]
        slots = self._gradients.split([each.columns.stop - each.columns.start for each in held], 1)
        self._slots = [
            slot[:, : each.stored[0].numel()].view(each.stored.shape)
            for slot, each in zip(slots, held, strict=True)
        ]
        self._counts, self._rate = np.zeros(len(stack), np.int64), np.zeros(1, np.float32)
        self._sums: dict[
            str, Array
        ] = {}  # each [seeds, 2]: of a result's means, and of their number
        self._step = compiled(stack, self._optimize) if stack.is_eager else self._optimize
        self._traced = Traced(
            stack, self._results, self._learn, partial(handed_back, stack), stack.is_sealed
        )

    def is_finite(self) -> NDArray[np.bool_] | None:
        """Whether each seed's losses have been, since their mean was last taken."""
        return np.isfinite(self._sums[self.name][:, 0]) if self.name in self._sums else None

    def take_means(self) -> dict[str, Array]:
        """Of each logged result, over the updates since this was last asked."""
        with np.errstate(invalid="ignore"):
            means = {name: sums[:, 0] / sums[:, 1] for name, sums in self._sums.items()}
        for sums in self._sums.values():
            sums.fill(0)
        return means

    def state(self, index: int) -> State:
        sums = {f"sums {name}": each[index] for name, each in self._sums.items()}
        return sums | {
            "moments": self._moments[:, index].cpu().numpy(),
            "count": self._counts[index],
        }

    def restore(self, index: int, state: State) -> None:
        self._moments[:, index] = torch.from_numpy(state["moments"])
        self._counts[index] = state["count"]
        for key in (key for key in state if key.startswith("sums ")):
            self._sums_of(key.removeprefix("sums "))[index] = state[key]

    def _results(self, batch: Any) -> dict[str, Any]:
        given = self.objective(batch)
        results = dict(given) if isinstance(given, dict) else {"loss": given}
        loss, weight = results.get("loss"), getattr(batch, "weight", None)
        shapes = [(), (1,)] if weight is None else [(), (1,), weight.shape, (*weight.shape, 1)]
        if not isinstance(loss, Tensor) or loss.shape not in shapes:
            found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise TrunclabError(
                f"the {self.name} must be a scalar tensor or have one for each sample, not {found}"
            )
        return results if loss.numel() == 1 else results | {"": weight}

    def _learn(self, results: dict[str, Tensor]) -> dict[str, Tensor]:
        stack, loss = self.setup.stack, results["loss"]
        weight = results.pop("").view_as(loss) if "" in results else torch.ones_like(loss)
        leaves = [x if stack.is_eager else stack.of(x).stored for x in self._parameters]
        trained = [
            (x, slot) for x, slot in zip(leaves, self._slots, strict=True) if x.requires_grad
        ]
        # Seeds share no parameter, so the gradient of the weighted sum is each seed's own gradient.
        gradients: Sequence[Tensor | None] = ()
        if trained and loss.requires_grad:
            total, inputs = (loss * weight).sum(), [x for x, _ in trained]
            gradients = torch.autograd.grad(total, inputs, allow_unused=True)
        if all(gradient is None for gradient in gradients):
            raise TrunclabError(
                f"the {self.name} does not depend on the network that its Update changes; make the "
                "Update after the network is final"
            )
        for (_, slot), gradient in zip(trained, gradients, strict=True):
            slot.zero_() if gradient is None else slot.copy_(gradient)

        results = {self.name if key == "loss" else key: x.detach() for key, x in results.items()}
        is_active = torch.from_numpy(stack.active[:, None])
        for name in (name for name in results if name not in NOT_LOGGED):
            mean = results[name].reshape(len(stack), -1).float().mean(1, keepdim=True).cpu()
            sums, count = torch.from_numpy(self._sums_of(name)).split(1, dim=1)
            sums += mean.where(is_active, 0)
            count += is_active
        self._step()
        return results

    def _optimize(self) -> None:
        stack, most = self.setup.stack, self.setup.config.train.grad_clip
        if most is not None:
            norm = torch.linalg.vector_norm(self._gradients, dim=1, keepdim=True)
            self._gradients *= (most / (norm + 1e-6)).clamp(max=1.0)
        rows = stack.active_rows()
        lr, steps = (
            torch.from_numpy(x).to(stack.device) for x in (self._rate, self._counts[:, None])
        )
        for (weights,), gradients, moments in zip(self._spans, *self._pieces, strict=True):
            if len(moments):
                adam(weights, gradients, rows, lr, moments, steps, self.adam_eps)
            else:
                sgd(weights, gradients, rows, lr)

    def _sums_of(self, name: str) -> Array:
        return self._sums.setdefault(name, np.zeros((len(self._counts), 2)))


class Target(Part, nn.Module):
    """A copy of `network` that moves to it by `train.tau` at every `train.target_every` updates."""

    def __init__(self, setup: Setup, network: nn.Module) -> None:
        super().__init__(setup)
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        vars(self)["online"] = network  # no submodule, or it would be stored twice

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)

    def update(self) -> None:
        stack = self.setup.stack
        self._counts += stack.active
        np.logical_and(
            stack.active, self._counts % self.setup.config.train.target_every == 0, self._due
        )
        if 1 in self._due.tobytes():
            stack.rehome(self._both)
            self._move()
            for own, new in self._buffer_pairs() if stack.is_eager else ():
                own.data = new.detach().clone()  # eager code may have put another in its place

    def bind(self) -> None:
        stack, both = self.setup.stack, (self.network, vars(self)["online"])
        self._counts, self._due = np.zeros(len(stack), np.int64), np.zeros(len(stack), bool)
        self._both = [each for network in both for each in network.parameters()]
        spans = list(_spans(stack, *(list(network.parameters()) for network in both)))

        def move() -> None:
            due = torch.from_numpy(self._due).to(stack.device)
            for own, new in spans:
                own.copy_(own.lerp(new, self.setup.config.train.tau).where(due[:, None], own))
            for pair in () if stack.is_eager else self._buffer_pairs():
                own, new = (stack.of(each).stored for each in pair)
                own.copy_(new.where(due.view(-1, *[1] * (own.ndim - 1)), own))

        self._move = compiled(stack, move, self._due)

    def _buffer_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.network.buffers(), vars(self)["online"].buffers(), strict=True)

    def state(self, index: int) -> State:
        return {"count": self._counts[index]}

    def restore(self, index: int, state: State) -> None:
        self._counts[index] = state["count"]


def _spans(stack: Any, *groups: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """The groups' parameters, side by side in as few [seeds, size] tensors as can hold them."""
    runs: list[list[slice]] = []
    for parameters in zip(*groups, strict=True):
        columns = [stack.of(each).columns for each in parameters]
        if runs and all(a.stop == b.start for a, b in zip(runs[-1], columns, strict=True)):
            columns = [slice(a.start, b.stop) for a, b in zip(runs.pop(), columns, strict=True)]
        runs.append(columns)
    return ([stack.parameters[:, columns] for columns in run] for run in runs)
