"""Try code that we have not vouched for on made-up steps, before it trains.

Does it mix seeds? May it be replayed from a tape? Must its seeds train one at a time?
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunclab.algorithms import AGENTS, KEYS, build, users_code
from trunclab.config import Config
from trunclab.envs.batch import EnvBatch, State
from trunclab.errors import TrunclabError, explain, where
from trunclab.fast import trust
from trunclab.parts import Rollout, Seen, Setup, Update, evaluating
from trunclab.parts.setup import Plugins
from trunclab.run.loop import Loop
from trunclab.run.player import Player
from trunclab.run.surroundings import GlobalGenerators, numerical_settings
from trunclab.run.variables import Variables
from trunclab.spaces import Spaces
from trunclab.streams import Draws, Stream

Array = NDArray[Any]
ROUNDS, STEPS, LIMIT = 4, 8, 5
WATCHED, MATES, OTHER_MATES = 1, (0, 1, 2), (3, 1, 4)
TOLERANCE = 1e-3


@dataclass
class Verdict:
    is_ours: bool = False
    acts_fast: bool = False
    learns_fast: bool = False
    one_at_a_time: bool = False
    remarks: list[str] = field(default_factory=list)  # why it runs slowly


class Outcome(NamedTuple):
    watched: list[Array]  # what one seed did and learned
    draws_globally: bool
    python_state: list[str]
    obstacles: set[str]


def judge(config: Config, spaces: Spaces, plugins: Plugins) -> Verdict:
    names = {role: f"{KEYS[role]}={name}" for role, name in users_code(config).items()}
    if edits := trust.edits():
        names.setdefault("agent", f"trunclab's edited {edits[0]}")
    if not names:
        return Verdict(is_ours=True, acts_fast=config.fast, learns_fast=config.fast)
    everything = " with ".join(names.values())

    def rehearse(seeds: tuple[int, ...], verdict: Verdict) -> Outcome:
        try:
            return _rehearse(replace(config, seeds=seeds), spaces, plugins, verdict)
        except TrunclabError:
            raise
        except Exception as error:
            raise TrunclabError(
                f"{everything} failed on {len(seeds)} seeds of made-up steps: "
                f"{explain(error)}{where(error)}"
            ) from error

    verdict = Verdict()
    written = rehearse(MATES, verdict)
    cause = "draws from a global generator" if written.draws_globally else None
    if _differ(written, rehearse(OTHER_MATES, verdict)):
        if not _differ(written, rehearse(MATES, verdict)):
            raise TrunclabError(
                f"{everything} mixes seeds: what one seed learned changed with its neighbours' "
                "data. Seeds are the first axis of every tensor, so reduce only over the others, "
                "as in x.mean(1, keepdim=True)"
            )
        cause = "gives other results each time"
    if written.python_state and (config.train.collect == "episode" or not config.mode.learned_from):
        # Seeds are then out of step, and a shared counter would count its neighbours' calls.
        cause = cause or f"changes {_short(written.python_state[0])}, which seeds would share"
    if cause:
        verdict.one_at_a_time = True
        verdict.remarks.append(
            f"{everything} {cause}, so seeds train one at a time, which is slow. Draw from "
            "setup.seeds, and count with setup.round or a tensor that has a row for each seed."
        )
    if not config.fast:
        return verdict

    unmarked = [role for role in names if not trust.is_marked(plugins[role])]
    if unmarked:
        marked = "its agent's class" if plugins[unmarked[0]] in AGENTS.values() else "it"
        verdict.remarks.append(
            f"{names[unmarked[0]]} runs as written, which is slower. If its torch operations are "
            f"the same at every call, mark {marked} @trunclab.replayable."
        )
    fast = replace(verdict, acts_fast=not {"agent", "network"} & {*unmarked})
    fast.learns_fast = {*unmarked} <= {"loss"}  # which gets a gap in the tape
    if fast.learns_fast or (fast.acts_fast and {"agent", "network"} & names.keys()):
        if not cause and written.python_state:
            cause = f"it changes {_short(written.python_state[0])} in Python"
        if not cause:
            replayed = rehearse(MATES, fast)
            differs = "a replay differed from it" if _differ(written, replayed) else None
            cause = min(replayed.obstacles, default=differs)
        if cause:
            verdict.remarks.append(f"{everything} runs as written, which is slower: {cause}.")
            return verdict
    return fast


def made_up_rows(spaces: Spaces, draws: Draws, count: int) -> Array:
    """[seeds, count, row_width] observations of the right kinds."""
    columns = []
    for part in spaces.parts:
        uniform = draws.uniform(count, part.size)
        if part.kind == "category":
            columns.append(np.floor(part.low + uniform * (np.subtract(part.high, part.low) + 1)))
        elif part.kind == "pixel":
            columns.append(np.floor(256 * uniform))
        else:
            columns.append(uniform.round() if spaces.dtype == "uint8" else 2 * uniform - 1)
    if spaces.masked:
        uniform = draws.uniform(count, spaces.actions)
        columns.append(uniform >= np.minimum(uniform.max(axis=2, keepdims=True), 0.5))
    return np.concatenate(columns, axis=2).astype(spaces.dtype)


class MadeUp(EnvBatch):
    """Random observations and rewards, the rewards on another scale for each seed."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        seeds = np.repeat(config.seeds, config.train.envs)
        super().__init__(config.env, spaces, len(seeds))
        self._spaces, self._scales = spaces, 1.0 + seeds
        self._draws = Draws(seeds.tolist(), Stream.STARTS)

    def reset(self, lane: int, seed: int) -> None:
        self.observation[lane] = made_up_rows(self._spaces, Draws([seed], Stream.STARTS), 1)[0, 0]

    def step(self) -> None:
        self.next_observation[:] = made_up_rows(self._spaces, self._draws, 1)[:, 0]
        self.steps["reward"] = self._scales * self._draws.normal(1)[:, 0]
        self.steps["terminated"] = self._draws.uniform(1)[:, 0] < 0.1
        self.steps["truncated"] = False

    def state(self, lane: int) -> State:
        return {}

    def restore(self, lane: int, state: State) -> bool:
        return False

    def close(self) -> None:
        pass


def _rehearse(config: Config, spaces: Spaces, plugins: Plugins, verdict: Verdict) -> Outcome:
    """A few short rounds from all over the schedule. SGD shows what Adam would scale away."""
    real = config.train
    train = replace(
        real, collect=STEPS * min(real.envs, 2), envs=min(real.envs, 2), updates=2, warmup=0,
        buffer_size=max(64, real.n_step), batch_size=min(real.batch_size, 32), target_every=2,
        optimizer="sgd", lr=3e-3, lr_decay=0.0, grad_clip=1e3,
    )  # fmt: skip
    config = replace(config, train=train, ppo=config.ppo and replace(config.ppo, epochs=2))
    setup = Setup(config, spaces, plugins, config.mode)
    setup.acts_fast, setup.learns_fast = verdict.acts_fast, verdict.learns_fast
    watched = []

    def prepare(rollout: Rollout) -> Rollout:
        rollout.steps["shaped"] = rollout.steps["reward"]
        watched.append(rollout.actions[rollout.steps["lane"] == WATCHED])
        return rollout

    with numerical_settings(replace(config, seeds=MATES)), without_a_trace(setup.code):
        generators = GlobalGenerators(replace(config, seeds=MATES))
        generators.seed(0)
        untouched = generators.state()
        agent = build(setup)
        player = Player(setup, MadeUp(config, spaces), LIMIT, Stream.STARTS)
        loop, every = Loop(agent, player, prepare), np.ones(len(MATES), bool)
        variables = Variables({"agent": agent} | setup.code)
        first = _weights(agent)
        for round_ in np.linspace(0, real.rounds - 1, ROUNDS).astype(int).tolist():
            for update in setup.parts_of(Update):
                np.maximum(update.counts, round_ * real.updates, out=update.counts)
            loop.collect(round_, every)
            metrics = [np.broadcast_to(each, every.shape) for each in loop.learn(every).values()]
            for update in setup.parts_of(Update):
                metrics += update.take_means()[1].values()
            watched += [each[WATCHED] for each in metrics]
        with evaluating(agent.network):
            seen = Seen(spaces, player.seen.rows, player.seen.t)
            watched += [agent.value(seen)[WATCHED], _weights(agent) - first]
        draws_globally = generators.state() != untouched
        _require_all_used(setup)
        return Outcome(watched, draws_globally, variables.python_state(len(MATES)), setup.obstacles)


def _require_all_used(setup: Setup) -> None:
    for role, name in users_code(setup.config).items():
        if role not in setup.used:
            raise TrunclabError(f"{KEYS[role]}={name}: {setup.config.algo.name} does not use it")


@contextmanager
def without_a_trace(code: dict[str, Any]) -> Iterator[None]:
    variables = Variables(code)
    copies = variables.copies()
    try:
        yield
    finally:
        variables.undo(copies, variables.changed())


def _weights(agent: Any) -> Array:
    rows = (each[WATCHED].detach().cpu().numpy().ravel() for each in agent.network.parameters())
    return np.concatenate([np.zeros(0), *rows])


def _differ(one: Outcome, other: Outcome) -> bool:
    for a, b in zip(one.watched, other.watched, strict=False):
        a, b = (np.nan_to_num(np.asarray(each, float)) for each in (a, b))
        if a.shape != b.shape or np.linalg.norm(a - b) > TOLERANCE * np.linalg.norm(a) + 1e-6:
            return True
    return False


def _short(path: str) -> str:
    """The variable's own name."""
    *_, name = (each for each in path.split("/") if not each.isdigit())
    return name.replace("__defaults__", "a default argument")
