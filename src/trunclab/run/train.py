"""What a study calls: check that a cell's agent can work, and train some of its seeds."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache

from trunclab.algorithms import build, find_plugins
from trunclab.config import Config
from trunclab.errors import Abandoned, TrunclabError, explain, where
from trunclab.parts import Replay, Setup
from trunclab.parts.setup import Plugins
from trunclab.results.files import DamagedFile
from trunclab.run import checkpoint
from trunclab.run.protocols import Control, Run
from trunclab.run.stack import Stack
from trunclab.run.surroundings import (
    GlobalGenerators,
    counting_afresh,
    numerical_settings,
    without_a_trace,
)
from trunclab.run.trial import ONE_AT_A_TIME, Verdict, judge
from trunclab.spaces import Spaces

NOT_REPRODUCED = "did not reproduce its episodes from their seeds, so the run started again"
logger = logging.getLogger("trunclab")


def check(config: Config, spaces: Spaces) -> int:
    """Raise what would go wrong later, and say why code will be slow. Returns a seed's bytes."""
    config, plugins = replace(config, seeds=(0,), device="cpu"), find_plugins(config)
    setup = Setup(config, spaces, plugins, config.mode, trains=False)
    try:
        with numerical_settings(config), without_a_trace(setup.code):
            agent = build(setup)
        weights = sum(each.nbytes for each in agent.network.state_dict().values())
    except TrunclabError:
        raise
    except Exception as error:
        raise TrunclabError(
            f"{config.algo.name} cannot be built: {explain(error)}{where(error)}"
        ) from error
    for key in (key for key in config.algo.kwargs if f"kwargs.{key}" not in setup.used):
        raise TrunclabError(
            f"algo.kwargs.{key}: no agent, network, objective or loss of yours takes that argument"
        )
    if (config.replay.prioritized or config.train.n_step > 1) and not setup.parts_of(Replay):
        raise TrunclabError(
            f"{config.algo.name} has no replay, so it takes neither replay=prioritized nor "
            "train.n_step"
        )
    for remark in judge(config, spaces, plugins).remarks:
        say_once(remark)
    return weights + sum(part.bytes_per_seed for part in setup.parts)


def train_runs(config: Config, spaces: Spaces, runs: Sequence[Run], control: Control) -> None:
    """Train or continue `runs`, and store them however far they get."""
    plugins = find_plugins(config)
    verdict = judge(replace(config, device="cpu"), spaces, plugins)
    stacks = defaultdict(list)
    for run in runs:
        stacks[_saved_round(run), run.seed if verdict.one_at_a_time else None].append(run)
    control.fraction_done = 0.0
    pending = list(stacks.values())
    while pending and not control.stopping:
        own, before = pending.pop(0), control.fraction_done
        stacked = replace(config, seeds=tuple(run.seed for run in own))
        if again := _train_stack(
            stacked, spaces, plugins, verdict, own, control, len(own) / len(runs)
        ):
            pending, control.fraction_done = [*again, *pending], before


def _train_stack(
    config: Config, spaces: Spaces, plugins: Plugins, verdict: Verdict, runs: Sequence[Run],
    control: Control, share: float,
) -> list[list[Run]]:  # fmt: skip
    """Returns the stacks to train in its place, if it could not go on and stored nothing."""
    setup = Setup(config, spaces, plugins, config.mode)
    setup.acts_fast, setup.learns_fast = verdict.acts_fast, verdict.learns_fast
    generators, rounds = GlobalGenerators(config), config.train.rounds
    with numerical_settings(config), counting_afresh(setup.code):
        generators.seed(-1)
        stack = Stack(setup, runs, control, saves=verdict.repeats)
        with closing(stack.player.envs):
            with suppress(Abandoned):
                if lost := stack.restore():
                    for run in lost:
                        run.note(f"{config.env.name} {NOT_REPRODUCED}")
                        checkpoint.remove_checkpoint(run.folder)
                    return [own for own in ([r for r in runs if r not in lost], lost) if own]
                stack.evaluate_if_due()  # a stop may have cut an evaluation short
                while stack.done < rounds and stack.healthy.any() and not control.stopping:
                    if not verdict.is_ours:
                        generators.seed(stack.done)
                    stack.play_round()
                    if not verdict.is_ours and len(runs) > 1 and generators.were_used():
                        say_once(
                            f"{config.algo.name} drew from a global generator, {ONE_AT_A_TIME}"
                        )
                        return [[run] for run in runs]
                    stack.save_if_due()
                    control.fraction_done += share / (rounds - stack.first_round)
            stack.store()
    return []


def _saved_round(run: Run) -> int:
    try:
        saved = checkpoint.read_checkpoint(run.folder)
        if not saved or "counts" in saved.get("log", {}):
            return int(saved["stack"]["marks"]["rounds"]) if saved else 0
        logger.warning(
            "%s has a checkpoint of an older trunclab; this run starts again", run.folder
        )
    except DamagedFile as error:
        logger.warning("%s; this run starts again", error)
    checkpoint.remove_checkpoint(run.folder)
    return 0


@cache
def say_once(remark: str) -> None:
    logger.warning("Note: %s", remark)
