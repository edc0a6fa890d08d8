"""The rule: what the TD target and the reward function see when an episode ends."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trunclab.config.plugins import find
from trunclab.errors import TrunclabError

# What a target can bootstrap from: the true next observation, the one before the step, or the
# first of the next episode.
SUCCESSORS = ("next", "last", "reset")
NEXT, LAST, RESET = range(3)


@dataclass(frozen=True)
class Mode:
    """One way to treat a timeout."""

    bootstraps: float  # the share of the successor's value that the target adds; True is all
    told_termination: bool = False  # the reward function takes the timeout for a termination
    sees_clock: bool = False  # the remaining time joins the observation
    learned_from: bool = True
    successor: Literal["next", "last", "reset"] = "next"
    runs_on: bool = False  # an n-step window or GAE's trace goes on into the next episode

    def __post_init__(self) -> None:
        if not 0 <= self.bootstraps <= 1 or self.successor not in SUCCESSORS:
            raise TrunclabError(
                f"a Mode's bootstraps is from 0 to 1, and its successor one of {SUCCESSORS}"
            )

    @property
    def has_deadline(self) -> bool:
        """Does the agent take the limit for a part of the task?"""
        return self.sees_clock and not self.bootstraps


MODES = {
    "bootstrap": Mode(bootstraps=True),
    "terminal": Mode(bootstraps=False, told_termination=True),
    "zero_target": Mode(bootstraps=False),
    "fail_reward": Mode(bootstraps=True, told_termination=True),
    "time_aware": Mode(bootstraps=False, sees_clock=True),
    "drop": Mode(bootstraps=True, learned_from=False),
    "last_value": Mode(bootstraps=True, successor="last"),
    "leak": Mode(bootstraps=True, successor="reset", runs_on=True),
}
SWITCH = {"on": "bootstrap", "off": "terminal"}


def find_mode(name: str) -> Mode:
    mode = MODES[name] if name in MODES else find("truncation_mode", name)
    if not isinstance(mode, Mode):
        raise TrunclabError(f"truncation_mode={name}: must name a trunclab.Mode")
    return mode


class Treatment(NamedTuple):
    """What becomes of each step."""

    bootstraps: NDArray[np.float64]
    told_termination: NDArray[np.bool_]
    told_timeout: NDArray[np.bool_]
    learned_from: NDArray[np.bool_]
    successor: NDArray[np.int64]  # NEXT, LAST or RESET
    runs_on: NDArray[np.bool_]


def is_timeout(terminated: ArrayLike, truncated: ArrayLike) -> NDArray[np.bool_]:
    """A step with both flags is a termination: the task ended, limit or no limit."""
    return np.logical_and(truncated, np.logical_not(terminated))


def treat(mode: Mode, terminated: ArrayLike, truncated: ArrayLike) -> Treatment:
    """Apply `mode` to the environment's own flags."""
    terminated = np.asarray(terminated, dtype=bool)
    timeout = is_timeout(terminated, truncated)
    return Treatment(
        bootstraps=np.where(timeout, float(mode.bootstraps), ~terminated),
        told_termination=terminated | (timeout & mode.told_termination),
        told_timeout=timeout & (not mode.told_termination),
        learned_from=~timeout | mode.learned_from,
        successor=np.where(timeout, SUCCESSORS.index(mode.successor), NEXT),
        runs_on=~terminated & (~timeout | mode.runs_on),
    )
