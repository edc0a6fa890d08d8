"""Step every seed's environments in lockstep, with whatever policy is given."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.data.rollout import Rollout
from trunclab.envs.batch import STEP, EnvBatch, State
from trunclab.nn import Setup
from trunclab.streams import Stream, bits, stream_keys

Array = NDArray[Any]
LONGEST_UNLIMITED_EPISODE = 100_000
ROLLOUT_BYTES = 2**18
EPISODES_PER_COPY = 2**40
# `_record` leaves one of these in an environment's `t`, for `_end_episodes`.
_ENDED, _NOT_FINITE = -1, -2


class Collector:
    """Episode n of a seed starts from the n-th number of its stream `starts`, in every cell.

    `envs` holds the same number of copies for each seed, side by side.
    """

    def __init__(self, setup: Setup, envs: EnvBatch, limit: int | None, starts: Stream) -> None:
        self.envs, self._limit, self._heartbeat = envs, limit or 0, setup.heartbeat
        self._stack, envs.heartbeat = setup.stack, setup.heartbeat
        count, seeds = len(envs.steps), len(setup.stack)
        self._copies = copies = count // seeds
        self.t, self.episode, self._last_row = np.zeros((3, count), np.int64)
        self._started = np.zeros(count, bool)
        self._start_keys = stream_keys(setup.config.seeds, starts).repeat(copies)

        self._actions = envs.actions.reshape(seeds, copies, -1)
        # What a policy is to act on: each [seeds, copies, ...], changed in place.
        self.observations = (
            envs.observation.reshape(seeds, copies, -1),
            self.t.reshape(seeds, copies),
        )
        rows = count * max(4, ROLLOUT_BYTES // envs.observation.nbytes)
        before, after, restarts = np.zeros((3, rows, setup.spaces.row_width), setup.spaces.dtype)
        actions = np.zeros((rows, setup.spaces.action_size), np.float32)
        steps, endings = np.zeros(rows, STEP), np.zeros((rows, envs.endings.shape[1]))
        self._rollout = Rollout(setup.mode, steps, before, actions, after, restarts, endings)

    @property
    def faults(self) -> dict[int, str]:
        """Why a seed's environment stopped for good."""
        faults = self.envs.faults
        return {env // self._copies: faults[env] for env in reversed(faults)} if faults else {}

    def play(
        self, act: Callable[[], Array], seeds: Array, steps: int = 0, episodes: Any = 0
    ) -> Iterator[Rollout]:
        """Play that many steps, or episodes, in each environment of the `seeds`.

        `episodes` may be an array, with a count for each environment.
        """
        envs, rollout, actions = self.envs, self._rollout, self._actions
        envs.playing[:] = seeds.repeat(self._copies)
        if 0 in self._started.tobytes():
            for env in np.flatnonzero(envs.playing & ~self._started).tolist():
                self._start_episode(env)
        self._stack.activate(seeds)
        last_episode = None if steps else self.episode + episodes
        filled, full = 0, len(rollout.steps) - len(envs.steps)

        for _ in range(steps or np.max(episodes) * (self._limit or LONGEST_UNLIMITED_EPISODE)):
            actions[...] = act().reshape(actions.shape)
            envs.step()
            filled, endings = _record(
                envs.steps, envs.playing, envs.observation, envs.actions, envs.next_observation,
                self.t, self._last_row, self._copies, self._limit, filled, rollout.steps,
                rollout.observations, rollout.actions, rollout.next_observations,
            )  # fmt: skip
            if (endings or envs.faults) and not self._end_episodes(last_episode):
                break
            if filled > full:
                yield rollout.rows(slice(filled))
                filled = 0
            self._heartbeat()
        if filled:
            yield rollout.rows(slice(filled))
        for env in envs.playing.nonzero()[0].tolist() if not steps else ():
            envs.fail(
                env,
                f"an episode of {envs.name} did not end in {LONGEST_UNLIMITED_EPISODE} steps; "
                "set env.time_limit, or make train.collect a number of steps",
            )

    def state(self, index: int) -> State:
        own = {"t": self.t, "episode": self.episode, "observation": self.envs.observation}
        return {
            f"{copy}.{name}": value
            for copy, env in enumerate(self._envs_of(index))
            for name, value in ({k: v[env] for k, v in own.items()} | self.envs.state(env)).items()
        }

    def restore(self, index: int, state: State) -> bool:
        """Whether all of the seed's environments returned to their state."""
        for copy, env in enumerate(self._envs_of(index)):
            own = {k.partition(".")[2]: v for k, v in state.items() if k.startswith(f"{copy}.")}
            if not self.envs.restore(env, own):
                return False
            self.episode[env], self.t[env], self._started[env] = own["episode"], own["t"], True
            self.envs.observation[env] = own["observation"]
        return True

    def _envs_of(self, index: int) -> range:
        return range(index * self._copies, (index + 1) * self._copies)

    def _start_episode(self, env: int) -> None:
        position = self.episode[env] + env % self._copies * EPISODES_PER_COPY
        # 31 bits, because some environments pass their seed on to C.
        self.envs.reset(env, int(bits(self._start_keys[env], position)) >> 33)
        self.t[env], self._started[env] = 0, True

    def _end_episodes(self, last_episode: Array | None) -> bool:
        """See to the environments that `_record` marked, and say whether any plays on."""
        envs = self.envs
        for env in (self.t < 0).nonzero()[0].tolist():
            if self.t[env] == _ENDED:
                self.episode[env] += 1
                self._start_episode(env)
                self._rollout.restarts[self._last_row[env]] = envs.observation[env]
                self._rollout.endings[self._last_row[env]] = envs.endings[env]
                if last_episode is not None and self.episode[env] == last_episode[env]:
                    envs.playing[env] = False
                continue
            step = envs.steps[env]
            what = "an observation" if np.isfinite(step["reward"]) else "a reward"
            where = f"at step {step['t']} of episode {self.episode[env] + 1}"
            envs.fail(env, f"{envs.name} returned {what} that is not finite {where}")
            self.t[env] = 0
        if last_episode is None and not envs.faults:
            return True
        return self._stack.activate(envs.playing.reshape(-1, self._copies).any(axis=1))


@njit(cache=True)
def _record(
    steps: Array, playing: Array, observation: Array, action: Array, next_observation: Array,
    t: Array, last_row: Array, copies: int, limit: int, filled: int, all_steps: Array,
    observations: Array, actions: Array, next_observations: Array,
) -> tuple[int, int]:  # fmt: skip
    """Append the step of each playing environment to the rollout, and move it on."""
    endings = 0
    for env in range(len(steps)):
        if not playing[env]:
            continue
        step = steps[env]
        step.t = t[env]
        t[env] += 1
        step.truncated |= t[env] == limit
        all_steps[filled], last_row[env] = step, filled
        all_steps[filled]["seed"], all_steps[filled]["copy"] = divmod(env, copies)
        for i in range(action.shape[1]):
            actions[filled, i] = action[env, i]
        finite = np.isfinite(step.reward)
        for i in range(observation.shape[1]):
            before, after = observation[env, i], next_observation[env, i]
            if step.terminated and not np.isfinite(after):  # no target reads it
                after = before
            observations[filled, i], next_observations[filled, i] = before, after
            observation[env, i] = after
            finite &= np.isfinite(before) & np.isfinite(after)
        filled += finite
        if step.terminated or step.truncated or not finite:
            t[env] = _ENDED if finite else _NOT_FINITE
            endings += 1
    return filled, endings
