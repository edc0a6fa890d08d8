"""Some seeds of one cell that train together: their health, their logs, and what they store."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.algorithms import build
from trunclab.envs.classic import make_batch
from trunclab.errors import TrunclabError
from trunclab.parts import Metrics, Replay, Rollout, Setup, Update, evaluating
from trunclab.results.files import RUN_KEYS, TABLES, Table
from trunclab.run import checkpoint
from trunclab.run.evaluate import Evaluator
from trunclab.run.log import Log
from trunclab.run.loop import Loop
from trunclab.run.masks import KnownMasks
from trunclab.run.pay import Payer
from trunclab.run.player import Player
from trunclab.run.policy import PolicyWriter
from trunclab.run.protocols import Control, Run
from trunclab.run.tally import share
from trunclab.run.variables import Variables
from trunclab.streams import Stream
from trunclab.truncation import is_timeout

Array = NDArray[Any]
LOGGED_ROUNDS = 500
FLUSH_SECONDS = 5.0
# For each lane: rounds done, the last round evaluated, and replay's counts when last logged.
MARKS = np.dtype([(name, "i8") for name in ("rounds", "evaluated", "draws", "timeouts_drawn")])
RESERVED = {*TABLES["training"], *RUN_KEYS} - {"epsilon", "loss", "q_mean"}
logger = logging.getLogger("trunclab")


class Stack:
    """Its runs are all new, or all have checkpoints from one round."""

    def __init__(
        self, setup: Setup, runs: Sequence[Run], control: Control, saves: bool = True
    ) -> None:
        self.setup, self.config, self.runs, self.control = setup, setup.config, runs, control
        config, seeds = setup.config, np.repeat(setup.config.seeds, setup.config.train.envs)
        setup.heartbeat = control.abandon_if_overdue
        self.agent = agent = build(setup)
        self.masks = KnownMasks(setup)
        envs = make_batch(config.env, setup.spaces, seeds.tolist())
        self.player = Player(setup, envs, config.env.imposed_limit, Stream.STARTS)
        self.loop = Loop(agent, self.player, self._prepare)
        self.log = Log(config, [run.folder for run in runs])
        self.evaluator = Evaluator(agent, self.masks, envs, self.log.tally, self.note)
        self.healthy = np.ones(len(runs), bool)
        self.done = self.first_round = 0  # rounds

        self._pay = Payer(config.reward, setup.spaces)
        self._updates = setup.parts_of(Update)
        self._variables = Variables({"agent": agent, "features": setup.features} | setup.code)
        self._faults: dict[int, str] = {}
        self._diverged = np.zeros(len(runs), bool)
        self._marks = np.zeros(len(runs), MARKS)
        self._wrapper_statistics: list[dict[str, Array]] = []
        self._saves, self._resumable = saves, False
        self._last_flush = self._last_checkpoint = monotonic()

    def restore(self) -> list[Run]:
        """Returns the runs whose environments did not return to their state."""
        lost = []
        for lane, run in enumerate(self.runs):
            if not (saved := checkpoint.read_checkpoint(run.folder)):
                continue
            self._marks[lane] = saved["stack"]["marks"]
            self.done = self.first_round = int(self._marks[lane]["rounds"])
            for name, part in self._parts().items():
                part.restore(lane, saved.get(name, {}))
            variables = saved.get("variables", {})
            self._variables.restore(variables, lane, len(self.runs), self.config.device)
            if not self.player.restore(lane, saved["player"]):
                lost.append(run)
        self.setup.round = max(self.done - 1, 0)
        self._resumable = self.done > 0
        return lost

    def play_round(self) -> None:
        """Collect and learn; then log and evaluate, each when it is due."""
        self._resumable = False  # a round abandoned halfway leaves the earlier checkpoint standing
        active, rounds = self.healthy.copy(), self.config.train.rounds
        self.loop.collect(self.done, active)
        for lane, why in self.player.faults.items():
            self.fail(lane, why)
        metrics = self.loop.learn(self.healthy.copy())
        self.done += 1
        self._marks["rounds"] += active

        is_logged = self.done % math.ceil(rounds / LOGGED_ROUNDS) == 0 or self.done == rounds
        measured = {}
        for update in self._updates:
            learned, means = update.take_means(only_loss=not is_logged)
            if means and not (finite := np.isfinite(means[update.name])).all():
                self._mark_diverged(learned & ~finite, "the loss")
            for name, values in means.items() if is_logged else ():
                measured[name + "_2" * (name in measured)] = np.where(learned, values, np.nan)
        if is_logged:
            self._log_training(measured | metrics)
        self._resumable = True
        self.evaluate_if_due()

    def save_if_due(self) -> None:
        now = monotonic()
        if now > self._last_flush + FLUSH_SECONDS:
            self.log.flush()
            self._last_flush = now
        is_due = now > self._last_checkpoint + self.config.checkpoint.seconds
        if (is_due and self.done < self.config.train.rounds) or self.control.save_requested:
            self.save_checkpoints()
            self.control.saved()

    def note(self, lane: int, text: str) -> None:
        self.runs[lane].note(text)

    def fail(self, lane: int, why: str) -> None:
        if self.healthy[lane]:  # an environment may break only because it was given NaN
            self._mark_diverged((np.arange(len(self.runs)) == lane) & ~self._finite(), "a weight")
        self._faults.setdefault(lane, why)
        self.healthy[lane] = False

    def evaluate_if_due(self) -> None:
        every, last = self.config.eval.every, self.config.train.rounds
        if self.done != last and (not every or self.done % _period(every, last)):
            return
        if not (self.healthy & (self._marks["evaluated"] < self.done)).any():
            return
        self._mark_diverged(~self._finite(), "a weight")
        if self.done == last:  # before the final evaluation plays on the same wrappers
            firsts = range(0, len(self.player.envs.steps), self.config.train.envs)
            self._wrapper_statistics = list(map(self.player.envs.statistics, firsts))
        since = 1 - self._marks["evaluated"].max() / self.done
        evaluate = partial(self.evaluator.evaluate, self.healthy.copy(), self.done == last, since)
        values, faults = evaluate()
        if self.done < last and len(faults) == self.healthy.sum() > 0:
            values, faults = self._alone(evaluate)
        for lane, why in faults.items():
            self.fail(lane, f"in evaluation, {why}")
        self.log.add_rows("evaluations", self.healthy, self.done, values)
        self._marks["evaluated"] = self.done

    def save_checkpoints(self) -> None:
        is_possible = self._saves and self._resumable
        changed = self._variables.changed() if is_possible else {}
        if unstorable := self._variables.unstorable(changed):
            logger.warning(
                "%s holds more than numbers and arrays, so no checkpoint is saved, and an "
                "interrupted run starts again.", unstorable[0],
            )  # fmt: skip
            self._saves = is_possible = False
        for lane in np.flatnonzero(self.healthy & is_possible).tolist():
            states = {name: part.state(lane) for name, part in self._parts().items()}
            states["player"] = self.player.state(lane)
            states["variables"] = self._variables.state(changed, lane, len(self.runs))
            states["stack"] = {"marks": self._marks[lane]}
            self.runs[lane].record_files()
            checkpoint.write_checkpoint(self.runs[lane].folder, states)
        self._last_checkpoint = monotonic()

    def store(self) -> None:
        """Write every run's results, however far it got."""
        finished = self.healthy & (self._marks["evaluated"] == self.config.train.rounds)
        if finished.any():
            with evaluating(self.agent.network):
                values = self.evaluator.exact.tables() if self.evaluator.exact else {}
                policies = PolicyWriter(self.agent, self.masks)
        elif self.healthy.any():
            self.save_checkpoints()
        for lane, run in enumerate(self.runs):
            tables, counts = self.log.tables(lane), self.log.tally.counts
            facts: dict[str, Any] = {
                "rounds": int(self._marks["rounds"][lane]),
                "updates": int(self._update_counts()[lane]),
            } | {name: int(counts[lane][name]) for name in counts.dtype.names or ()}
            if finished[lane]:
                if lane in values:
                    tables["values"] = Table(TABLES["values"], values[lane])
                self._note_early_timeouts(run, tables["episodes"])
                logged = {*tables["episodes"].columns, *tables["evaluations"].columns}
                for key in (key for key in self.config.env.log_info if key not in logged):
                    run.note(f"env.log_info names {key}, which no episode's last info had")
                if not facts["updates"] and self.config.train.updates:
                    run.note("no update ran, because replay never reached train.warmup")
                scores = {k: float(v[lane]) for k, v in self.evaluator.random_returns.items()}
                facts |= {name: score for name, score in scores.items() if math.isfinite(score)}
                policies.save(run.folder, lane, self._wrapper_statistics[lane])
                run.end("done", tables, **facts)
            elif self.healthy[lane]:
                run.end("interrupted", tables, **facts)
            else:
                why, diverged = self._faults[lane], bool(self._diverged[lane])
                run.end("failed", tables, error=why, diverged=diverged, **facts)
            if run.is_settled:
                checkpoint.remove_checkpoint(run.folder)

    def _alone(self, evaluate: Callable[[], Any]) -> Any:
        """Again with the training environments closed, in case only one copy may be open."""
        states = {lane: self.player.state(lane) for lane in np.flatnonzero(self.healthy).tolist()}
        self._resumable = False
        self.player.envs.close()
        values, faults = evaluate()
        for lane in states.keys() - faults.keys():
            if not self.player.restore(lane, states[lane]):
                faults[lane] = "a second copy of the task would not run; set eval.every=null"
        self._resumable = True
        return values, faults

    def _prepare(self, rollout: Rollout) -> Rollout:
        if faults := self._pay(rollout):
            for lane, why in faults.items():
                self.fail(lane, why)
        if self._faults:
            rollout = rollout.rows(self.healthy[rollout.steps["lane"]])
        self.log.add_steps(rollout)
        self.masks.observe(rollout)
        return rollout

    def _note_early_timeouts(self, run: Run, episodes: Table) -> None:
        """A limit inside the task may lie beyond the reach of the random play that looks for it."""
        column = dict(zip(episodes.columns, episodes.rows.T, strict=True))
        lengths = column["length"][is_timeout(column["terminated"], column["truncated"])]
        limit = self.config.env.time_limit or 0  # which is null if its wrappers' limit varies
        if (early := lengths[lengths < (math.inf if limit == "none" else limit)]).size:
            step = f"step {early[0]:.0f}, which is the limit that binds; set env.time_limit to it"
            when = "steps that vary" if np.ptp(early) else step
            run.note(f"{self.config.env.name} truncated episodes by itself, at {when}")

    def _parts(self) -> dict[str, Any]:
        named = {f"{type(part).__name__}{i}": part for i, part in enumerate(self.setup.parts)}
        return named | {"log": self.log}

    def _update_counts(self) -> Array:
        return self._updates[0].counts if self._updates else self._marks["rounds"]

    def _finite(self) -> Array:
        rows = [each.reshape(len(self.runs), -1) for each in self.agent.network.parameters()]
        finite = [each.isfinite().all(dim=1).cpu().numpy() for each in rows]
        return np.all([self.healthy, *finite], axis=0)

    def _mark_diverged(self, lanes: Array, what: str) -> None:
        for lane in (lanes & self.healthy).nonzero()[0].tolist():
            self._faults[lane] = f"diverged: {what} is not finite in round {self.setup.round + 1}"
            self._diverged[lane], self.healthy[lane] = True, False

    def _log_training(self, metrics: Metrics) -> None:
        if bad := [key for key in metrics if key in RESERVED or not re.fullmatch(r"[a-z]\w*", key)]:
            raise TrunclabError(
                f"a metric cannot be called {bad[0]!r}: a name starts with a small letter, has "
                "only letters, digits and _, and is not one of training.csv's own"
            )
        values = {"updates": self._update_counts()}
        values["timeout_fraction"] = self.log.tally.timeout_fraction()
        for replay in self.setup.parts_of(Replay)[:1]:
            counts, marks = replay.counts, self._marks
            drawn, timeouts = (counts[key] - marks[key] for key in ("draws", "timeouts_drawn"))
            values["sampled_timeouts"] = share(timeouts, drawn)
            values["stored_timeouts"] = share(
                counts["timeouts"], counts["added"] - counts["oldest"]
            )
            marks["draws"], marks["timeouts_drawn"] = counts["draws"], counts["timeouts_drawn"]
        self.log.add_rows("training", self.healthy, self.done, metrics | values)


def _period(every: float, rounds: int) -> int:
    return int(every) if every >= 1 else math.ceil(round(every * rounds, 6))
