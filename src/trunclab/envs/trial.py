"""Play one environment with no learner, to find out what it does."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from trunclab.envs.wrappers import action_mask
from trunclab.spaces import Spaces

Row = NDArray[Any]
Action = int | tuple[float, ...]  # in the agent's units
Chooser = Callable[[Row], Action | None]  # None stops the play
# The chance of repeating an action, by episode. Holding one reaches what dithering does not.
STICKINESS = (0.0, 0.0, 0.9, 1.0)
LONGEST_OWN_LIMIT = 3_000
SEARCH_STEPS = 300  # a reset counts as 5
AGREEING_EPISODES = 4


class Moment(NamedTuple):
    """An episode's start, or what an action led to. The next moment reuses `row`."""

    row: Row
    action: Action = 0
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def moments(
    env: gym.Env, spaces: Spaces, seed: int, choose: Chooser, past_termination: bool = False
) -> Iterator[Moment]:
    """One episode, from its start."""
    row = np.empty(spaces.row_width, spaces.dtype)
    observation, info = env.reset(seed=seed)
    spaces.encode(observation, row, action_mask(env, info) if spaces.masked else None)
    yield Moment(row)
    while (action := choose(row)) is not None:
        observation, reward, terminated, truncated, info = env.step(spaces.env_action(action))
        mask = action_mask(env, info) if spaces.masked else None
        spaces.encode(observation, row, mask, bool(terminated or truncated))
        reward = float(np.asarray(reward).item())
        yield Moment(row, action, reward, bool(terminated), bool(truncated))
        if truncated or (terminated and not past_termination):
            return


def at_random(spaces: Spaces, episode: int) -> Chooser:
    """Random allowed actions, which the episode's number fixes."""
    rng, stickiness = np.random.default_rng([episode, 1]), STICKINESS[episode % len(STICKINESS)]
    last: Any = None

    def choose(row: Row) -> Action:
        nonlocal last
        allowed = row[spaces.width :]
        if last is None or rng.random() >= stickiness or (spaces.masked and not allowed[last]):
            if spaces.is_continuous:
                last = tuple(rng.uniform(-1, 1, spaces.actions).tolist())
            elif spaces.masked:
                last = int(rng.choice(np.flatnonzero(allowed)))
            else:
                last = int(rng.random() * spaces.actions)
        return last

    return choose


def own_limit(
    env: gym.Env,
    spaces: Spaces,
    within: int | None,
    heartbeat: Callable[[], None] = lambda: None,
    past_termination: bool = False,
) -> int | None:
    """The one step, up to `within`, at which `env` truncates every episode that gets so far."""
    longest = min(within or LONGEST_OWN_LIMIT, LONGEST_OWN_LIMIT)
    cuts: list[int] = []
    episode = spent = furthest = 0
    while len(cuts) < AGREEING_EPISODES and spent < SEARCH_STEPS + 30 * max(cuts, default=0):
        played = moments(env, spaces, episode, at_random(spaces, episode), past_termination)
        for length, last in enumerate(islice(played, longest + 1)):  # noqa: B007
            heartbeat()
        if last.truncated and (past_termination or not last.terminated):
            cuts.append(length)
        elif length == longest:
            return None
        episode, spent, furthest = episode + 1, spent + length + 5, max(furthest, length)
        if cuts and min(cuts) < furthest:
            return None
    return cuts[0] if len(cuts) == AGREEING_EPISODES else None
