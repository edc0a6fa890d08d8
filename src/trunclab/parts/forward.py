"""What an agent sees, and running a network on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.parts.repeat import Repeated
from trunclab.parts.setup import Setup
from trunclab.spaces import Spaces

Array = NDArray[Any]


class Seen:
    """Some observations of each seed, in arrays that their owner changes in place."""

    def __init__(self, spaces: Spaces, rows: Array, t: Array) -> None:
        self.spaces = spaces
        self.rows = rows  # [seeds, batch, row_width]: each flat observation, then any action mask
        self.t = t  # [seeds, batch]: steps so far in the episode
        self.mask = rows[..., spaces.width :]  # without a mask its last axis is empty
        self.lanes: Array | None = None  # the seeds whose answers are wanted, if not all
        self.forwards: dict[Forward, Repeated] = {}

    @classmethod
    def empty(cls, spaces: Spaces, seeds: int, batch: int) -> "Seen":
        rows = np.zeros((seeds, batch, spaces.row_width), spaces.dtype)
        return cls(spaces, rows, np.zeros((seeds, batch), np.int64))

    def allowed(self, scores: Array) -> Array:
        """A score for each action, with minus infinity for those that are masked."""
        return np.where(self.mask, scores, -np.inf) if self.spaces.masked else scores


class Forward:
    """Makes a torch function of features into one from `Seen` to arrays, with no gradient.

    It may give a tensor or a tuple of them. The next call reuses their memory.
    """

    holds = ("function",)  # where a checkpoint looks for more variables

    def __init__(self, setup: Setup, function: Callable[[torch.Tensor], Any]) -> None:
        self.setup, self.function = setup, function

    def __call__(self, seen: Seen) -> Any:
        if self not in seen.forwards:
            seen.forwards[self] = self._bind(seen.rows, seen.t)
        return seen.forwards[self](seen.lanes)

    def _bind(self, *arrays: Array) -> Repeated:
        setup = self.setup

        @torch.no_grad()
        def compute() -> Any:
            inputs = (torch.from_numpy(each).to(setup.config.device) for each in arrays)
            features = setup.features(*inputs)
            # Floats may be a view of the observations, which work in place must not change.
            outputs = self.function(features.clone() if arrays[0].dtype.kind == "f" else features)
            return _each(lambda x: x.detach().cpu(), outputs)

        return Repeated(
            compute, setup.acts_fast, setup.obstacles, partial(_each, torch.Tensor.numpy)
        )


def _each(function: Callable[[torch.Tensor], Any], outputs: Any) -> Any:
    return tuple(map(function, outputs)) if isinstance(outputs, tuple) else function(outputs)
