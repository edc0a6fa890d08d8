"""Evaluation. It has environments and random streams of its own, and changes nothing."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.envs.batch import STEP
from trunclab.envs.classic import make_batch
from trunclab.parts import Agent, Rollout, Seen, at_random, evaluating
from trunclab.run.exact import ExactValues
from trunclab.run.masks import KnownMasks
from trunclab.run.pay import Payer
from trunclab.run.player import Player
from trunclab.streams import Draws, Stream
from trunclab.truncation import MODES, is_timeout

Array = NDArray[Any]
Tell = Callable[[int, str], None]  # something about a lane
Act = Callable[[Seen], Array]
DEFAULT_LIMIT = 10_000  # ends evaluation episodes of a task that has no limit
VALUED_STEPS = 1_000  # of each value rollout of such a task
NEGLIGIBLE_DISCOUNT = 0.01
LONGEST_HORIZON = 5_000
RANDOM_EPISODES = 10


class Evaluator:
    def __init__(self, agent: Agent, masks: KnownMasks, note: Tell) -> None:
        self.agent, self.setup, self.config = agent, agent.setup, agent.config
        self.note = note
        self.limit = self.config.env.step_limit
        self.exact = ExactValues.of(agent, masks)

    def evaluate(self, lanes: Array) -> tuple[Array, dict[int, str]]:
        """A row for each lane with the measured columns of evaluations.csv, and what failed."""
        faults: dict[int, str] = {}
        with evaluating(self.agent.network):
            returns = self._returns(
                lambda seen: self.agent.act(seen, None), lanes, self.config.eval.episodes,
                self.config.eval.time_limit or self.limit, faults,
            )  # fmt: skip
            predicted, obtained = self._values(lanes & ~np.isin(range(len(lanes)), list(faults)))
            error = self.exact.errors() if self.exact else np.full(len(lanes), np.nan)
        return np.column_stack([*returns, predicted, obtained, predicted - obtained, error]), faults

    def random_returns(self, lanes: Array) -> dict[str, Array]:
        """What acting at random scores, at the evaluation's limit and at the training limit."""
        episodes, scores = min(self.config.eval.episodes, RANDOM_EPISODES), {}
        limits = {
            "random_return": self.config.eval.time_limit or self.limit,
            "random_training_return": self.limit,
        }
        for limit in set(limits.values()):
            draws = Draws(self.config.seeds, Stream.EVALUATION_ACTIONS)
            faults: dict[int, str] = {}
            act = partial(at_random, draws=draws)
            scores[limit] = self._returns(act, lanes, episodes, limit, faults)[0]
            scores[limit][list(faults)] = np.nan
        return {name: scores[limit] for name, limit in limits.items()}

    def _returns(
        self, act: Act, lanes: Array, episodes: int, limit: int | None, faults: dict[int, str]
    ) -> Array:
        """Mean return and length over exactly that many whole episodes."""
        totals = np.zeros((2, len(lanes)))
        with closing((player := self._player(limit or DEFAULT_LIMIT)).envs):
            for rollout in player.play(act, lanes, episodes=episodes):
                np.add.at(totals[0], rollout.steps["lane"], rollout.steps["reward"])
                np.add.at(totals[1], rollout.steps["lane"], 1.0)
        faults |= player.faults
        return totals / episodes

    def _values(self, lanes: Array) -> Array:
        """Mean value, and mean discounted return that followed, of the states within the limit.

        A `time_aware` agent's future ends at the limit. Any other is taken to estimate the task
        without a limit, so it plays on until the discount has made the rest negligible.
        """
        if not (self.config.eval.value_episodes and lanes.any()):
            return np.full((2, len(lanes)), np.nan)
        gamma, has_deadline = self.config.train.gamma, self.setup.mode.has_deadline
        valued, horizon = self.limit or VALUED_STEPS, _horizon(gamma)
        limit = valued if has_deadline else valued + int(min(horizon, LONGEST_HORIZON))
        faults: dict[int, str] = {}
        steps = np.concatenate([np.zeros(0, STEP), *self._valued_steps(lanes, limit, faults)])
        means = _value_means(steps, len(lanes), gamma, valued, has_deadline)

        # An environment need not work past its own limit, so this costs only the measurement.
        whys = {lane: f"past the time limit {why}" for lane, why in faults.items()}
        is_cut = is_timeout(steps["terminated"], steps["truncated"])
        is_cut &= steps["t"] + 1 < valued + horizon
        for lane in steps["lane"][is_cut & (not has_deadline)].tolist():
            whys.setdefault(lane, "an episode was cut off while its future still counted")
        for lane, why in whys.items():
            means[:, lane] = np.nan
            self.note(lane, f"value bias was not measured, because {why}")
        return means

    def _valued_steps(self, lanes: Array, limit: int, faults: dict[int, str]) -> Iterator[Array]:
        """Steps of the policy that the agent's values speak of, each with its state's value."""
        agent, player = self.agent, self._player(limit)
        draws = Draws(self.config.seeds, Stream.EVALUATION_ACTIONS)
        scale, now = self.setup.features.reward_scale.cpu().numpy(), player.envs.steps
        pay = Payer(self.config.reward, self.setup.spaces)

        def act(seen: Seen) -> Array:
            now["value"] = (agent.value(seen) * scale)[:, 0]
            now["shaped"] = (agent.bonus(seen) * scale)[:, 0]
            return agent.act(seen, draws if agent.values_exploration else None)

        with closing(player.envs):
            for played in player.play(act, lanes, episodes=self.config.eval.value_episodes):
                rollout: Rollout = replace(
                    played, mode=MODES["bootstrap"], steps=played.steps.copy()
                )
                faults |= pay(rollout)
                rollout.steps["shaped"] += played.steps["shaped"]
                yield rollout.steps
        faults |= player.faults

    def _player(self, limit: int) -> Player:
        envs = make_batch(self.config.env, self.setup.spaces, self.config.seeds, limit)
        return Player(self.setup, envs, limit, Stream.EVALUATION)


def _horizon(gamma: float) -> float:
    if not 0 < gamma < 1:
        return math.inf if gamma else 1
    return math.ceil(math.log(NEGLIGIBLE_DISCOUNT, gamma))


@njit(cache=True, error_model="numpy")
def _value_means(steps: Array, lanes: int, gamma: float, valued: int, has_deadline: bool) -> Array:
    future, sums, counts = np.zeros(lanes), np.zeros((2, lanes)), np.zeros(lanes)
    for step in steps[::-1]:
        lane = step.lane
        if step.terminated or (step.truncated and has_deadline):
            future[lane] = step.shaped
        elif step.truncated:
            future[lane] = step.value  # nothing later was seen, so the estimate stands in
            continue
        else:
            future[lane] = step.shaped + gamma * future[lane]
        if step.t < valued:
            sums[0, lane] += step.value
            sums[1, lane] += future[lane]
            counts[lane] += 1
    return sums / counts
