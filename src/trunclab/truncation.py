"""The rule: what the TD target and the reward function see when an episode ends."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trunclab.errors import TrunclabError
from trunclab.plugins import find


@dataclass(frozen=True)
class Mode:
    """One way to treat a timeout."""

    bootstraps: bool  # the target adds the value of the true next observation
    told_termination: bool = False  # the reward function takes the timeout for a termination
    sees_clock: bool = False  # the remaining time joins the observation
    learned_from: bool = True


MODES = {
    "bootstrap": Mode(bootstraps=True),
    "terminal": Mode(bootstraps=False, told_termination=True),
    "zero_target": Mode(bootstraps=False),
    "fail_reward": Mode(bootstraps=True, told_termination=True),
    "time_aware": Mode(bootstraps=False, sees_clock=True),
    "drop": Mode(bootstraps=True, learned_from=False),
}
SWITCH = {"on": "bootstrap", "off": "terminal"}


def find_mode(name: str) -> Mode:
    mode = MODES[name] if name in MODES else find("truncation_mode", name)
    if not isinstance(mode, Mode):
        raise TrunclabError(f"truncation_mode={name}: must name a trunclab.Mode")
    return mode


class Treatment(NamedTuple):
    """What becomes of each step."""

    bootstraps: NDArray[np.bool_]
    told_termination: NDArray[np.bool_]
    told_timeout: NDArray[np.bool_]
    learned_from: NDArray[np.bool_]


def is_timeout(terminated: ArrayLike, truncated: ArrayLike) -> NDArray[np.bool_]:
    """A step with both flags is a termination: the task ended, limit or no limit."""
    return np.logical_and(truncated, np.logical_not(terminated))


def treat(mode: Mode, terminated: ArrayLike, truncated: ArrayLike) -> Treatment:
    """Apply `mode` to the environment's own flags."""
    terminated = np.asarray(terminated, dtype=bool)
    timeout = is_timeout(terminated, truncated)
    return Treatment(
        bootstraps=~terminated & (~timeout | mode.bootstraps),
        told_termination=terminated | (timeout & mode.told_termination),
        told_timeout=timeout & (not mode.told_termination),
        learned_from=~timeout | mode.learned_from,
    )
