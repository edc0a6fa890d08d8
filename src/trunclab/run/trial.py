"""Try code that we have not vouched for, before it trains.

Does it mix seeds? Must they train one at a time? May it be replayed from a tape?
"""

from dataclasses import dataclass, field, replace
from typing import Any

from trunclab.algorithms import AGENTS, KEYS, users_code
from trunclab.config import Config
from trunclab.errors import TrunclabError, explain, where
from trunclab.fast import trust
from trunclab.parts.setup import Plugins
from trunclab.run.rehearsal import LIMIT, WATCHED, Outcome, differ, rehearse
from trunclab.spaces import Spaces

MATES, OTHER_MATES = (0, WATCHED, 2), (3, WATCHED, 4, 5, 6)
# Episodes then differ in length, and so do warm-ups and the numbers of minibatches.
OUT_OF_STEP = {"collect": "episode", "envs": 1, "warmup": LIMIT, "batch_size": 2}
ALWAYS_CLIPPED = {"grad_clip": 0.01, "lr": 0.3}
ONE_AT_A_TIME = (
    "so seeds train one at a time, which is slow. Draw from setup.seeds, and count with "
    "setup.round."
)


@dataclass
class Verdict:
    is_ours: bool = False
    acts_fast: bool = False
    learns_fast: bool = False
    one_at_a_time: bool = False
    repeats: bool = True  # if not, a checkpoint could not bring it back
    remarks: list[str] = field(default_factory=list)  # why it runs slowly


def judge(config: Config, spaces: Spaces, plugins: Plugins) -> Verdict:
    names = {role: f"{KEYS[role]}={name}" for role, name in users_code(config).items()}
    if edits := trust.edits():
        names.setdefault("agent", f"trunclab's edited {edits[0]}")
    if not names:
        return Verdict(is_ours=True, acts_fast=config.fast, learns_fast=config.fast)
    return _Trial(config, spaces, plugins, names).verdict


class _Trial:
    def __init__(
        self, config: Config, spaces: Spaces, plugins: Plugins, names: dict[str, str]
    ) -> None:
        self.config, self.spaces, self.plugins, self.names = config, spaces, plugins, names
        self.code = " with ".join(names.values())
        self.verdict = Verdict()
        self.written = self._rehearse(MATES)
        self._require_seeds_apart()
        if why := self._why_one_at_a_time():
            self.verdict.one_at_a_time = True
            self.verdict.remarks.append(f"{self.code} {why}, {ONE_AT_A_TIME}")
        if config.fast:
            self._choose_what_is_taped(why)

    def _require_seeds_apart(self) -> None:
        # Shared draws would fall otherwise in a stack of another size.
        others = OTHER_MATES[: len(MATES)] if self.written.shares_draws else OTHER_MATES
        may_clip = "agent" in self.names and self.config.train.grad_clip
        if differ(self.written, self._rehearse(others)) or (
            may_clip and self._notices(others, ALWAYS_CLIPPED)
        ):
            self.verdict.repeats = not differ(self.written, self._rehearse(MATES))
            if self.verdict.repeats:
                raise TrunclabError(
                    f"{self.code} mixes seeds: what one seed learned changed with its neighbours' "
                    "data or number. Seeds are the first axis of every tensor, so reduce only over "
                    "the others, as in x.mean(1, keepdim=True), and sum the seeds' losses"
                )

    def _why_one_at_a_time(self) -> str | None:
        written, config = self.written, self.config
        if not self.verdict.repeats:
            return "gives other results each time"
        if written.shares_draws:
            return "draws from a generator that seeds would share"
        if written.python_state and not written.has_learned:
            return "learned nothing in a short trial and could not be checked"
        if config.train.collect == "episode" or not config.mode.learned_from:
            if written.python_state:
                return f"changes {_short(written.python_state[0])} while seeds are out of step"
            if self._notices(OTHER_MATES, OUT_OF_STEP):
                return "notices how long other seeds' episodes are"
        return None

    def _choose_what_is_taped(self, why_alone: str | None) -> None:
        verdict, names = self.verdict, self.names
        unmarked = [role for role in names if not trust.is_marked(self.plugins[role])]
        if unmarked:
            marked = "its agent's class" if self.plugins[unmarked[0]] in AGENTS.values() else "it"
            verdict.remarks.append(
                f"{names[unmarked[0]]} runs as written, which is slower. If its torch operations "
                f"are the same at every call, mark {marked} @trunclab.replayable."
            )
        acts = not {"agent", "network"} & {*unmarked}
        learns = {*unmarked} <= {"loss"}  # which gets a gap in the tape
        tapes_theirs = learns or (acts and bool({"agent", "network"} & names.keys()))
        if tapes_theirs and (why := why_alone or self._why_not_replayed(acts, learns)):
            verdict.remarks.append(f"{self.code} runs as written, which is slower: {why}.")
        else:
            verdict.acts_fast, verdict.learns_fast = acts, learns

    def _why_not_replayed(self, acts: bool, learns: bool) -> str | None:
        if self.written.python_state:
            return f"it changes {_short(self.written.python_state[0])} in Python"
        replayed = self._rehearse(MATES, acts_fast=acts, learns_fast=learns)
        differs = "a replay differed from it" if differ(self.written, replayed) else None
        return min(replayed.obstacles, default=differs)

    def _notices(self, others: tuple[int, ...], changes: dict[str, Any]) -> bool:
        return differ(self._rehearse(MATES, **changes), self._rehearse(others, **changes))

    def _rehearse(self, seeds: tuple[int, ...], **how: Any) -> Outcome:
        try:
            return rehearse(replace(self.config, seeds=seeds), self.spaces, self.plugins, **how)
        except TrunclabError:
            raise
        except Exception as error:
            raise TrunclabError(
                f"{self.code} failed on {len(seeds)} seeds of made-up steps: "
                f"{explain(error)}{where(error)}"
            ) from error


def _short(path: str) -> str:
    """The variable's own name."""
    *_, name = (each for each in path.split("/") if not each.isdigit())
    return "a default argument" if name.endswith("defaults__") else name
