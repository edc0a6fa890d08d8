"""An environment's observations and actions, described in plain values.

An observation of any supported space is stored as one flat row, followed by its action mask if the
task has masks. A policy carries this description, so that it loads without the environment.
"""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trunclab.errors import TrunclabError

MAX_ACTIONS = 65_536
UNBOUNDED = 1e30  # a bound this far is none: some tasks write float32's maximum for infinity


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
    is_stacked: bool = False  # its first axis holds frames that the task's own wrapper stacked

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Spaces:
    parts: tuple[Part, ...]
    dtype: str  # of a row: uint8 keeps images small
    frame_stack: int
    action_counts: tuple[int, ...]  # one number for Discrete, more for MultiDiscrete, none for Box
    action_starts: tuple[int, ...]
    action_shape: tuple[int, ...]
    action_dtype: str
    action_low: tuple[float, ...] = ()  # a Box's bounds, flattened
    action_high: tuple[float, ...] = ()
    masked: bool = False  # the task says which actions each state allows
    # Each element of a discrete action is chosen apart. Otherwise an action is one combination.
    is_factored: bool = False
    mask_key: str | None = None  # where in the observation it says so, if it does there

    @cached_property
    def width(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def row_width(self) -> int:
        return self.width + self.actions * self.masked

    @property
    def is_continuous(self) -> bool:
        return bool(self.action_low)

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The shape of the scores from which a discrete action is chosen, along the last axis."""
        counts = self.action_counts
        return (len(counts), max(counts)) if self.is_factored else (math.prod(counts),)

    @property
    def actions(self) -> int:
        """The number of those scores, or of a Box's dimensions."""
        return len(self.action_low) or math.prod(self.choices)

    @property
    def action_size(self) -> int:
        """How many numbers make one action."""
        return len(self.action_low) or math.prod(self.choices[:-1])

    @cached_property
    def exists(self) -> NDArray[np.bool_]:
        """Which scores stand for a choice. An element with fewer than the most has spare ones."""
        counts = self.action_counts if self.is_factored else self.choices
        return (np.arange(self.choices[-1]) < np.array(counts)[:, None]).reshape(self.choices)

    def joint(self) -> Spaces:
        """For an algorithm that values whole actions."""
        if math.prod(self.action_counts) > MAX_ACTIONS:
            raise TrunclabError(
                f"the task's actions have more than the limit of {MAX_ACTIONS} combinations; "
                "algo=ppo chooses each element apart"
            )
        return replace(self, is_factored=False)

    @property
    def images(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """Each picture's place in `parts`, and the shape of one of its frames."""
        found = []
        for index, part in enumerate(self.parts):
            frame = part.shape[(self.frame_stack > 1) + part.is_stacked :]
            if len(frame) == 2 and min(frame) >= 36:
                frame = (*frame, 1)
            if part.kind != "category" and len(frame) == 3 and sorted(frame)[1] >= 5:
                found.append((index, frame))
        return tuple(found)

    def encode(
        self, observation: Any, row: NDArray[Any], mask: Any = None, is_final: bool = False
    ) -> None:
        """Copy `observation` into `row`, or raise if that would not be the same values.

        `mask` is laid out as the environment gives it. None allows every action, and so does an
        empty one at the end of an episode, whose state may still need a value.
        """
        if type(observation) is np.ndarray and observation.shape == self.plain_shape:
            row[...] = observation
            return
        if type(observation) in (int, np.int64) and int(observation) in self._plain_categories:
            row[0] = observation
            return
        start = 0
        for part in self.parts:
            value = observation
            for key in part.path:
                value = value[key]
            value = np.asarray(value)
            if value.size != part.size or (value.shape != part.shape and _is_permuted(value, part)):
                raise ValueError(f"an observation has shape {value.shape}, not {part.shape}")
            value, stored = value.ravel(), row[start : start + part.size]
            stored[:] = value
            if part.kind == "category":
                _check_categories(value.tolist(), part)
            elif self.dtype == "uint8" and value.dtype.char not in "B?" and (stored != value).any():
                raise ValueError("an observation does not fit its space's uint8 or bool")
            start += part.size
        if self.masked:
            is_inside = mask is None and self.mask_key
            allowed = self.allowed(observation[self.mask_key] if is_inside else mask)
            is_any = allowed.reshape(self.choices).any(axis=-1).all()
            if not (is_any or is_final):
                raise ValueError("an action mask allows no action, though the episode goes on")
            row[start:] = allowed if is_any else self.exists.ravel()

    def allowed(self, mask: Any) -> NDArray[np.bool_]:
        """Which choices `mask` allows. It lists the values of an action's elements in turn."""
        if mask is None:
            return self.exists.ravel()
        flags = np.asarray(np.hstack(mask) if isinstance(mask, tuple) else mask, bool).ravel()
        if flags.size != sum(self.action_counts):
            raise ValueError(
                f"an action mask has {flags.size} entries, not {sum(self.action_counts)}"
            )
        if len(self.action_counts) == 1:
            return flags
        if self.is_factored:
            allowed = self.exists.flatten()
            allowed[self.exists.ravel()] = flags
            return allowed
        elements = np.split(flags, np.cumsum(self.action_counts)[:-1])
        return reduce(np.logical_and.outer, elements).ravel()

    def env_action(self, action: ArrayLike) -> Any:
        """The agent's action, as `env.step` takes it.

        The agent gives a choice's index, or one for each element if they are factored; or for each
        dimension of a Box a number that runs from -1 to 1 between its bounds. A batch of actions,
        [batch, action_size], gives a batch.
        """
        action = np.asarray(action)
        if self.is_continuous:
            centre, radius, low, high = self._action_scale
            scaled = np.minimum(np.maximum(centre + radius * action, low), high)
            if not self.action_dtype.startswith("float"):
                scaled = scaled.round()
            return scaled.astype(self.action_dtype).reshape(action.shape[:-1] + self.action_shape)
        if action.ndim < 2 and not self.action_shape:
            return self.action_starts[0] + int(action.item())
        if not self.is_factored:
            choices = np.atleast_1d(action)[..., 0].astype(int)
            action = np.stack(np.unravel_index(choices, self.action_counts), axis=-1)
        shape = action.shape[:-1] + self.action_shape
        return np.add(action, self.action_starts).reshape(shape).astype(self.action_dtype)

    @cached_property
    def _action_scale(self) -> tuple[NDArray[np.float64], ...]:
        low, high = np.array(self.action_low), np.array(self.action_high)
        has_low, has_high = low > -UNBOUNDED, high < UNBOUNDED
        # Where a bound is missing, the agent's unit is the environment's.
        bottom = np.where(has_low, low, np.where(has_high, high - 2, -1.0))
        top = np.where(has_high, high, bottom + 2)
        return (top + bottom) / 2, (top - bottom) / 2, low, high

    @cached_property
    def plain_shape(self) -> tuple[int, ...] | None:
        """The shape of an array that is a whole row as it stands, if there can be one."""
        part = self.parts[0]
        is_plain = self.dtype == "float32" and part.kind != "category" and not part.path
        return part.shape if is_plain and part.shape == (self.row_width,) else None

    @cached_property
    def _plain_categories(self) -> range:
        """The whole numbers that are a whole row as they stand."""
        part = self.parts[0]
        is_plain = part.kind == "category" and not part.path and self.row_width == 1
        return range(int(part.low[0]), int(part.high[0]) + 1) if is_plain else range(0)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Spaces:
        parts: Any = tuple(Part(**part) for part in values["parts"])
        return cls(**values | {"parts": parts})


def _is_permuted(value: NDArray[Any], part: Part) -> bool:
    """Extra or missing axes of length one are harmless; any other difference is not."""
    return [n for n in value.shape if n != 1] != [n for n in part.shape if n != 1]


def _check_categories(values: list[Any], part: Part) -> None:
    for value, low, high in zip(values, part.low, part.high, strict=True):
        if not (low <= value <= high and value == int(value)):
            raise ValueError(f"the observation {value} is not a whole number from {low} to {high}")
