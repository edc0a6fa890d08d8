"""The update: gradient, clipping, optimiser step and target network, each for every seed apart."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trunclab.agent.loss import Batch, q_learning_loss
from trunclab.agent.network import QNetwork
from trunclab.architecture import Architecture
from trunclab.config import Config
from trunclab.fast.optimize import aligned
from trunclab.fast.tape import Tape
from trunclab.streams import Stream, stream_keys


class Learner:
    """`batch` gives the transitions to learn from, always in the same tensors."""

    def __init__(
        self, config: Config, architecture: Architecture, batch: Callable[[], Batch]
    ) -> None:
        self.config = config
        keys = stream_keys(config.seeds, Stream.WEIGHTS).tolist()
        generators = [torch.Generator().manual_seed(key) for key in keys]
        self.online = QNetwork(architecture, generators).to(config.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)

        # A row for each seed, holding all of its parameters.
        self.weights = _gather_parameters(self.online)
        self.target_weights = _gather_parameters(self.target)
        self._rows, self._target_rows = list(self.weights), list(self.target_weights)
        self.gradients = torch.zeros_like(self.weights)
        moments = 2 if config.train.optimizer == "adam" else 0
        self.moments = [torch.zeros_like(self.weights) for _ in range(moments)]
        self.updates = np.zeros(len(keys), np.int64)

        self._sums = self.weights.new_zeros(2, len(keys), config.train.batch_size)
        self._backward = Tape(lambda: self._compute_gradients(batch()))
        self.td_errors = self._backward.result
        self._learning = np.zeros(len(keys), bool)
        self._blocks: list[_Block] = []
        self._lr = config.train.lr

    def begin_round(self, learning: NDArray[np.bool_], lr: float) -> None:
        """Choose the seeds that the coming updates change; the others are still warming up."""
        self._lr = lr
        self._sums.zero_()
        if learning.tobytes() != self._learning.tobytes():
            self._learning = learning.copy()
            self._blocks = self._split(learning)

    def update(self) -> None:
        train = self.config.train
        self._backward.replay()
        self.updates += self._learning
        for block in self._blocks:
            if train.optimizer == "sgd":
                block.weights.add_(block.gradients, alpha=-self._lr)
            else:
                block.adam_step(int(self.updates[block.first]), self._lr)
        for lane, count in enumerate(self.updates.tolist()):
            if count % train.target_every == 0 and self._learning[lane]:
                self._target_rows[lane].lerp_(self._rows[lane], train.tau)

    def round_means(self) -> NDArray[np.float32]:
        """Each seed's mean loss, and its mean Q-value, over this round's updates."""
        samples = self.config.train.batch_size * max(self.config.train.updates, 1)
        return self._sums.cpu().numpy().sum(axis=2) / samples

    def state(self, lane: int) -> dict[str, NDArray[Any]]:
        rows = torch.stack([each[lane] for each in self._stored()])
        return {"rows": rows.cpu().numpy(), "updates": self.updates[lane]}

    def restore(self, lane: int, state: dict[str, NDArray[Any]]) -> None:
        for each, row in zip(self._stored(), state["rows"], strict=True):
            each[lane] = torch.from_numpy(row)
        self.updates[lane] = state["updates"]

    def _stored(self) -> list[Tensor]:
        return [self.weights, self.target_weights, *self.moments]

    def _compute_gradients(self, batch: Batch) -> Tensor:
        train = self.config.train
        loss = q_learning_loss(self.online, self.target, batch, self.config.algo.double, train.loss)
        parameters = list(self.online.parameters())
        # Seeds share no parameter, so the gradient of the weighted sum is each seed's own gradient.
        gradients = torch.autograd.grad(loss.per_sample, parameters, batch.weight)
        for slot, gradient in zip(_slots(self.gradients, parameters), gradients, strict=True):
            slot.copy_(gradient)
        if train.grad_clip is not None:
            norm = torch.linalg.vector_norm(self.gradients, dim=1, keepdim=True)
            self.gradients *= (train.grad_clip / (norm + 1e-6)).clamp(max=1.0)
        self._sums[0].add_(loss.per_sample.detach())
        self._sums[1].add_(loss.q)
        return (loss.target - loss.q).cpu()

    def _split(self, learning: NDArray[np.bool_]) -> list["_Block"]:
        """Neighbouring seeds take their step as one; for Adam, if their step counts agree."""
        counts = np.where(learning, self.updates if self.moments else 0, -1)
        edges = [0, *(np.flatnonzero(np.diff(counts)) + 1).tolist(), len(counts)]
        return [
            _Block(self, first, end) for first, end in itertools.pairwise(edges) if learning[first]
        ]


class _Block:
    def __init__(self, learner: Learner, first: int, end: int) -> None:
        self.first = first
        self.weights = learner.weights[first:end]
        self.gradients = learner.gradients[first:end]
        self.moments = [[moment[first:end]] for moment in learner.moments]
        self.count = self.weights.new_zeros(())

    def adam_step(self, count: int, lr: float) -> None:
        # The kernel behind torch.optim.Adam(fused=True), without that class's slow import.
        mean, square = self.moments
        torch._fused_adam_(
            [self.weights], [self.gradients], mean, square, [], [self.count.fill_(count)], lr=lr,
            beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip


def _gather_parameters(network: nn.Module) -> Tensor:
    """Move the parameters into one [seeds, size] tensor, of which they become views."""
    parameters = list(network.parameters())
    rows = parameters[0].new_zeros(len(parameters[0]), sum(map(_padded_size, parameters)))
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
    return aligned(parameter.shape[1:].numel())
