"""Some observations of each seed, and an agent's answers to them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.jit.traced import Inputs, Traced
from trunclab.nn.setup import Setup

Array = NDArray[Any]


class Observations:
    """Their owner changes the arrays in place. `extras` are more arrays to hand on with them."""

    def __init__(self, setup: Setup, rows: Array, t: Array, *extras: Array) -> None:
        self.setup = setup
        self.rows = rows  # [seeds, batch, row_width]: each flat observation, then any action mask
        self.t = t  # [seeds, batch]: steps so far in the episode
        self.mask = rows[..., setup.spaces.width :]  # without a mask its last axis is empty
        self._arrays, self._inputs = (rows, t, *extras), Inputs(setup.stack, self._read)

    @classmethod
    def empty(cls, setup: Setup, batch: int, *extras: Array) -> Observations:
        shape = len(setup.stack), batch
        rows = np.zeros((*shape, setup.spaces.row_width), setup.spaces.dtype)
        return cls(setup, rows, np.zeros(shape, np.int64), *extras)

    def answerer(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Array]:
        """Each call gives `function(observation, mask, *extras, *arguments)` for every seed."""
        get = self._inputs.get
        return Traced(
            self.setup.stack, lambda _: {"answer": function(*get(), *arguments)},
            lambda x: x["answer"].detach().cpu(), Tensor.numpy, may_skip=True, has_grad=False,
        )  # fmt: skip

    def _read(self) -> tuple[Tensor | None, ...]:
        features, device = self.setup.features, self.setup.config.device
        rows, t, *extras = (torch.from_numpy(each).to(device) for each in self._arrays)
        observation = features(rows, t)
        # It may be a view of the rows, which code that works in place must not change.
        is_view = observation.data_ptr() == rows.data_ptr()
        return observation.clone() if is_view else observation, features.mask(rows), *extras


def picked(table: Tensor, rows: Tensor) -> Tensor:
    """From [seeds, size, width], each seed's own `rows`, which are [seeds, batch]."""
    return table.gather(1, rows.unsqueeze(2).expand(-1, -1, table.shape[2]))
