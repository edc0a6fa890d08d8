"""An environment's observations and actions, described in plain values.

An observation of any supported space is stored as one flat row. A policy carries this
description, so that it loads without the environment.
"""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Part:
    """One array or number inside an observation."""

    path: tuple[Any, ...]  # its keys through Dict and Tuple spaces
    shape: tuple[int, ...]
    # For each element, the bounds that map to the network's [-1, 1] or [0, 1]; or, in a
    # categorical part, the first and last category. One pair serves all elements that share it.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    kind: str = "number"  # "number" is used as it is; "pixel", "scaled" and "category" are not

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Spaces:
    parts: tuple[Part, ...]
    dtype: str  # of a row: uint8 keeps images small
    frame_stack: int
    action_counts: tuple[int, ...]  # one number for Discrete, more for MultiDiscrete
    action_starts: tuple[int, ...]
    action_shape: tuple[int, ...]
    action_dtype: str

    @property
    def width(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def actions(self) -> int:
        return math.prod(self.action_counts)

    @property
    def image(self) -> tuple[int, ...] | None:
        """The shape of one frame, if the observation is a picture."""
        if len(self.parts) > 1 or self.parts[0].kind == "category":
            return None
        frame = self.parts[0].shape[self.frame_stack > 1 :]
        if len(frame) == 2 and min(frame) >= 36:
            return (*frame, 1)
        return frame if len(frame) == 3 and sorted(frame)[1] >= 5 else None

    def encode(self, observation: Any, row: NDArray[Any]) -> None:
        """Copy `observation` into `row`, or raise if that would not be the same values."""
        start = 0
        for part in self.parts:
            value = observation
            for key in part.path:
                value = value[key]
            value = np.asarray(value)
            if value.size != part.size or (value.shape != part.shape and _is_permuted(value, part)):
                raise ValueError(f"an observation has shape {value.shape}, not {part.shape}")
            value = value.ravel()
            row[start : start + part.size] = value
            if part.kind == "category":
                _check_categories(value.tolist(), part)
            elif self.dtype == "uint8" and value.dtype.char not in "B?" and (row != value).any():
                raise ValueError("an observation does not fit its space's uint8 or bool")
            start += part.size

    def env_action(self, index: int) -> Any:
        """The network's output number `index`, as `env.step` takes it."""
        if not self.action_shape:
            return self.action_starts[0] + index
        digits = np.add(np.unravel_index(index, self.action_counts), self.action_starts)
        return digits.reshape(self.action_shape).astype(self.action_dtype)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Spaces":
        parts: Any = tuple(Part(**part) for part in values["parts"])
        return cls(**values | {"parts": parts})


def _is_permuted(value: NDArray[Any], part: Part) -> bool:
    """Extra or missing axes of length one are harmless; any other difference is not."""
    return [n for n in value.shape if n != 1] != [n for n in part.shape if n != 1]


def _check_categories(values: list[Any], part: Part) -> None:
    for value, low, high in zip(values, part.low, part.high, strict=True):
        if not (low <= value <= high and value == int(value)):
            raise ValueError(f"the observation {value} is not a whole number from {low} to {high}")
