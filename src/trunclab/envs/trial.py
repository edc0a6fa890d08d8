"""Play one environment with no learner, to find out what it does."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from trunclab.envs.spaces import Spaces
from trunclab.envs.wrappers import NO_LIMIT, Episodes, action_mask, limit_wrappers, plain_limit

Row = NDArray[Any]
Action = int | tuple[float, ...]  # in the agent's units
Chooser = Callable[[Row], Action | None]  # None stops the play
# The chance of repeating an action, by episode. Holding one reaches what dithering does not.
STICKINESS = (0.0, 0.0, 0.9, 1.0)
LONGEST_OWN_LIMIT = 3_000
SEARCH_STEPS = 300  # a reset counts as 5
AGREEING_EPISODES = 4
PACED_EPISODES, PACED_STEPS = 12, 8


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
        if last is None or rng.random() >= stickiness or spaces.masked:
            if spaces.is_continuous:
                last = tuple(rng.uniform(-1, 1, spaces.actions).tolist())
            else:
                scores = rng.random(spaces.choices)
                if last is not None and spaces.masked and rng.random() < stickiness:
                    np.put_along_axis(scores, np.array(last)[..., None], 1, axis=-1)
                allowed = (
                    row[spaces.width :].reshape(scores.shape) if spaces.masked else spaces.exists
                )
                choice = np.where(allowed, scores, -1).argmax(axis=-1).tolist()
                last = tuple(choice) if spaces.is_factored else choice
        return last

    return choose


def set_limit(env: Episodes, spaces: Spaces) -> int | None:
    """The agent's step on which the settings or the task's wrappers end an episode."""
    limit = env.limit or plain_limit(env.stack) or _paced_limit(env, spaces)
    limit = min(limit or NO_LIMIT, env.timeout_at or NO_LIMIT)
    return limit if limit < NO_LIMIT else None


def _paced_limit(env: gym.Env, spaces: Spaces) -> int | None:
    """The agent's step on which a `TimeLimit` fires, if each counts at a steady pace.

    One beneath a frame skip does. One beneath random starts, or episodes of one life, does not.
    """
    if not (limits := limit_wrappers(env)):
        return None
    counts: set[tuple[int, ...]] = set()  # the agent's steps, then each limit's
    at_endings: set[tuple[int, ...]] = set()  # where a frame skip may have been cut short
    for episode in range(PACED_EPISODES):
        played = moments(env, spaces, episode, at_random(spaces, episode))
        for t, moment in enumerate(islice(played, PACED_STEPS)):
            kind = at_endings if moment.terminated or moment.truncated else counts
            kind.add((t, *(each._elapsed_steps for each in limits)))
    rows = np.array(sorted(counts if max(counts)[0] else counts | at_endings))
    steps, start, pace = rows[:, :1], rows[0, 1:], rows[1, 1:] - rows[0, 1:]
    if pace.min() < 1 or (rows[:, 1:] != start + steps * pace).any():
        return None
    left = np.array([each._max_episode_steps for each in limits]) - start
    return max(int(np.ceil(left / pace).min()), 1)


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
