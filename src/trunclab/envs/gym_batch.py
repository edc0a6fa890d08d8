"""A batch of any Gymnasium environment."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import compress, count
from typing import Any
from zlib import crc32

import numpy as np
from numpy import ndarray

from trunclab.config.schema import Env
from trunclab.envs.batch import EnvBatch, State
from trunclab.envs.isolation import Globals, module_generators
from trunclab.envs.make import close, make_env
from trunclab.envs.spaces import Spaces
from trunclab.envs.state import Digests, attribute_digests, digest, inherit, statistics
from trunclab.envs.wrappers import Episodes, action_mask, layers
from trunclab.errors import TrunclabError, explain, where

SHORT_REPLAYS = (1, 2, 8)  # episodes; more than one overwrites what the last left behind
EPISODES_TO_TELL_COPIES_APART = 10


class GymBatch(EnvBatch):
    """Its state is restored by replaying its actions, never by pickle: a pickle runs code when it
    is loaded, and Box2D's and Atari's come back without their state.
    """

    def __init__(self, settings: Env, spaces: Spaces, seeds: Sequence[int]) -> None:
        super().__init__(settings, spaces, len(seeds))
        self.settings, self.spaces, self._seeds = settings, spaces, seeds
        self._members: dict[int, _Member] = {}  # opened at their first reset
        self._training: GymBatch | None = None
        self._takes_over = False
        self._limit: int | None = None
        self._shared: list[Any] = []  # the generators of the task's modules
        self._outer = Globals()
        success = "success" if "success" in settings.log_info else "is_success"
        self._logged = [success, *(key for key in settings.log_info if key != "success")]
        self._box = spaces.is_continuous
        self._choices = (
            []
            if self._box or spaces.is_factored
            else [*map(spaces.env_action, range(spaces.actions))]
        )
        # Memory views, because one element costs several times as much through NumPy.
        self._playing, self._actions = self.playing.data, self.actions.data
        self._rows = [(row, row.data) for row in self.next_observation]
        self._outcomes: list[Any] = [
            self.steps[field].data for field in ("reward", "terminated", "truncated")
        ]
        _, self._terminated, self._truncated = self._outcomes

    def reset(self, index: int, seed: int) -> None:
        if index not in self._members:
            self._guarded(self._open, index)
        if index in self._members and index not in self.faults:
            self._guarded(self._reset, index, seed)

    def step(self) -> None:
        self._step_members([*compress(count(), self._playing)])

    def mirror(self, training: EnvBatch, takes_over: bool) -> None:
        if isinstance(training, GymBatch):
            self._training, self._takes_over = training, takes_over

    def begin(self, limit: int | None) -> None:
        self._limit = limit
        for own in self._members.values():
            self._begin(own)

    def state(self, index: int) -> State:
        own = self._members.get(index)
        state = {k: np.array(v) for k, v in vars(own.history if own else _History()).items()}
        return state | {"digest": np.frombuffer(own.digest() if own else b"", np.uint8)}

    def restore(self, index: int, state: State) -> bool:
        """Replay the last episode. Only if that leads to another state did earlier ones matter."""
        episodes, wanted = len(state["seeds"]), state["digest"].tobytes()
        for first in [episodes - n for n in SHORT_REPLAYS if wanted and n < episodes] + [0]:
            if index in self._members:
                self._members.pop(index).close(may_be_saved=False)
            self.faults.pop(index, None)
            if self._replays(index, state, first) and (
                not first or self._members[index].digest() == wanted
            ):
                if episodes:
                    self._members[index].history = _History(state)
                return True
        self.faults.pop(index, None)
        return False

    def statistics(self, index: int) -> State:
        own = self._members.get(index)
        return statistics(own.env, own.at_first) if own else {}

    def close(self) -> None:
        for own in self._members.values():
            own.close(may_be_saved=not self._training)

    def _guarded(self, call: Callable[..., None], index: int, *arguments: Any) -> None:
        self._outer.save()
        try:
            call(index, *arguments)
        except (Exception, SystemExit) as error:
            self._failed(index, error)
        finally:
            self._outer.load()

    def _failed(self, index: int, error: BaseException) -> None:
        """One broken environment does not stop the others."""
        self.fail(index, f"{self.name} failed: {explain(error)}{where(error)}")

    def _open(self, index: int) -> None:
        training, source = self._training, None
        if training:
            source = training._members.get(index * len(training.steps) // len(self.steps))
        if source and self._takes_over:
            env = source.hand_over()
        else:
            env = make_env(self.settings, self._seeds[index])
        if any(env.unwrapped is other.env.unwrapped for other in self._members.values()):
            raise TrunclabError("it must return a new environment at every call")
        if not self._members:
            self._shared = module_generators(map(type, layers(env)))
            self._outer = Globals(self._shared)
        own = self._members[index] = _Member(env, self._shared)
        if training and source and not self._takes_over:
            is_same_task, at_first = self.settings == training.settings, source.at_first
            self.reset(index, source.history.seeds[0] if source.history.seeds else 0)
            if is_same_task and attribute_digests(env) != at_first:
                # No seed fixes what its constructor draws. That is copied if it matters in play.
                history = {name: np.array(each) for name, each in vars(source.history).items()}
                ended = min(len(source.history.seeds) - 1, EPISODES_TO_TELL_COPIES_APART)
                at_first = at_first if self._replays(index, history, 0, ended) else {}
                self.reset(index, 0)  # a wrapper that is given a state may go on from this one
            inherit(env, source.env, at_first, is_same_task)
        self._begin(own)

    def _begin(self, own: _Member) -> None:
        own.env.cut_at(self._limit or own.usual_limit)
        if own.env.meter:
            own.env.meter.void()

    def _reset(self, index: int, seed: int) -> None:
        own, row = self._members[index], self.observation[index]
        last_info = dict(own.info) if isinstance(own.info, Mapping) else {}
        logged = [_number(last_info, key) for key in self._logged]
        own.globals.seed(seed)
        observation, own.info = own.env.reset(seed=seed)
        mask = action_mask(own.env, own.info) if self.spaces.masked else None
        own.globals.save()
        self.endings[index] = *own.env.score(last_info, self._terminated[index]), *logged
        self.spaces.encode(observation, row, mask)
        history = own.history
        if not history.seeds and not self._training:
            own.at_first = attribute_digests(own.env)
        history.seeds.append(seed)
        history.starts.append(len(history.actions))
        history.checksums.append(crc32(row.data))

    def _step_members(self, indices: list[int]) -> None:
        """This is trunclab's cost for each step of a user's task, so it makes few calls."""
        spaces, members, is_masked = self.spaces, self._members, self.spaces.masked
        rewards, terminations, truncations = self._outcomes
        numbers: Any = self._actions.tolist()
        box_actions = spaces.env_action(self.actions) if self._box else None
        plain_shape, choices = spaces.plain_shape, self._choices
        self._outer.save()
        try:
            for index in indices:
                own, (row, row_bytes) = members[index], self._rows[index]
                try:
                    if box_actions is not None:
                        action = box_actions[index, ...]
                    elif not choices:
                        action = spaces.env_action(numbers[index])
                    elif type(action := choices[int(numbers[index][0])]) is not int:
                        action = action.copy()  # an environment may change it in place
                    own.globals.load()
                    observation, reward, terminated, truncated, own.info = own.env.step(action)
                    mask = action_mask(own.env, own.info) if is_masked else None
                    own.globals.save()
                    rewards[index] = reward = float(
                        reward.item() if type(reward) is ndarray else reward
                    )
                    terminations[index] = terminated = bool(terminated)
                    truncations[index] = truncated = bool(truncated)
                    if type(observation) is ndarray and observation.shape == plain_shape:
                        row[...] = observation
                    else:
                        spaces.encode(observation, row, mask, terminated or truncated)
                except (Exception, SystemExit) as error:
                    self._failed(index, error)
                    continue
                own.history.actions.fromlist(numbers[index])
                sums = own.history.checksums
                sums[-1] = hash((sums[-1], crc32(row_bytes), reward, terminated, truncated))
        finally:
            self._outer.load()

    def _replays(self, index: int, state: State, first: int, end: int | None = None) -> bool:
        """Whether a new environment answers as the old one did, in those episodes."""
        bounds = [*state["starts"][first:], len(state["actions"])]
        for episode, seed in enumerate(state["seeds"][first:end].tolist()):
            self.reset(index, seed)
            actions, ended = state["actions"][bounds[episode] : bounds[episode + 1]], False
            for action in actions.reshape(-1, self.spaces.action_size):
                if ended or index in self.faults:
                    return False
                self.heartbeat()
                self.actions[index] = action
                self._step_members([index])
                ended = self._terminated[index] or self._truncated[index]
            checksum = state["checksums"][first + episode]
            if index in self.faults or self._members[index].history.checksums[-1] != checksum:
                return False
        return True


def _number(info: Mapping[str, Any], key: str) -> float:
    if (value := info.get(key)) is None:
        return math.nan
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        if key == "is_success":  # nobody asked for it
            return math.nan
        raise TrunclabError(f'info["{key}"] must be one number to be logged, and is {value!r:.60}')
    return float(np.asarray(value).item())


class _Member:
    def __init__(self, env: Episodes, shared: list[Any]) -> None:
        self.env, self.globals, self.history = env, Globals.private(shared), _History()
        self.info: Any = None
        self.usual_limit = env.limit
        self.at_first: Digests = {}  # after its first reset
        self._last_digest: bytes | None = None  # once the environment is no longer its own

    def digest(self) -> bytes:
        return digest(self.env) if self._last_digest is None else self._last_digest

    def hand_over(self) -> Episodes:
        self._last_digest = self.digest()
        return self.env

    def close(self, may_be_saved: bool) -> None:
        if self._last_digest is None:
            self._last_digest = self.digest() if may_be_saved else b""
            close(self.env)


class _History:
    """What one environment was asked to do, and a checksum of its answers in each episode."""

    def __init__(self, state: State | None = None) -> None:
        self.actions = array("f")
        self.seeds, self.starts, self.checksums = array("q"), array("q"), array("q")
        for name, values in vars(self).items() if state else ():
            values.frombytes(state[name].astype(values.typecode).tobytes())  # type: ignore[index]
