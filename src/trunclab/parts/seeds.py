"""The seeds of a stack, and the randomness that belongs to each."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trunclab.parts.repeat import refilled
from trunclab.streams import Draws, Stream, stream_keys


class Seeds:
    """Every method takes the shape for one seed, and puts the seeds before it."""

    def __init__(self, seeds: Sequence[int], device: str = "cpu") -> None:
        self.device = device
        self.draws = Draws(seeds, Stream.NOISE)
        keys = stream_keys(seeds, Stream.WEIGHTS).tolist()
        self._generators = [torch.Generator().manual_seed(key) for key in keys]

    def __len__(self) -> int:
        return len(self._generators)

    def __deepcopy__(self, memo: Any) -> "Seeds":
        return self  # a copied network draws from the same streams

    def parameter(
        self, *shape: int, fill: float | Callable[[Tensor, torch.Generator], Any] = 0.0
    ) -> nn.Parameter:
        """Set to a number, or by `fill(tensor, generator)` for each seed in turn."""
        values = [torch.empty(shape) for _ in self._generators]
        for value, generator in zip(values, self._generators, strict=True):
            fill(value, generator) if callable(fill) else value.fill_(fill)
        return nn.Parameter(torch.stack(values).to(self.device))

    def normal(self, *shape: int) -> Tensor:
        return refilled((len(self), *shape), lambda out: self.draws.fill(out, True), self.device)

    def uniform(self, *shape: int) -> Tensor:
        return refilled((len(self), *shape), lambda out: self.draws.fill(out, False), self.device)
