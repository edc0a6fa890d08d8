"""Evaluation. It has random streams of its own, and changes nothing that training goes on with."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.algorithms import Agent
from trunclab.compiled import njit
from trunclab.config.schema import Env
from trunclab.data.observations import Observations
from trunclab.data.rollout import Rollout
from trunclab.envs.batch import STEP, EnvBatch
from trunclab.envs.classic import make_batch
from trunclab.nn.layers import in_eval_mode
from trunclab.streams import Stream
from trunclab.training.collector import LONGEST_UNLIMITED_EPISODE, Collector
from trunclab.training.exact import ExactValues
from trunclab.training.log import info_columns
from trunclab.training.masks import KnownMasks
from trunclab.training.protocols import Run
from trunclab.training.reward import RewardFunction
from trunclab.training.score import Act, Effort, score
from trunclab.training.tally import Tally
from trunclab.truncation import MODES, is_timeout

Array = NDArray[Any]
DEFAULT_LIMIT = 10_000  # ends evaluation episodes of a task that has no limit
VALUED_STEPS = 1_000  # of each value rollout of such a task
NEGLIGIBLE_DISCOUNT = 0.01
LONGEST_HORIZON = 5_000
# The fewest episodes, and the share of the training steps that more may take.
FINAL, INTERIM, RANDOM = (5, 0.15), (2, 0.05), (5, 0.05)
FEWER_INTERIM_VALUES = 5  # the final evaluation has so many times their value rollouts


class Evaluator:
    def __init__(
        self, agent: Agent, masks: KnownMasks, training: EnvBatch, tally: Tally, runs: Sequence[Run]
    ) -> None:
        self.agent, self.setup, self.config = agent, agent.setup, agent.config
        self.training, self.tally, self.runs = training, tally, runs
        self.limit = self.config.env.step_limit
        self.exact = ExactValues.of(agent, masks)
        self.random_returns: dict[str, Array] = {}  # known after the final evaluation
        # Each evaluation has new environments, but all share these, and so are compiled once.
        self._seen = seen = Observations.empty(self.setup, 1)
        self._greedy, self._exploring = (seen.answerer(agent.act, each) for each in (False, True))
        self._value, self._bonus = seen.answerer(agent.value), seen.answerer(agent.bonus)

    def evaluate(
        self, seeds: Array, is_final: bool, share_of_run: float
    ) -> tuple[dict[str, Array], dict[int, str]]:
        """The measured columns of evaluations.csv, and what failed.

        The final one plays the training environments themselves. `share_of_run` is how much of
        training has passed since the last.
        """
        config, is_held_out = self.config, bool(self.config.eval.kwargs)
        if is_final and is_held_out:
            self.training.close()  # some simulators allow one copy at a time
        effort = self._effort(*FINAL if is_final else INTERIM, 1 if is_final else share_of_run)
        rollouts = config.eval.value_episodes
        if config.eval.episodes != "auto":
            effort = effort._replace(fewest=int(config.eval.episodes), steps=0 * effort.steps)
        elif not is_final:
            rollouts = math.ceil(rollouts / FEWER_INTERIM_VALUES)
        self.setup.stack.rng.seek(-1)
        with in_eval_mode(self.setup.stack.modules), ExitStack() as opened:
            envs = opened.enter_context(self._envs(config.eval_env, is_final and not is_held_out))
            collector = self._collector(envs, config.eval.time_limit)
            greedy = self._playing(collector, self._greedy)
            columns, faults = score(collector, greedy, seeds, effort, info_columns(config))
            seeds = seeds & ~np.isin(range(len(seeds)), list(faults))
            if is_held_out:
                self._play_at_random(envs, seeds, is_final, "random_return")
                envs.close()
                envs = opened.enter_context(self._envs(config.env, takes_over=False))
            predicted, obtained, false_reward, td_error = self._values(envs, seeds, rollouts)
            error = self.exact.errors() if self.exact else np.full(len(seeds), np.nan)
            if not is_held_out:
                self._play_at_random(envs, seeds, is_final, "random_return")
            self._play_at_random(envs, seeds, is_final, "random_training_return")
        values = {"predicted": predicted, "obtained": obtained, "bias": predicted - obtained}
        columns |= {f"value_{k}": v for k, v in (values | {"error": error}).items()}
        return columns | {"false_reward": false_reward, "td_error": td_error}, faults

    def _play_at_random(self, envs: EnvBatch, seeds: Array, is_final: bool, name: str) -> None:
        """Score a random policy as the greedy one is scored, or as training is."""
        evaluation, found = self.config.eval, self.random_returns
        if not is_final:
            return
        if name == "random_training_return" and not (evaluation.time_limit or evaluation.kwargs):
            found[name] = found["random_return"]
            return
        collector = self._collector(
            envs, evaluation.time_limit if name == "random_return" else None
        )
        self.setup.stack.rng.seek(-2)
        act = self._playing(collector, self._at_random)
        columns, _ = score(collector, act, seeds, self._effort(*RANDOM, 1), [])
        found[name], found[f"{name}_se"] = columns["return"], columns["return_se"]

    def _at_random(self) -> Array:
        """Uniform over the allowed actions, or over the Box."""
        spaces = self.setup.spaces
        numbers = self.setup.stack.rng.uniform(1, spaces.actions)
        if spaces.is_continuous:
            return 2 * numbers - 1
        allowed = self._seen.mask if spaces.masked else spaces.exists.ravel()
        return (numbers * allowed).reshape(-1, *spaces.choices).argmax(axis=-1)

    def _playing(self, collector: Collector, policy: Act) -> Act:
        def act() -> Array:
            self._seen.rows[:], self._seen.t[:] = collector.observations
            return policy()

        return act

    def _effort(self, fewest: int, share: float, share_of_run: float) -> Effort:
        steps = self.tally.counts["env_steps"] * share * share_of_run
        return Effort(fewest, steps, self.tally.extremes)

    def _values(self, envs: EnvBatch, seeds: Array, rollouts: int) -> Array:
        """Of the states within the limit: their mean value, the mean discounted return that
        followed, and the root mean squares of `terminal`'s false reward and of the TD error.

        A `time_aware` agent's future ends at the limit. Any other is taken to estimate the task
        without a limit, so it plays on until the discount has made the rest negligible.
        """
        if not (rollouts and seeds.any()):
            return np.full((4, len(seeds)), np.nan)
        gamma, has_deadline = self.config.train.gamma, self.setup.mode.has_deadline
        valued, horizon = self.limit or VALUED_STEPS, _horizon(gamma)
        limit = None if has_deadline else valued + int(min(horizon, LONGEST_HORIZON))
        faults: dict[int, str] = {}
        played = self._valued_steps(self._collector(envs, limit), seeds, rollouts, faults)
        steps = np.concatenate([np.zeros(0, STEP), *played])
        means = _value_means(steps, len(seeds), gamma, valued, has_deadline)
        if has_deadline or not self.limit:
            means[2:] = np.nan

        # An environment need not work past its own limit, so this costs only the measurement.
        whys = {index: f"past the time limit {why}" for index, why in faults.items()}
        is_cut = is_timeout(steps["terminated"], steps["truncated"])
        is_cut &= steps["t"] + 1 < valued + horizon
        for index in steps["seed"][is_cut & (not has_deadline)].tolist():
            whys.setdefault(index, "an episode was cut off while its future still counted")
        for index, why in whys.items():
            means[:, index] = np.nan
            self.runs[index].note(f"value bias was not measured, because {why}")
        return means

    def _valued_steps(
        self, collector: Collector, seeds: Array, rollouts: int, faults: dict[int, str]
    ) -> Iterator[Array]:
        """Steps of the policy that the agent's values speak of, each with its state's value."""
        policy = self._exploring if self.agent.values_exploration else self._greedy
        has_bonus = type(self.agent).bonus is not Agent.bonus
        scale, now = self.setup.features.reward_scale.cpu().numpy(), collector.envs.steps
        pay = RewardFunction(self.config.reward, self.setup.spaces)

        def valued() -> Array:
            now["value"] = (self._value() * scale)[:, 0]
            now["shaped"] = (self._bonus() * scale)[:, 0] if has_bonus else 0
            return policy()

        act = self._playing(collector, valued)
        for played in collector.play(act, seeds, episodes=rollouts):
            rollout: Rollout = replace(played, mode=MODES["bootstrap"], steps=played.steps.copy())
            faults |= pay(rollout)
            rollout.steps["shaped"] += played.steps["shaped"]
            yield rollout.steps
        faults |= collector.faults

    def _envs(self, settings: Env, takes_over: bool) -> closing[EnvBatch]:
        envs = make_batch(settings, self.setup.spaces, self.config.seeds)
        envs.mirror(self.training, takes_over)
        return closing(envs)

    def _collector(self, envs: EnvBatch, limit: int | None) -> Collector:
        """Without a `limit`, episodes end as they do in training, if they ever do."""
        env = self.config.env
        envs.faults.clear()
        envs.begin(limit)
        longest = max(
            self.limit or 0, DEFAULT_LIMIT if env.time_limit else LONGEST_UNLIMITED_EPISODE
        )
        return Collector(self.setup, envs, limit or env.imposed_limit or longest, Stream.EVALUATION)


def _horizon(gamma: float) -> float:
    if not 0 < gamma < 1:
        return math.inf if gamma else 1
    return math.ceil(math.log(NEGLIGIBLE_DISCOUNT, gamma))


@njit(cache=True, error_model="numpy")
def _value_means(steps: Array, seeds: int, gamma: float, valued: int, has_deadline: bool) -> Array:
    """The false reward is gamma V(s') on the step that reaches the limit, and 0 on the others."""
    future, next_value = np.zeros(seeds), np.zeros(seeds)
    sums, counts = np.zeros((4, seeds)), np.zeros(seeds)
    for step in steps[::-1]:
        index = step.seed
        bootstrap, next_value[index] = gamma * next_value[index], step.value
        if step.terminated or (step.truncated and has_deadline):
            future[index], bootstrap = step.shaped, 0.0
        elif step.truncated:
            future[index] = step.value  # nothing later was seen, so the estimate stands in
            continue
        else:
            future[index] = step.shaped + gamma * future[index]
        if step.t < valued:
            sums[0, index] += step.value
            sums[1, index] += future[index]
            sums[2, index] += bootstrap**2 * (step.t + 1 == valued)
            sums[3, index] += (step.shaped + bootstrap - step.value) ** 2
            counts[index] += 1
    means = sums / counts
    means[2:] = np.sqrt(means[2:])
    return means
