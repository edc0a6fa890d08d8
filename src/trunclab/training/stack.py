"""Some seeds of one cell that train together: their parts, their health, and what they store."""

import logging
import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.agent.learner import Learner
from trunclab.agent.policy import save_policy
from trunclab.agent.replay import Replay
from trunclab.envs.rewards import load_reward
from trunclab.results.files import TABLES, DamagedFile, Table
from trunclab.streams import Stream
from trunclab.study.cell import Cell, Run
from trunclab.study.control import Control
from trunclab.training import checkpoint
from trunclab.training.evaluate import Evaluator
from trunclab.training.log import Log, share
from trunclab.training.player import Player, Rollout

Array = NDArray[Any]
LOGGED_ROUNDS = 500
FLUSH_SECONDS = 5.0
# For each lane: rounds done, the last round evaluated, and replay's counts when last logged.
MARKS = np.dtype([(name, "i8") for name in ("rounds", "evaluated", "draws", "timeouts_drawn")])
logger = logging.getLogger("trunclab")


class Stack:
    """A seed's place in every array is its *lane*."""

    def __init__(self, cell: Cell, runs: Sequence[Run], control: Control) -> None:
        self.config = config = cell.config_for([run.seed for run in runs])
        self.runs, self.control = runs, control
        self.replay = Replay(config, cell.architecture.spaces)
        self.learner = Learner(config, cell.architecture, self.replay.batch)
        self.player = Player(config, self.learner.online, Stream.STARTS, control)
        self.log = Log(config, [run.folder for run in runs])
        self.evaluator = Evaluator(config, self.learner.online, control, self.fail, self.note)
        self.healthy = np.ones(len(runs), bool)

        self._reward = load_reward(config.reward)
        self._diverged = np.zeros(len(runs), bool)
        self._marks = np.zeros(len(runs), MARKS)
        self._rounds, self._evaluated = self._marks["rounds"], self._marks["evaluated"]
        self._between_rounds = True
        self._last_flush = self._last_checkpoint = monotonic()

        for lane in range(len(runs)):
            self._restore(lane)
        self.first_round = int(self._rounds.min())

    def begin_round(self, round_: int) -> Array:
        """The lanes that take part. One resumed from a later round waits for the others."""
        self._between_rounds = False
        return self.healthy & (self._rounds == round_)

    def pay(self, rollout: Rollout) -> Rollout:
        """Fill in the reward function's rewards."""
        faults = rollout.pay(self._reward, self.config.mode)
        for lane, why in faults.items():
            self.fail(lane, f"{why} (reward.function={self.config.reward.function})")
        return rollout.rows(self.healthy[rollout.steps["lane"]]) if faults else rollout

    def note(self, lane: int, text: str) -> None:
        self.runs[lane].note(text)

    def fail(self, lane: int, why: str) -> None:
        self.player.envs.fail(int(lane), why)
        self.healthy[lane] = False

    def end_round(self, active: Array, learning: Array, done: int, epsilon: float) -> None:
        """Check each seed's health after `done` rounds, then do whatever is due."""
        rounds = self.config.train.rounds
        self._rounds += active
        for lane in self.player.envs.faults:
            self.healthy[lane] = False
        loss, q_mean = self.learner.round_means()
        self._mark_diverged(learning & ~np.isfinite(loss), "the loss")
        if done % math.ceil(rounds / LOGGED_ROUNDS) == 0 or done == rounds:
            measured = learning & (self.config.train.updates > 0)
            means = np.where(measured, (loss, q_mean), np.nan)
            self._log_training(active & self.healthy, done, epsilon, *means)
        self._between_rounds = True
        self.evaluate_if_due()

        self.control.fraction_done = (done - self.first_round) / (rounds - self.first_round)
        now = monotonic()
        if now > self._last_flush + FLUSH_SECONDS:
            self.log.flush()
            self._last_flush = now
        is_due = now > self._last_checkpoint + self.config.checkpoint.seconds and done < rounds
        if is_due or self.control.save_requested:
            self.save_checkpoints()
            self.control.saved()

    def evaluate_if_due(self) -> None:
        every, last = self.config.eval.every, self.config.train.rounds
        if every is None and self._rounds.max() < last:
            return
        due = (self._rounds % (every or last) == 0) | (self._rounds == last)
        due &= self._evaluated < self._rounds
        if (due & self.healthy).any():
            finite = self.learner.weights.isfinite().all(dim=1).cpu().numpy()
            self._mark_diverged(due & ~finite, "a weight")
            rows = self.evaluator.evaluate(due & self.healthy)
            self.log.add_rows("evaluations", due & self.healthy, self._rounds, *rows.T)
            self._evaluated[due] = self._rounds[due]

    def save_checkpoints(self) -> None:
        # A round abandoned halfway cannot be resumed, so the earlier checkpoint stays.
        resumable = self.healthy & self._between_rounds & (self._rounds > 0)
        for lane in np.flatnonzero(resumable).tolist():
            states = {name: part.state(lane) for name, part in self._parts().items()}
            states["stack"] = {"marks": self._marks[lane]}
            checkpoint.write_checkpoint(self.runs[lane].folder, states)
        self._last_checkpoint = monotonic()

    def store(self) -> None:
        """Write every run's results, however far it got."""
        finished = self.healthy & (self._evaluated == self.config.train.rounds)
        if (self.healthy & ~finished).any():
            self.save_checkpoints()
        exact = self.evaluator.exact
        value_tables = exact.tables(self.learner.online) if exact else None
        for lane, run in enumerate(self.runs):
            tables = {k: Table(TABLES[k], v) for k, v in self.log.tables(lane).items()}
            totals = {
                "rounds": int(self._rounds[lane]),
                "env_steps": int(self.log.tally["env_steps"][lane]),
                "updates": int(self.learner.updates[lane]),
            }
            if finished[lane]:
                if value_tables is not None:
                    tables["values"] = Table(TABLES["values"], value_tables[lane])
                if not totals["updates"] and self.config.train.updates:
                    run.note("no update ran, because replay never reached train.warmup")
                save_policy(run.folder, self.learner.online, lane)
                run.end("done", tables, **totals)
            elif self.healthy[lane]:
                run.end("interrupted", tables, **totals)
            else:
                why, diverged = self.player.envs.faults[lane], bool(self._diverged[lane])
                run.end("failed", tables, error=why, diverged=diverged, **totals)
            if run.is_settled:
                checkpoint.remove_checkpoint(run.folder)

    def _parts(self) -> dict[str, Any]:
        return {
            "learner": self.learner,
            "replay": self.replay,
            "log": self.log,
            "player": self.player,
        }

    def _restore(self, lane: int) -> None:
        run = self.runs[lane]
        try:
            saved = checkpoint.read_checkpoint(run.folder)
        except DamagedFile as error:
            logger.warning("%s; this run starts again", error)
            return
        if saved is None:
            return
        self._marks[lane] = saved["stack"]["marks"]
        self.learner.restore(lane, saved["learner"])
        self.replay.restore(lane, saved["replay"])
        self.log.restore(lane, saved["log"])
        if not self.player.restore(lane, saved["player"]):
            self.log.forget_episode(lane)
            run.note(
                f"{self.config.env.name} did not reproduce its episodes from their seeds, so the "
                "run resumed with a new episode and differs from an uninterrupted one"
            )

    def _mark_diverged(self, lanes: Array, what: str) -> None:
        for lane in (lanes & self.healthy).nonzero()[0].tolist():
            self._diverged[lane] = True
            self.fail(lane, f"diverged: {what} is not finite in round {self._rounds[lane]}")

    def _log_training(
        self, lanes: Array, done: int, epsilon: float, loss: Array, q_mean: Array
    ) -> None:
        counts = self.replay.counts
        since = {name: counts[name] - self._marks[name] for name in ("draws", "timeouts_drawn")}
        self.log.add_rows(
            "training", lanes, done, self.learner.updates, epsilon, loss, q_mean,
            self.log.timeout_fraction(),
            share(since["timeouts_drawn"], since["draws"]),
            share(counts["timeouts"], counts["added"] - counts["oldest"]),
        )  # fmt: skip
        for name in since:
            self._marks[name][lanes] = counts[name][lanes]
