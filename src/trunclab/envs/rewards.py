"""Reward functions: what the agent is paid for a step, as the truncation rule tells it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunclab.config.arguments import keywords, signature
from trunclab.config.plugins import resolve
from trunclab.config.schema import Reward
from trunclab.errors import TrunclabError


class Step(NamedTuple):
    """The argument of a reward function. For a `batched` one, each field has a row a step."""

    reward: Any  # the environment's own
    t: Any  # counts from 0 in the episode
    terminated: Any  # as the mode tells it; never true together with `timeout`
    timeout: Any
    action: Any  # a choice's index, or a Box's numbers in the environment's units
    observation: Any  # flattened
    next_observation: Any


def batched[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a reward function that takes many steps at once, which is faster."""
    function.batched = True  # type: ignore[attr-defined]
    return function


@batched
def native(step: Step, offset: float = 0.0) -> Any:
    return step.reward + offset


@batched
def shaped(step: Step, penalty: float = -100.0) -> Any:
    return np.where(step.terminated, penalty, 1.0 / (step.t + 1.0) ** 2)


def load_reward(settings: Reward) -> Callable[[Step], NDArray[np.float64]]:
    """The configured function, as one that takes many steps."""
    target = resolve("reward.function", settings.function)
    try:
        signature(target).bind(None, **settings.kwargs)
    except TypeError as error:
        raise TrunclabError(
            f"reward.function={settings.function} must take one step and reward.kwargs: {error}"
        ) from None
    function = partial(target, **keywords(target, settings.kwargs, seed=None))
    if getattr(target, "batched", False):
        return function

    def one_by_one(steps: Step) -> NDArray[np.float64]:
        columns = (column.tolist() if column.ndim == 1 else column for column in steps)
        rewards = (function(Step(*step)) for step in zip(*columns, strict=True))
        return np.array([np.asarray(each).item() for each in rewards], float)

    return one_by_one
