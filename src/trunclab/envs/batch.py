"""Many environments, stepped together."""

import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from itertools import compress, count
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from trunclab.config import Env
from trunclab.envs.isolation import Globals
from trunclab.envs.make import close, make_env
from trunclab.envs.wrappers import Episodes, action_mask
from trunclab.errors import TrunclabError, explain, where
from trunclab.spaces import Spaces

# One step of one environment.
STEP = np.dtype(
    [
        ("reward", "f8"),  # the environment's own
        ("shaped", "f8"),  # the reward function's
        ("value", "f4"),  # the agent's estimate before the step
        ("lane", "i4"),  # the seed's place in the stack
        ("copy", "i4"),  # which of the seed's environments
        ("t", "i4"),
        ("terminated", "?"),
        ("truncated", "?"),
    ],
    align=True,
)

State = dict[str, NDArray[Any]]


class EnvBatch(ABC):
    """Nothing resets by itself, so `next_observation` is always the true successor."""

    def __init__(self, settings: Env, spaces: Spaces, lanes: int) -> None:
        self.name = settings.name
        self.observation = np.zeros((lanes, spaces.row_width), spaces.dtype)
        self.next_observation = np.zeros_like(self.observation)
        self.actions = np.zeros((lanes, spaces.action_size), np.float32)  # in the agent's units
        self.steps = np.zeros(lanes, STEP)
        self.steps["lane"] = np.arange(lanes)
        self.playing = np.zeros(lanes, bool)
        self.faults: dict[int, str] = {}  # why a lane stopped for good
        self.heartbeat: Callable[[], object] = lambda: None  # called all through a long restore

    @abstractmethod
    def reset(self, lane: int, seed: int) -> None:
        """Start an episode and fill the lane's `observation`."""

    @abstractmethod
    def step(self) -> None:
        """Take `actions` in each playing lane; fill reward, flags and next observation."""

    @abstractmethod
    def state(self, lane: int) -> State: ...

    @abstractmethod
    def restore(self, lane: int, state: State) -> bool:
        """Return to `state`, and say whether it is exactly as it was."""

    def close(self) -> None:  # noqa: B027
        """Let go of any environments."""

    def fail(self, lane: int, why: str) -> None:
        self.faults.setdefault(lane, why)
        self.playing[lane] = False


class GymBatch(EnvBatch):
    """Any Gymnasium environment.

    Its state is restored by replaying its actions, never by pickle: a pickle runs code when it is
    loaded, and Box2D's and Atari's come back without their state.
    """

    def __init__(
        self, settings: Env, spaces: Spaces, seeds: Sequence[int], limit: int | None = None
    ) -> None:
        super().__init__(settings, spaces, len(seeds))
        self.spaces = spaces
        self._make = lambda lane: make_env(settings, seeds[lane], limit)
        self._lanes: dict[int, _Lane] = {}  # opened at their first reset
        self._outer = Globals(0)
        self._rows = list(self.next_observation)
        self._box = spaces.is_continuous
        self._choices = [] if self._box else [*map(spaces.env_action, range(spaces.actions))]
        # Memory views, because one element costs several times as much through NumPy.
        self._playing, self._actions = self.playing.data, self.actions.data
        self._row_bytes = [row.data for row in self._rows]
        self._reward, self._terminated, self._truncated = cast(
            Any, [self.steps[field].data for field in ("reward", "terminated", "truncated")]
        )

    def reset(self, lane: int, seed: int) -> None:
        self._each(self._reset, [lane], seed)

    def step(self) -> None:
        self._step_lanes([*compress(count(), self._playing)])

    def state(self, lane: int) -> State:
        history = self._lanes[lane].history if lane in self._lanes else _History()
        return {name: np.array(value) for name, value in vars(history).items()}

    def restore(self, lane: int, state: State) -> bool:
        """Play the whole history again, since a task may carry anything between episodes."""
        self._close(lane)
        exact = self._replays(lane, state)
        if self.faults.pop(lane, None):
            self._close(lane)
        elif lane in self._lanes:
            self._lanes[lane].history = _History(state)
        return exact

    def close(self) -> None:
        for lane in list(self._lanes):
            self._close(lane)

    def _close(self, lane: int) -> None:
        if lane in self._lanes:
            close(self._lanes.pop(lane).env)

    def _each(self, call: Callable[[int, Any], None], lanes: list[int], argument: Any) -> None:
        """Keep one lane's broken environment from stopping the others."""
        self._outer.save()
        try:
            for lane in lanes:
                try:
                    call(lane, argument)
                except (Exception, SystemExit) as error:
                    self.fail(lane, f"{self.name} failed: {explain(error)}{where(error)}")
        finally:
            self._outer.load()

    def _reset(self, lane: int, seed: int) -> None:
        if lane not in self._lanes:
            env = self._make(lane)
            if any(env.unwrapped is other.env.unwrapped for other in self._lanes.values()):
                raise TrunclabError("it must return a new environment at every call")
            self._lanes[lane] = _Lane(env, seed)
        own, row = self._lanes[lane], self.observation[lane]
        own.globals.load()
        observation, info = own.env.reset(seed=seed)
        mask = action_mask(own.env, info) if self.spaces.masked else None
        own.globals.save()
        self.spaces.encode(observation, row, mask)
        history = own.history
        history.seeds.append(seed)
        history.starts.append(len(history.actions))
        history.checksums.append(zlib.crc32(row.data))

    def _step_lanes(self, lanes: list[int]) -> None:
        self._numbers: Any = self._actions.tolist()
        self._each(self._step, lanes, self.spaces.env_action(self.actions) if self._box else None)

    def _step(self, lane: int, box_actions: Any) -> None:
        own, spaces, numbers = self._lanes[lane], self.spaces, self._numbers[lane]
        if self._box:
            action = box_actions[lane, ...]
        elif type(action := self._choices[int(numbers[0])]) is not int:
            action = action.copy()  # an environment may change it in place
        own.globals.load()
        observation, reward, terminated, truncated, info = own.env.step(action)
        mask = action_mask(own.env, info) if spaces.masked else None
        own.globals.save()
        self._reward[lane] = reward = float(reward.item() if type(reward) is np.ndarray else reward)
        self._terminated[lane] = terminated = bool(terminated)
        self._truncated[lane] = truncated = bool(truncated)
        spaces.encode(observation, self._rows[lane], mask, terminated or truncated)
        history = own.history
        history.actions.fromlist(numbers)
        checksums, seen = history.checksums, zlib.crc32(self._row_bytes[lane])
        checksums[-1] = hash((checksums[-1], seen, reward, terminated, truncated))

    def _replays(self, lane: int, state: State) -> bool:
        episodes = np.split(state["actions"], state["starts"][1:])
        for seed, actions, checksum in zip(
            state["seeds"], episodes, state["checksums"], strict=False
        ):
            self.reset(lane, int(seed))
            ended = False
            for action in actions.reshape(-1, self.spaces.action_size):
                if ended or lane in self.faults:
                    return False
                self.heartbeat()
                self.actions[lane] = action
                self._step_lanes([lane])
                ended = self._terminated[lane] or self._truncated[lane]
            if lane in self.faults or self._lanes[lane].history.checksums[-1] != checksum:
                return False
        return True


class _Lane:
    def __init__(self, env: Episodes, first_seed: int) -> None:
        self.env, self.globals, self.history = env, Globals(first_seed), _History()


class _History:
    """What one environment was asked to do, and a checksum of its answers in each episode."""

    def __init__(self, state: State | None = None) -> None:
        self.actions = array("f")
        self.seeds, self.starts, self.checksums = array("q"), array("q"), array("q")
        for name, values in vars(self).items() if state else ():
            values.frombytes(state[name].astype(values.typecode).tobytes())  # type: ignore[index]
