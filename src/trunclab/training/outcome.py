"""Write every run's results, however far it got."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from trunclab.config.schema import Config
from trunclab.results.files import TABLES, Table
from trunclab.training import checkpoint
from trunclab.training.policy import save_policy
from trunclab.training.trainer import Trainer
from trunclab.truncation import is_timeout


def store(trainer: Trainer) -> None:
    config, health, evaluator = trainer.config, trainer.health, trainer.evaluator
    is_finished = trainer.evaluated == config.train.rounds
    if not is_finished:
        trainer.save_checkpoints()
    values = evaluator.exact.tables() if is_finished and evaluator.exact else {}
    rounds, updates = health.rounds(trainer.done), trainer.update_counts()
    for index, run in enumerate(trainer.runs):
        tables, counts = trainer.log.tables(index), trainer.log.tally.counts[index]
        facts: dict[str, Any] = {"rounds": int(rounds[index]), "updates": int(updates[index])}
        facts |= {name: int(counts[name]) for name in counts.dtype.names}
        if fault := health.faults.get(index):
            run.end("failed", tables, error=fault.error, diverged=fault.diverged, **facts)
        elif is_finished:
            if index in values:
                tables["values"] = Table(TABLES["values"], values[index])
            for note in _notes(config, tables, facts["updates"]):
                run.note(note)
            scores = {name: float(each[index]) for name, each in evaluator.random_returns.items()}
            facts |= {name: score for name, score in scores.items() if math.isfinite(score)}
            masks, wrappers = trainer.masks.allowed[index], trainer.wrapper_statistics[index]
            save_policy(run.folder, trainer.agent, index, masks, wrappers)
            run.end("done", tables, **facts)
        else:
            run.end("interrupted", tables, **facts)
        if run.is_settled:
            checkpoint.remove_checkpoint(run.folder)


def _notes(config: Config, tables: dict[str, Table], updates: int) -> Iterator[str]:
    # A limit inside the task may lie beyond the reach of the random play that looks for it.
    column = dict(zip(tables["episodes"].columns, tables["episodes"].rows.T, strict=True))
    lengths = column["length"][is_timeout(column["terminated"], column["truncated"])]
    limit = config.env.time_limit or 0  # which is null if its wrappers' limit varies
    if (early := lengths[lengths < (math.inf if limit == "none" else limit)]).size:
        step = f"step {early[0]:.0f}, which is the limit that binds; set env.time_limit to it"
        when = "steps that vary" if np.ptp(early) else step
        yield f"{config.env.name} truncated episodes by itself, at {when}"
    for key in config.env.log_info:
        if key not in (*column, *tables["evaluations"].columns):
            yield f"env.log_info names {key}, which no episode's last info had"
    if not updates and config.train.updates:
        yield "no update ran, because replay never reached train.warmup"
