"""The sizes of a network's layers, known without torch so that a job can be checked and planned."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from trunclab.config import Config
from trunclab.errors import TrunclabError
from trunclab.spaces import Spaces

# [channels, kernel, stride] for large and small pictures.
NATURE_DQN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
MINATAR_DQN = ((16, 3, 1),)


@dataclass(frozen=True)
class Architecture:
    spaces: Spaces
    convolutions: tuple[tuple[int, int, int, int], ...]  # channels in and out, kernel, stride
    widths: tuple[int, ...]  # of the linear layers, from their input to the head's output
    dueling: bool
    clock_limit: int | None  # the time limit, if the network sees the remaining time

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> "Architecture":
        convolutions, inputs = _trunk(config, spaces)
        clock_limit = config.env.step_limit if config.mode.sees_clock else None
        outputs = spaces.actions + config.algo.dueling
        widths = (inputs + bool(clock_limit), *config.algo.hidden, outputs)
        return cls(spaces, convolutions, widths, config.algo.dueling, clock_limit)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Architecture":
        spaces: Any = Spaces.from_dict(values["spaces"])
        return cls(**values | {"spaces": spaces})


def channels_first(frame: tuple[int, ...]) -> bool:
    return frame[0] < min(frame[1:])


def _trunk(config: Config, spaces: Spaces) -> tuple[tuple[tuple[int, int, int, int], ...], int]:
    """The convolutions, and how many numbers reach the first linear layer."""
    layers, frame = config.algo.conv, spaces.image
    if frame is None and layers not in ("auto", ()):
        raise TrunclabError(f"algo.conv needs images, and {config.env.name} has none; use auto")
    if frame is None or not layers:
        return (), sum(
            int(sum(part.high) - sum(part.low)) + part.size
            if part.kind == "category"
            else part.size
            for part in spaces.parts
        )
    channels, *sides = frame if channels_first(frame) else (frame[2], *frame[:2])
    channels *= spaces.frame_stack
    if layers == "auto":
        layers = NATURE_DQN if min(sides) >= 36 else MINATAR_DQN
    convolutions = []
    for outputs, kernel, stride in layers:
        if kernel > min(sides):
            raise TrunclabError(f"algo.conv: a kernel of {kernel} does not fit an image of {sides}")
        convolutions.append((channels, outputs, kernel, stride))
        channels, sides = outputs, [(side - kernel) // stride + 1 for side in sides]
    return tuple(convolutions), channels * math.prod(sides)
