"""One step of learning: gradient, clipping and optimiser, each for every seed apart."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.fast import optimize
from trunclab.parts.repeat import Repeated
from trunclab.parts.setup import Setup, State, Stored

Lanes = NDArray[np.bool_]
# A loss for each sample or for each seed; or that as "loss", beside more to log.
Objective = Callable[[Any], Tensor | dict[str, Tensor]]
ALIGNMENT = 16  # floats; vector code then rounds a seed the same wherever it is in the stack
NOT_LOGGED = ("td_error",)


class Update(Stored):
    """Lowers `objective(batch())` by changing `network`. The loss is logged as `name`."""

    holds = ("network", "_objective")

    def __init__(
        self, setup: Setup, network: nn.Module, batch: Callable[[], Any], objective: Objective,
        name: str = "loss", adam_eps: float = 1e-8,
    ) -> None:  # fmt: skip
        self.setup, self.network, self.name = setup, network.to(setup.config.device), name
        self._batch, self._objective = batch, objective
        train, seeds = setup.config.train, len(setup.seeds)

        # A row for each seed, holding all of its parameters.
        self.weights = _gather_parameters(network, seeds)
        self.gradients = torch.zeros_like(self.weights)
        self._counts = np.zeros(seeds, np.int64)
        self._moments = self.weights.new_zeros(2 * (train.optimizer == "adam"), *self.weights.shape)
        if train.optimizer == "adam":
            mean, square = self._moments
            self._step = optimize.adam(
                self.weights, self.gradients, mean, square, self.counts, adam_eps
            )
        else:
            self._step = optimize.sgd(self.weights, self.gradients)
        parameters = list(network.parameters())
        self._homes = list(zip(parameters, _slots(self.weights, parameters), strict=True))
        slots = zip(parameters, _slots(self.gradients, parameters), strict=True)
        self._trained = {each: slot for each, slot in slots if each.requires_grad}
        self._buffers = [each for each in network.buffers() if each.shape[:1] == (seeds,)]

        self._sums: dict[str, NDArray[np.float32]] = {}
        self._recent = np.zeros_like(self.counts)  # how many steps are in the sums
        self._learn = Repeated(self._learn_once, setup.learns_fast, setup.obstacles)
        # Weights, target, gradients and two moments, and more copies while a tape records them;
        # three passes, and one back.
        widths = sum(each.shape[-1] for each in parameters) + 3 * setup.features.width
        self.bytes_per_seed = 4 * (13 * self.weights.shape[1] + 6 * train.batch_size * widths)
        setup.parts.append(self)

    @property
    def counts(self) -> NDArray[np.int64]:
        """Each seed's steps so far."""
        return self.setup.changing("update.counts", self._counts)

    def __call__(self, learning: Lanes) -> dict[str, Tensor]:
        """Change the `learning` seeds. Returns the objective's results, until the next call."""
        self.setup.heartbeat()
        for parameter, home in self._homes:  # `parameter.data = ...` or another update may move it
            if parameter.data_ptr() != home.data_ptr():
                parameter.data = home.copy_(parameter.data)
        # Copies, from which the seeds that rest get their buffers back.
        before = [each.clone() for each in self._buffers]
        train = self.setup.config.train
        self._step.chosen[:] = learning
        self._step.rate[0] = train.lr * (1 - train.lr_decay * self.setup.progress)
        results = self._learn(learning)
        for buffer, old in zip(self._buffers, before, strict=True):
            resting = torch.from_numpy(~learning)
            buffer[resting] = old[resting]
        self._counts += learning
        self._recent += learning
        return results

    def take_means(self, only_loss: bool = False) -> tuple[Lanes, dict[str, NDArray[np.float32]]]:
        """The seeds that learned since this was last asked, and their means of logged results."""
        steps, means = np.maximum(self._recent, 1, dtype=np.float32), {}
        for name, sums in self._sums.items() if np.count_nonzero(self._recent) else ():
            if name == self.name or not only_loss:
                means[name] = sums.sum(axis=1) / (sums.shape[1] * steps)
        learned = self._recent > 0
        self._recent.fill(0)
        return learned, means

    def state(self, lane: int) -> State:
        return {"moments": self._moments[:, lane].cpu().numpy(), "count": self.counts[lane]}

    def restore(self, lane: int, state: State) -> None:
        self._moments[:, lane] = torch.from_numpy(state["moments"])
        self.counts[lane] = state["count"]

    def _learn_once(self) -> dict[str, Tensor]:
        batch = self._batch()
        given = self._objective(batch)
        results = self._checked(given if isinstance(given, dict) else {"loss": given})
        loss = results["loss"]
        # Seeds share no parameter, so the gradient of the weighted sum is each seed's own gradient.
        weight = batch.weight if loss.shape[1:].numel() > 1 else torch.ones_like(loss)
        gradients = torch.autograd.grad(loss, list(self._trained), weight, allow_unused=True)
        if all(gradient is None for gradient in gradients):
            raise TrunclabError(
                f"the {self.name} does not depend on the network that its Update changes; make the "
                "Update after the network is final"
            )
        for slot, gradient in zip(self._trained.values(), gradients, strict=True):
            slot.zero_() if gradient is None else slot.copy_(gradient)

        results = {self.name if key == "loss" else key: x.detach() for key, x in results.items()}
        for name in self._sums.keys() - results.keys():
            self._sums[name].fill(np.nan)  # not measured this time
        goes_on = torch.from_numpy(self._recent[:, None]) > 0
        for name, values in results.items():
            if name not in NOT_LOGGED:
                values = values.reshape(len(values), -1).where(self._step.rows(), 0).cpu()
                if name not in self._sums:  # in NumPy, or a tape would zero it at every replay
                    self._sums[name] = np.full(values.shape, np.nan, np.float32)
                sums = torch.from_numpy(self._sums[name])
                sums.copy_(sums.where(goes_on, 0) + values)

        if (most := self.setup.config.train.grad_clip) is not None:
            norm = torch.linalg.vector_norm(self.gradients, dim=1, keepdim=True)
            self.gradients *= (most / (norm + 1e-6)).clamp(max=1.0)
        self._step()
        return results

    def _checked(self, results: dict[str, Any]) -> dict[str, Tensor]:
        for name in ("loss", *results):
            shape = getattr(results.get(name), "shape", ())
            is_tensor = isinstance(results.get(name), Tensor)
            if not is_tensor or shape[:1] != self._counts.shape or (name == "loss" and shape[2:]):
                raise TrunclabError(
                    f"an objective's {name} must be a tensor [seeds, batch] or [seeds], and it has "
                    f"shape {list(shape)}; a sum or mean over the first axis mixes seeds"
                )
        return results


class Target(nn.Module):
    """A copy of an update's network that follows it every `train.target_every` updates."""

    def __init__(self, update: Update) -> None:
        super().__init__()
        self.network = copy.deepcopy(update.network).requires_grad_(False).eval()
        self._update = update
        weights = _gather_parameters(self.network, len(update.counts))
        self._follow = optimize.follow(weights, update.weights)
        self._has_buffers = any(True for _ in self.network.buffers())

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*inputs)

    def follow(self, learning: Lanes) -> None:
        train = self._update.setup.config.train
        due = learning & (self._update.counts % train.target_every == 0)
        if not np.count_nonzero(due):
            return
        self._follow.chosen[:], self._follow.rate[0] = due, train.tau
        self._follow()
        if self._has_buffers:
            for own, new in zip(self.buffers(), self._update.network.buffers(), strict=True):
                lanes = due if own.shape[:1] == due.shape else ...
                own[lanes] = new.detach()[lanes]


def _gather_parameters(network: nn.Module, seeds: int) -> Tensor:
    """Move the parameters into one [seeds, size] tensor, of which they become views."""
    for name, parameter in network.named_parameters():
        if parameter.shape[:1] != (seeds,):
            raise TrunclabError(
                f"the parameter {name} has no axis of seeds, so it would mix seeds; use the "
                "stacked layers in trunclab.parts, or seeds.parameter(...)"
            )
        if parameter.dtype != torch.float32:
            raise TrunclabError(f"the parameter {name} is {parameter.dtype}; use torch.float32")
    parameters = list(network.parameters())
    rows = parameters[0].new_zeros(seeds, sum(map(_padded_size, parameters)))
    for slot, parameter in zip(_slots(rows, parameters), parameters, strict=True):
        parameter.data = slot.copy_(parameter.data)
    return rows


def _slots(rows: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    pieces = rows.split([_padded_size(parameter) for parameter in parameters], dim=1)
    return [
        piece[:, : parameter.shape[1:].numel()].view(parameter.shape)
        for piece, parameter in zip(pieces, parameters, strict=True)
    ]


def _padded_size(parameter: Tensor) -> int:
    return -(-parameter.shape[1:].numel() // ALIGNMENT) * ALIGNMENT
