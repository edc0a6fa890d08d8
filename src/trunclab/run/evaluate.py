"""Evaluation. It has random streams of its own, and changes nothing that training goes on with."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.config import Env
from trunclab.envs.batch import STEP, EnvBatch
from trunclab.envs.classic import make_batch
from trunclab.parts import Agent, Rollout, Seen, at_random, evaluating
from trunclab.run.exact import ExactValues
from trunclab.run.log import info_columns
from trunclab.run.masks import KnownMasks
from trunclab.run.pay import Payer
from trunclab.run.player import LONGEST_UNLIMITED_EPISODE, Player
from trunclab.run.score import Act, Effort, score
from trunclab.run.tally import Tally
from trunclab.streams import Draws, Stream
from trunclab.truncation import MODES, is_timeout

Array = NDArray[Any]
Tell = Callable[[int, str], None]  # something about a lane
DEFAULT_LIMIT = 10_000  # ends evaluation episodes of a task that has no limit
VALUED_STEPS = 1_000  # of each value rollout of such a task
NEGLIGIBLE_DISCOUNT = 0.01
LONGEST_HORIZON = 5_000
# The fewest episodes, and the share of the training steps that more may take.
FINAL, INTERIM, RANDOM = (5, 0.15), (2, 0.05), (5, 0.1)


class Evaluator:
    def __init__(
        self, agent: Agent, masks: KnownMasks, training: EnvBatch, tally: Tally, note: Tell
    ) -> None:
        self.agent, self.setup, self.config = agent, agent.setup, agent.config
        self.training, self.tally, self.note = training, tally, note
        self.limit = self.config.env.step_limit
        self.exact = ExactValues.of(agent, masks)
        self.random_returns: dict[str, Array] = {}  # known after the final evaluation

    def evaluate(
        self, lanes: Array, is_final: bool, share_of_run: float
    ) -> tuple[dict[str, Array], dict[int, str]]:
        """The measured columns of evaluations.csv, and what failed.

        The final one plays the training environments themselves. `share_of_run` is how much of
        training has passed since the last.
        """
        config, is_held_out = self.config, bool(self.config.eval.kwargs)
        if is_final and is_held_out:
            self.training.close()  # some simulators allow one copy at a time
        effort = self._effort(*FINAL if is_final else INTERIM, 1 if is_final else share_of_run)
        if config.eval.episodes != "auto":
            effort = effort._replace(fewest=int(config.eval.episodes), steps=0 * effort.steps)
        with evaluating(self.agent.network), ExitStack() as opened:
            envs = opened.enter_context(self._envs(config.eval_env, is_final and not is_held_out))
            greedy: Act = lambda seen: self.agent.act(seen, None)  # noqa: E731
            player = self._player(envs, config.eval.time_limit)
            columns, faults = score(player, greedy, lanes, effort, info_columns(config))
            lanes = lanes & ~np.isin(range(len(lanes)), list(faults))
            if is_held_out:
                self._play_at_random(envs, lanes, is_final, "random_return")
                envs.close()
                envs = opened.enter_context(self._envs(config.env, takes_over=False))
            predicted, obtained = self._values(envs, lanes)
            error = self.exact.errors() if self.exact else np.full(len(lanes), np.nan)
            if not is_held_out:
                self._play_at_random(envs, lanes, is_final, "random_return")
            self._play_at_random(envs, lanes, is_final, "random_training_return")
        values = {"predicted": predicted, "obtained": obtained, "bias": predicted - obtained}
        return columns | {f"value_{k}": v for k, v in (values | {"error": error}).items()}, faults

    def _play_at_random(self, envs: EnvBatch, lanes: Array, is_final: bool, name: str) -> None:
        """Score a random policy as the greedy one is scored, or as training is."""
        evaluation, found = self.config.eval, self.random_returns
        if not is_final:
            return
        if name == "random_training_return" and not (evaluation.time_limit or evaluation.kwargs):
            found[name] = found["random_return"]
            return
        player = self._player(envs, evaluation.time_limit if name == "random_return" else None)
        act = partial(at_random, draws=Draws(self.config.seeds, Stream.EVALUATION_ACTIONS))
        columns, _ = score(player, act, lanes, self._effort(*RANDOM, 1), [])
        found[name], found[f"{name}_se"] = columns["return"], columns["return_se"]

    def _effort(self, fewest: int, share: float, share_of_run: float) -> Effort:
        steps = self.tally.counts["env_steps"] * share * share_of_run
        return Effort(fewest, steps, self.tally.extremes)

    def _values(self, envs: EnvBatch, lanes: Array) -> Array:
        """Mean value, and mean discounted return that followed, of the states within the limit.

        A `time_aware` agent's future ends at the limit. Any other is taken to estimate the task
        without a limit, so it plays on until the discount has made the rest negligible.
        """
        if not (self.config.eval.value_episodes and lanes.any()):
            return np.full((2, len(lanes)), np.nan)
        gamma, has_deadline = self.config.train.gamma, self.setup.mode.has_deadline
        valued, horizon = self.limit or VALUED_STEPS, _horizon(gamma)
        limit = None if has_deadline else valued + int(min(horizon, LONGEST_HORIZON))
        faults: dict[int, str] = {}
        played = self._valued_steps(self._player(envs, limit), lanes, faults)
        steps = np.concatenate([np.zeros(0, STEP), *played])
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

    def _valued_steps(
        self, player: Player, lanes: Array, faults: dict[int, str]
    ) -> Iterator[Array]:
        """Steps of the policy that the agent's values speak of, each with its state's value."""
        agent = self.agent
        draws = Draws(self.config.seeds, Stream.EVALUATION_ACTIONS)
        scale, now = self.setup.features.reward_scale.cpu().numpy(), player.envs.steps
        pay = Payer(self.config.reward, self.setup.spaces)

        def act(seen: Seen) -> Array:
            now["value"] = (agent.value(seen) * scale)[:, 0]
            now["shaped"] = (agent.bonus(seen) * scale)[:, 0]
            return agent.act(seen, draws if agent.values_exploration else None)

        for played in player.play(act, lanes, episodes=self.config.eval.value_episodes):
            rollout: Rollout = replace(played, mode=MODES["bootstrap"], steps=played.steps.copy())
            faults |= pay(rollout)
            rollout.steps["shaped"] += played.steps["shaped"]
            yield rollout.steps
        faults |= player.faults

    def _envs(self, settings: Env, takes_over: bool) -> closing[EnvBatch]:
        envs = make_batch(settings, self.setup.spaces, self.config.seeds)
        envs.mirror(self.training, takes_over)
        return closing(envs)

    def _player(self, envs: EnvBatch, limit: int | None) -> Player:
        """Without a `limit`, episodes end as they do in training, if they ever do."""
        env = self.config.env
        envs.faults.clear()
        envs.begin(limit)
        longest = max(
            self.limit or 0, DEFAULT_LIMIT if env.time_limit else LONGEST_UNLIMITED_EPISODE
        )
        return Player(self.setup, envs, limit or env.imposed_limit or longest, Stream.EVALUATION)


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
