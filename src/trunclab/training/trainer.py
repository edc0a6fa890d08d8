"""The training loop of every algorithm. All the seeds of a stack go through it together."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trunclab.algorithms import Agent
from trunclab.data import ReplayBuffer, RolloutBuffer
from trunclab.data.observations import Observations
from trunclab.data.rollout import Rollout
from trunclab.envs.classic import make_batch
from trunclab.errors import TrunclabError
from trunclab.nn import Update
from trunclab.nn.layers import LEARNING_ONLY, in_eval_mode
from trunclab.nn.normalizer import Normalizer
from trunclab.results.files import RUN_KEYS, TABLES
from trunclab.streams import Stream
from trunclab.training import checkpoint
from trunclab.training.collector import Collector
from trunclab.training.evaluate import Evaluator
from trunclab.training.health import Health
from trunclab.training.independence import Independence
from trunclab.training.log import Log
from trunclab.training.masks import KnownMasks
from trunclab.training.protocols import Control, Run
from trunclab.training.reward import RewardFunction

Array = NDArray[Any]
LOGGED_ROUNDS = 500
FLUSH_SECONDS = 5.0
RESERVED = {*TABLES["training"], *RUN_KEYS} - {"epsilon", "loss", "q_mean"}


class Trainer:
    """Its runs are all new, or all have checkpoints from one round."""

    def __init__(self, agent: Agent, runs: Sequence[Run], control: Control) -> None:
        self.agent, self.runs, self.control = agent, runs, control
        self.setup, self.config = setup, config = agent.setup, agent.config
        setup.begin(0, control.abandon_if_overdue)
        envs = make_batch(
            config.env, setup.spaces, np.repeat(config.seeds, config.train.envs).tolist()
        )
        self.collector = Collector(setup, envs, config.env.imposed_limit, Stream.STARTS)
        self.log, self.masks = Log(config, [run.folder for run in runs]), KnownMasks(setup)
        self.normalizer, self.health = Normalizer(setup), Health(setup)
        self.evaluator = Evaluator(agent, self.masks, envs, self.log.tally, runs)
        self.done = self.evaluated = 0  # rounds, and the last after which it was evaluated
        self.wrapper_statistics: list[dict[str, Array]] = []

        self._reward = RewardFunction(config.reward, setup.spaces)
        self._explore = Observations(setup, *self.collector.observations).answerer(agent.act, True)
        self._learning_only = [x for x in setup.stack.modules if isinstance(x, LEARNING_ONLY)]
        self._updates, self._rollout_buffers = setup.parts_of(Update), setup.parts_of(RolloutBuffer)
        self._buffers: list[Any] = [*setup.parts_of(ReplayBuffer), *self._rollout_buffers]
        self._resumable = False
        self._last_flush = self._last_checkpoint = monotonic()

    def train(self, share_of_job: float) -> None:
        rounds, first = self.config.train.rounds, self.done
        log_every = math.ceil(rounds / LOGGED_ROUNDS)
        self.independence = Independence(self.agent)
        self._evaluate_if_due()  # a stop may have cut an evaluation short
        while (
            self.done < rounds
            and len(self.health.faults) < len(self.runs)
            and not self.control.stopping
        ):
            self._resumable = False  # a round abandoned halfway leaves the last checkpoint standing
            self.independence.begin(self.done)
            metrics = self.play_round()
            self.done += 1
            if self.done % log_every == 0 or self.done == rounds:
                self._log_training(metrics)
            self._resumable = True
            self._evaluate_if_due()
            self._save_if_due()
            self.control.fraction_done += share_of_job / (rounds - first)

    def play_round(self) -> dict[str, Any]:
        """Collect steps with the exploring policy, and learn from them."""
        agent, setup, stack, train = self.agent, self.setup, self.setup.stack, self.config.train
        setup.begin(self.done, self.control.abandon_if_overdue)

        # Each round has its own stretch of every stream, however long earlier episodes were.
        stack.rng.seek(2 * self.done)
        self.normalizer.rescale_observations()
        for buffer in self._rollout_buffers:
            buffer.clear()
        steps = 0 if train.collect == "episode" else int(train.collect) // train.envs
        observed: list[Rollout] = []
        with in_eval_mode(self._learning_only):
            for rollout in self.collector.play(self._explore, stack.healthy, steps, not steps):
                self.health.fail(self._reward(rollout))
                if self.health.faults:
                    rollout = rollout.rows(stack.healthy[rollout.steps["seed"]])
                self.log.add_steps(rollout)
                self.masks.observe(rollout)
                self.normalizer.observe(rollout)
                for buffer in self._buffers:
                    buffer.add(rollout)
                if agent.observes:
                    observed.append(rollout.rows(rollout.treatment.learned_from))
        self.health.fail(self.collector.faults)

        stack.rng.seek(2 * self.done + 1)
        if self.done == 0:  # it was collected with no statistics at all
            self.normalizer.rescale_observations()
        self.normalizer.rescale_rewards()
        if not stack.activate(stack.healthy):
            return {}
        for rollout in observed:
            agent.observe(rollout.transitions(setup))
        metrics = agent.learn() or {}
        for update in self._updates:
            self.health.require_finite(update.is_finite(), "the loss")
        return metrics

    def restore(self) -> dict[int, str]:
        """Returns why any seeds did not return to their state."""
        lost = {}
        for index, run in enumerate(self.runs):
            if not (saved := checkpoint.read_checkpoint(run.folder)):
                continue
            self.done, self.evaluated, _ = saved["trainer"]["marks"].tolist()
            for name, part in self._parts().items():
                part.restore(index, saved.get(name, {}))
            if not checkpoint.restore_agent(self.agent, index, saved["agent"]):
                lost[index] = f"{self.config.algo.name} holds more than its state_dict() restores"
            elif not self.collector.restore(index, saved["collector"]):
                lost[index] = (
                    f"{self.config.env.name} did not reproduce its episodes from their seeds"
                )
        self.setup.begin(max(self.done - 1, 0), self.control.abandon_if_overdue)
        self._resumable = self.done > 0
        return lost

    def save_checkpoints(self) -> None:
        if self._resumable:
            self.independence.check()
        marks = np.array([self.done, self.evaluated, self.setup.stack.is_eager])
        for index in np.flatnonzero(self.health.healthy & self._resumable).tolist():
            states = {name: part.state(index) for name, part in self._parts().items()}
            states["collector"], states["trainer"] = self.collector.state(index), {"marks": marks}
            states["agent"] = checkpoint.agent_state(self.agent, index)
            self.runs[index].record_files()
            checkpoint.write_checkpoint(self.runs[index].folder, states)
        self._last_checkpoint = monotonic()

    def update_counts(self) -> Array:
        """The batches that each seed has drawn; or its rounds, if it keeps its steps itself."""
        if self._buffers and not self.agent.observes:
            return self._buffers[0].batch_counts()
        return self.health.rounds(self.done)

    def _save_if_due(self) -> None:
        now = monotonic()
        if now > self._last_flush + FLUSH_SECONDS:
            self.log.flush()
            self._last_flush = now
        is_due = now > self._last_checkpoint + self.config.checkpoint.seconds
        if (is_due and self.done < self.config.train.rounds) or self.control.save_requested:
            self.save_checkpoints()
            self.control.saved()

    def _evaluate_if_due(self) -> None:
        every, last, healthy = self.config.eval.every, self.config.train.rounds, self.health.healthy
        if self.done != last and (not every or self.done % _period(every, last)):
            return
        if self.evaluated == self.done or not healthy.any():
            return
        self.health.require_finite_weights()
        if self.done == last:  # before the final evaluation plays on the same wrappers
            firsts = range(0, len(self.collector.envs.steps), self.config.train.envs)
            self.wrapper_statistics = list(map(self.collector.envs.statistics, firsts))
        since = 1 - self.evaluated / self.done
        evaluate = partial(self.evaluator.evaluate, healthy.copy(), self.done == last, since)
        with self.independence.evaluating():
            values, faults = evaluate()
            if self.done < last and len(faults) == healthy.sum() > 0:
                values, faults = self._with_training_closed(evaluate)
        self.independence.check()
        self.health.fail({index: f"in evaluation, {why}" for index, why in faults.items()})
        self.log.add_rows("evaluations", healthy, self.done, values)
        self.evaluated = self.done

    def _with_training_closed(self, evaluate: Callable[[], Any]) -> Any:
        """In case only one copy of the task may be open."""
        states = {i: self.collector.state(i) for i in np.flatnonzero(self.health.healthy).tolist()}
        self._resumable = False
        self.collector.envs.close()
        values, faults = evaluate()
        for index in states.keys() - faults.keys():
            if not self.collector.restore(index, states[index]):
                faults[index] = "a second copy of the task would not run; set eval.every=null"
        self._resumable = True
        return values, faults

    def _log_training(self, metrics: dict[str, Any]) -> None:
        values: dict[str, Any] = {}
        for name, means in (
            each for update in self._updates for each in update.take_means().items()
        ):
            values[name + "_2" * (name in values)] = means
        for name, x in metrics.items():
            x = self.setup.stack.to_numpy(x) if isinstance(x, Tensor) else np.array([x], float)
            values[name] = x.reshape(len(x), -1).mean(axis=1)
        if bad := [key for key in values if key in RESERVED or not re.fullmatch(r"[a-z]\w*", key)]:
            raise TrunclabError(
                f"a metric cannot be called {bad[0]!r}: a name starts with a small letter, has "
                "only letters, digits and _, and is not one of training.csv's own"
            )
        values["updates"] = self.update_counts()
        values["timeout_fraction"] = self.log.tally.timeout_fraction()
        for replay in self.setup.parts_of(ReplayBuffer)[:1]:
            values |= replay.take_timeout_shares()
        self.log.add_rows("training", self.health.healthy, self.done, values)

    def _parts(self) -> dict[str, Any]:
        named = {f"{type(part).__name__}{i}": part for i, part in enumerate(self.setup.parts)}
        return named | {"log": self.log, "masks": self.masks, "normalizer": self.normalizer}


def _period(every: float, rounds: int) -> int:
    return int(every) if every >= 1 else math.ceil(round(every * rounds, 6))
