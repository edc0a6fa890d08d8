"""One environment for each seed, stepped together."""

import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.config import Env
from trunclab.envs.isolation import OwnGlobalRandomness
from trunclab.envs.make import close, make_env
from trunclab.errors import TrunclabError, explain
from trunclab.spaces import Spaces

# One step of one seed. `lane` is the seed's place in the stack.
STEP = np.dtype(
    [
        ("reward", "f8"),  # the environment's own
        ("shaped", "f8"),  # the reward function's
        ("value", "f4"),  # the highest Q-value before the step
        ("lane", "i4"),
        ("t", "i4"),
        ("action", "i4"),
        ("terminated", "?"),
        ("truncated", "?"),
    ],
    align=True,
)
# Replaying a longer history than this would make resuming as slow as starting again.
FULL_REPLAY_SECONDS = 30.0

State = dict[str, NDArray[Any]]


class EnvBatch(ABC):
    """Nothing resets by itself, so `next_observation` is always the true successor."""

    def __init__(self, settings: Env, spaces: Spaces, lanes: int) -> None:
        self.name = settings.name
        self.observation = np.zeros((lanes, spaces.width), spaces.dtype)
        self.next_observation = np.zeros_like(self.observation)
        self.steps = np.zeros(lanes, STEP)
        self.steps["lane"] = np.arange(lanes)
        self.playing = np.zeros(lanes, bool)
        self.faults: dict[int, str] = {}  # why a lane stopped for good

    @abstractmethod
    def reset(self, lane: int, seed: int) -> None:
        """Start an episode and fill the lane's `observation`."""

    @abstractmethod
    def step(self) -> None:
        """Take `steps["action"]` in each playing lane; fill reward, flags and next observation."""

    @abstractmethod
    def state(self, lane: int) -> State: ...

    @abstractmethod
    def restore(self, lane: int, state: State) -> bool:
        """Return to `state`, and say whether that worked."""

    @abstractmethod
    def close(self) -> None: ...

    def fail(self, lane: int, why: str) -> None:
        self.faults.setdefault(lane, why)
        self.playing[lane] = False


class GymBatch(EnvBatch):
    """Any Gymnasium environment.

    Its state is restored by replaying its actions, never by pickle: a pickle runs code when it is
    loaded, and Box2D's and Atari's come back without their state.
    """

    def __init__(self, settings: Env, spaces: Spaces, lanes: int) -> None:
        super().__init__(settings, spaces, lanes)
        self.settings, self.spaces = settings, spaces
        self.envs = [make_env(settings) for _ in range(lanes)]
        if len({id(env.unwrapped) for env in self.envs}) < lanes:
            raise TrunclabError(f"{settings.name} must return a new environment at every call")
        self.histories = [_History() for _ in range(lanes)]
        self._globals: dict[int, OwnGlobalRandomness] = {}
        self._rows = list(self.next_observation)
        self._actions = [spaces.env_action(index) for index in range(spaces.actions)]
        self._action, self._reward, self._terminated, self._truncated = (
            self.steps[field] for field in ("action", "reward", "terminated", "truncated")
        )

    def reset(self, lane: int, seed: int) -> None:
        self._guarded(self._reset, lane, seed)

    def step(self) -> None:
        actions = self._action.tolist()
        for lane in self.playing.nonzero()[0].tolist():
            self._guarded(self._step, lane, actions[lane])

    def state(self, lane: int) -> State:
        return {name: np.array(value) for name, value in vars(self.histories[lane]).items()}

    def restore(self, lane: int, state: State) -> bool:
        last = len(state["seeds"]) - 1
        # The whole history also restores what an environment carries from episode to episode.
        attempts = [0] if state["seconds"] < FULL_REPLAY_SECONDS else [max(last - 1, 0), 0]
        exact = any(self._replays(lane, state, first) for first in attempts)
        self.histories[lane] = _History.from_state(state)
        return exact

    def close(self) -> None:
        for env in self.envs:
            close(env)

    def _guarded(self, call: Callable[[int, int], None], lane: int, argument: int) -> None:
        """Keep one seed's broken environment from stopping the others."""
        started = perf_counter()
        try:
            self._isolated(call, lane, argument)
        except Exception as error:
            self.fail(lane, f"{self.name} failed: {explain(error)}{_where(error)}")
        self.histories[lane].seconds += perf_counter() - started

    def _isolated(self, call: Callable[[int, int], None], lane: int, argument: int) -> None:
        if lane not in self._globals:  # the first call is a reset, and its argument a seed
            self._globals[lane] = OwnGlobalRandomness(argument)
        if self._globals[lane].is_needed:
            self._globals[lane].run(call, lane, argument)
        else:
            call(lane, argument)

    def _reset(self, lane: int, seed: int) -> None:
        observation, _ = self.envs[lane].reset(seed=seed)
        self.spaces.encode(observation, self.observation[lane])
        history = self.histories[lane]
        history.seeds.append(seed)
        history.starts.append(len(history.actions))
        history.checksums.append(zlib.crc32(self.observation[lane].data))

    def _step(self, lane: int, action: int) -> None:
        env_action = self._actions[action]
        if self.spaces.action_shape:
            env_action = env_action.copy()  # an environment may change it in place
        observation, reward, terminated, truncated, _ = self.envs[lane].step(env_action)
        if type(reward) is not float:
            reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        self._reward[lane] = reward
        self._terminated[lane] = terminated = bool(terminated)
        self._truncated[lane] = truncated = bool(truncated)
        row = self._rows[lane]
        self.spaces.encode(observation, row)
        history = self.histories[lane]
        history.actions.append(action)
        checksums = history.checksums
        checksums[-1] = hash((checksums[-1], zlib.crc32(row.data), reward, terminated, truncated))

    def _replays(self, lane: int, state: State, first: int) -> bool:
        """Play the stored episodes from `first` on in a new environment; did they all repeat?"""
        close(self.envs[lane])
        self._globals.pop(lane, None)
        self.envs[lane] = make_env(self.settings)
        self.histories[lane] = history = _History()
        episodes = np.split(state["actions"], state["starts"][1:])
        for episode in range(first, len(episodes)):
            self._isolated(self._reset, lane, int(state["seeds"][episode]))
            for count, action in enumerate(episodes[episode].tolist(), 1):
                self._isolated(self._step, lane, action)
                ended = self._terminated[lane] or self._truncated[lane]
                if ended and count < len(episodes[episode]):
                    return False
            if history.checksums[-1] != state["checksums"][episode]:
                return False
        return True


class _History:
    """What one environment was asked to do, and a checksum of its answers in each episode."""

    def __init__(self) -> None:
        self.actions = array("H")
        self.seeds, self.starts, self.checksums = array("q"), array("q"), array("q")
        self.seconds = 0.0

    @classmethod
    def from_state(cls, state: State) -> "_History":
        history = cls()
        for name in ("actions", "seeds", "starts", "checksums"):
            getattr(history, name).frombytes(state[name].tobytes())
        history.seconds = float(state["seconds"])
        return history


def _where(error: Exception) -> str:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if trace is None or trace.tb_frame.f_globals.get("__name__", "").startswith("trunclab."):
        return ""
    return f" ({trace.tb_frame.f_code.co_filename}, line {trace.tb_lineno})"
