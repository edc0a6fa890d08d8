"""Play epsilon-greedily in every seed's environment, in lockstep."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray

from trunclab.agent.network import QNetwork
from trunclab.config import Config
from trunclab.envs.batch import STEP, State
from trunclab.envs.classic import make_batch
from trunclab.envs.rewards import Step
from trunclab.errors import explain
from trunclab.fast.tape import Tape
from trunclab.streams import Stream, bits, stream_keys, uniform
from trunclab.study.control import Control
from trunclab.truncation import Mode, treat

Array = NDArray[Any]
LONGEST_UNLIMITED_EPISODE = 100_000
ROLLOUT_BYTES = 2**18
DRAWS_PER_ROUND = 2**32
# `_record` leaves one of these in a lane's `t` in place of a step number, for `_end_episodes`.
_ENDED, _NOT_FINITE = -1, -2


class Rollout(NamedTuple):
    """A row for each step, in order for each seed. The next rollout reuses its memory."""

    steps: Array
    observations: Array
    next_observations: Array

    def pay(self, reward: Callable[[Step], Array], mode: Mode) -> dict[int, str]:
        """Fill in `steps["shaped"]`. Returns what went wrong, by lane."""
        steps = self.steps
        try:
            steps["shaped"] = reward(self._as_told(mode))
        except Exception as error:
            lanes = np.unique(steps["lane"]).tolist()
            if len(lanes) == 1:
                return {lanes[0]: f"the reward function failed: {explain(error)}"}
            faults: dict[int, str] = {}
            for lane in lanes:  # one by one, to spare the seeds that it works for
                own = self.rows(steps["lane"] == lane)
                faults |= own.pay(reward, mode)
                steps["shaped"][steps["lane"] == lane] = own.steps["shaped"]
            return faults
        bad = ~np.isfinite(steps["shaped"])
        return {
            int(step["lane"]): f"the reward function returned {step['shaped']} at step {step['t']}"
            for step in (steps[bad][::-1] if bad.any() else ())
        }

    def rows(self, which: Any) -> "Rollout":
        return Rollout(self.steps[which], self.observations[which], self.next_observations[which])

    def _as_told(self, mode: Mode) -> Step:
        """Copies, so that a function that works in place cannot change what is stored."""
        steps = self.steps
        told = treat(mode, steps["terminated"], steps["truncated"])
        return Step(
            reward=steps["reward"].copy(),
            t=steps["t"].astype(int),
            terminated=told.told_termination,
            timeout=told.told_timeout,
            action=steps["action"].copy(),
            observation=self.observations.copy(),
            next_observation=self.next_observations.copy(),
        )


class Player:
    """Episode n of a seed starts from the n-th number of its stream `starts`, in every cell."""

    def __init__(self, config: Config, network: QNetwork, starts: Stream, control: Control) -> None:
        lanes, spaces = len(config.seeds), network.architecture.spaces
        self.envs = envs = make_batch(config.env, replace(spaces, masked=False), config.seeds)
        self.t = np.zeros(lanes, np.int64)
        self.episode = np.zeros(lanes, np.int64)
        self._started = np.zeros(lanes, bool)
        self._control = control
        self._limit = config.env.step_limit or 0
        self._start_keys = stream_keys(config.seeds, starts)
        self._exploration_keys = stream_keys(config.seeds, Stream.EXPLORATION)

        rows = lanes * max(4, ROLLOUT_BYTES // envs.observation.nbytes)
        observations = np.zeros((2, rows, spaces.width), spaces.dtype)
        self._rollout = Rollout(np.zeros(rows, STEP), *observations)

        @torch.no_grad()
        def q_values() -> torch.Tensor:
            inputs = (torch.from_numpy(each[:, None]) for each in (envs.observation, self.t))
            return network(*(each.to(config.device) for each in inputs))[:, 0].cpu()

        self._q_values = Tape(q_values)

    def play_round(
        self, lanes: Array, round_: int, epsilon: float, collect: int | str
    ) -> Iterator[Rollout]:
        # Each round has its own stretch of the stream, however long earlier episodes were.
        position = round_ * DRAWS_PER_ROUND
        if isinstance(collect, int):
            return self.play(lanes, epsilon, position, steps=collect)
        return self.play(lanes, epsilon, position, episodes=1)

    def play(
        self,
        lanes: Array,
        epsilon: float = 0.0,
        position: int = 0,
        steps: int = 0,
        episodes: int = 0,
    ) -> Iterator[Rollout]:
        """Play that many steps or episodes, exploring with the draws from `position` on."""
        envs, rollout, q_values = self.envs, self._rollout, self._q_values.result.numpy()
        envs.playing[:] = lanes
        for lane in (lanes & ~self._started).nonzero()[0].tolist():
            self._start_episode(lane)
        last_episode = self.episode + episodes
        longest = steps or episodes * (self._limit or LONGEST_UNLIMITED_EPISODE)
        filled, full = 0, len(rollout.steps) - len(lanes)

        for draw in range(position, position + longest):
            self._q_values.replay()
            _choose(q_values, epsilon, self._exploration_keys, draw, envs.playing, envs.steps)
            envs.actions[:, 0] = envs.steps["action"]
            envs.step()
            filled, endings = _record(
                envs.steps, envs.playing, envs.observation, envs.next_observation, self.t,
                self._limit, filled, *rollout,
            )  # fmt: skip
            if endings and not self._end_episodes(last_episode if episodes else None):
                break
            if filled > full:
                yield rollout.rows(slice(filled))
                filled = 0
            self._control.abandon_if_overdue()
        if filled:
            yield rollout.rows(slice(filled))
        if episodes:
            self._fail_endless()

    def state(self, lane: int) -> State:
        own = {"t": self.t, "episode": self.episode, "observation": self.envs.observation}
        return {name: each[lane] for name, each in own.items()} | self.envs.state(lane)

    def restore(self, lane: int, state: State) -> bool:
        """Return to `state`. If the environment does not, begin a new episode and return False."""
        self.episode[lane] = state["episode"]
        self._started[lane] = self.envs.restore(lane, state)
        if self._started[lane]:
            self.t[lane], self.envs.observation[lane] = state["t"], state["observation"]
        return bool(self._started[lane])

    def _start_episode(self, lane: int) -> None:
        # 31 bits, because some environments pass their seed on to C.
        self.envs.reset(lane, int(bits(self._start_keys[lane], self.episode[lane])) >> 33)
        self.t[lane], self._started[lane] = 0, True

    def _end_episodes(self, last_episode: Array | None) -> bool:
        """See to the lanes that `_record` marked, and say whether any lane plays on."""
        envs = self.envs
        for lane in (self.t < 0).nonzero()[0].tolist():
            if self.t[lane] == _ENDED:
                self.episode[lane] += 1
                self._start_episode(lane)
                if last_episode is not None and self.episode[lane] == last_episode[lane]:
                    envs.playing[lane] = False
                continue
            step = envs.steps[lane]
            what = "an observation" if np.isfinite(step["reward"]) else "a reward"
            where = f"at step {step['t']} of episode {self.episode[lane] + 1}"
            envs.fail(lane, f"{envs.name} returned {what} that is not finite {where}")
            self.t[lane] = 0
        return bool(np.count_nonzero(envs.playing))

    def _fail_endless(self) -> None:
        for lane in self.envs.playing.nonzero()[0].tolist():
            self.envs.fail(
                lane,
                f"an episode of {self.envs.name} did not end in {LONGEST_UNLIMITED_EPISODE} steps; "
                "set env.time_limit, or make train.collect a number of steps",
            )


@njit(cache=True)
def _choose(
    q_values: Array, epsilon: float, keys: Array, draw: int, playing: Array, steps: Array
) -> None:
    actions = q_values.shape[1]
    for lane in range(len(steps)):
        if playing[lane]:
            best = 0
            for action in range(1, actions):
                if q_values[lane, action] > q_values[lane, best]:
                    best = action
            steps[lane].value = q_values[lane, best]
            u = uniform(keys[lane], draw)
            # Given that u < epsilon, u / epsilon is uniform again and can pick the action.
            steps[lane].action = (
                min(int(u / epsilon * actions), actions - 1) if u < epsilon else best
            )


@njit(cache=True)
def _record(
    steps: Array, playing: Array, observation: Array, next_observation: Array, t: Array, limit: int,
    filled: int, all_steps: Array, observations: Array, next_observations: Array,
) -> tuple[int, int]:  # fmt: skip
    """Append the step of each playing lane to the rollout, and move the lane on."""
    endings = 0
    for lane in range(len(steps)):
        if not playing[lane]:
            continue
        step = steps[lane]
        step.t = t[lane]
        t[lane] += 1
        step.truncated |= t[lane] == limit
        all_steps[filled] = step
        finite = np.isfinite(step.reward)
        for i in range(observation.shape[1]):
            before, after = observation[lane, i], next_observation[lane, i]
            observations[filled, i], next_observations[filled, i] = before, after
            observation[lane, i] = after
            finite &= np.isfinite(before) & np.isfinite(after)
        filled += finite
        if step.terminated or step.truncated or not finite:
            t[lane] = _ENDED if finite else _NOT_FINITE
            endings += 1
    return filled, endings
