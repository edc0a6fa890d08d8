"""Typed settings and their validation. The values are in conf/.

A new setting takes a default: the value under which the code does what it did before. At that value
it is no part of a cell's name, so stored studies still open and finished cells stay finished.
"""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import MISSING, asdict, field, fields, is_dataclass, make_dataclass, replace
from fnmatch import fnmatch
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, WrapValidator
from pydantic.dataclasses import dataclass

from trunclab.config.arguments import merged
from trunclab.errors import TrunclabError
from trunclab.results.files import RUN_KEYS, TABLES
from trunclab.truncation import MODES, SWITCH, Mode, find_mode

MAX_SEEDS = 10_000
FIRST_SEEDS = 10  # with which seeds=auto begins
STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
QUESTION = ("compare", "claims", "margin", "settle")  # a study's folder remembers these
FAMILY_KEYS = ("ignores", "search")  # of `algo`; they serve composing and searches, not a run
# These say which runs to make and how. They change no run, so they are no part of a cell.
LOGISTICS = (
    "seeds",
    "auto_seeds",
    "max_seeds",
    *QUESTION,
    "seeds_per_job",
    "checkpoint",
    "hang_seconds",
    "allow_source_change",
)


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _valid_values(description: str) -> WrapValidator:
    """One message for a union, in place of one for each of its members."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except pydantic.ValidationError:
            raise ValueError(f"must be {description}") from None

    return WrapValidator(validate)


Number = BeforeValidator(_no_bool)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=0, le=10**9), Number]
PositiveCount = Annotated[int, Field(ge=1, le=10**9), Number]
Size = Annotated[int, Field(ge=1, le=65_536), Number]
Seed = Annotated[int, Field(ge=0, lt=2**32), Number]
Fraction = Annotated[float, Field(ge=0, le=1), Number]
Real = Annotated[float, Number]
Positive = Annotated[float, Field(gt=0), Number]
Weight = Annotated[float, Field(ge=0), Number]
Claim = Literal["stability", "speed", "performance"]
# One of our own names, in any case, or a user's module:name.
Name = Annotated[str, BeforeValidator(lambda v: v if ":" in str(v) else str(v).lower())]


@dataclass(frozen=True, config=STRICT)
class Algo:
    double: bool
    dueling: bool
    hidden: tuple[Size, ...]
    conv: Annotated[
        Literal["auto"] | tuple[tuple[Size, Size, Size], ...],
        _valid_values("auto, or a list of [channels, kernel, stride]"),
    ]
    agent: Name = "dqn"
    network: str | None = None
    objective: str | None = None
    kwargs: dict[str, JsonValue] = field(default_factory=dict)
    name: Annotated[str, Field(max_length=64), BeforeValidator(lambda v: str(v or ""))] = ""

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", self.usual_name)

    @property
    def usual_name(self) -> str:
        """As in `ddqn`, or `ddqn+munchausen` with a user's objective of that name."""
        variant = ("dqn", "ddqn", "dueling", "d3qn")[self.double + 2 * self.dueling]
        parts = (variant if self.agent == "dqn" else self.agent, self.network, self.objective)
        return "+".join(part.rpartition(":")[2].lower() for part in parts if part)[:64]


@dataclass(frozen=True, config=STRICT)
class Wrapper:
    function: str
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)


@dataclass(frozen=True, config=STRICT)
class Env:
    id: str | None
    factory: str | None
    kwargs: dict[str, JsonValue]
    wrappers: tuple[
        Annotated[Wrapper, BeforeValidator(lambda w: {"function": w} if isinstance(w, str) else w)],
        ...,
    ]
    time_limit: Annotated[
        PositiveCount | Literal["none"] | None,
        AnyCase,
        _valid_values("1 to 10^9 steps, null for the registered limit, or none for no limit"),
    ]
    frame_stack: Annotated[int, Field(ge=1, le=64), Number]
    normalize: bool
    timeout_at: PositiveCount | None = None
    native_limit: bool = False  # `time_limit` was found in the task, which is left to enforce it
    action_bound: Positive | None = None
    log_info: Annotated[
        tuple[Annotated[str, Field(pattern=r"^[^\W\d][\w ./-]{0,63}$")], ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        _valid_values("a list of keys, each of letters, digits and _ . / -"),
    ] = ()

    def __post_init__(self) -> None:
        if (self.id is None) == (self.factory is None):
            raise ValueError(
                "give exactly one of env.id and env.factory, as in env=gym env.id=Acrobot-v1"
            )
        taken = [*TABLES["episodes"], *TABLES["evaluations"], *RUN_KEYS]
        taken += ["return_se", "episodes", "false_reward", "td_error"]
        for key in self.log_info:
            if key.lower() in taken:
                raise ValueError(f"env.log_info: {key} is repeated, or names a column of our own")
            taken.append(key.lower())

    @property
    def name(self) -> str:
        return str(self.id or self.factory)

    @property
    def step_limit(self) -> int | None:
        """`time_limit`, if it is a number."""
        return self.time_limit if isinstance(self.time_limit, int) else None

    @property
    def imposed_limit(self) -> int | None:
        """The limit that trunclab enforces, in place of the task's."""
        return None if self.native_limit else self.step_limit


@dataclass(frozen=True, config=STRICT)
class Reward:
    function: str
    kwargs: dict[str, JsonValue]


@dataclass(frozen=True, config=STRICT)
class Replay:
    prioritized: bool
    alpha: Fraction
    beta: Fraction


@dataclass(frozen=True, config=STRICT)
class Epsilon:
    start: Fraction
    end: Fraction
    rounds: Count


@dataclass(frozen=True, config=STRICT)
class Train:
    rounds: PositiveCount
    collect: Annotated[
        Literal["episode"] | Size, AnyCase, _valid_values("episode, or 1 to 65536 steps")
    ]
    updates: Annotated[int, Field(ge=0, le=65_536), Number]
    batch_size: Size
    buffer_size: PositiveCount
    warmup: Count
    gamma: Fraction
    n_step: Annotated[int, Field(ge=1, le=1000), Number]
    target_every: PositiveCount
    tau: Annotated[float, Field(gt=0, le=1), Number]
    optimizer: Annotated[Literal["sgd", "adam"], AnyCase]
    lr: Positive
    lr_decay: Fraction
    loss: Annotated[
        Name, Field(pattern="^(mse|huber|.+:.+)$"), _valid_values("mse, huber or module:function")
    ]
    grad_clip: Positive | None
    epsilon: Epsilon
    envs: Annotated[int, Field(ge=1, le=1024), Number] = 1
    normalize_observations: bool = False
    normalize_rewards: bool = False
    steps: PositiveCount | None = None  # the budget as it was asked for; `rounds` follows from it

    def __post_init__(self) -> None:
        if self.steps and self.collect == "episode":
            raise ValueError(
                "train.steps needs rounds of a fixed length, and train.collect=episode counts its "
                "budget in episodes; set train.rounds, or make train.collect a number of steps"
            )
        if self.steps and self.rounds != math.ceil(self.steps / int(self.collect)):
            raise ValueError(
                f"train.steps={self.steps} is not train.rounds={self.rounds} rounds of "
                f"train.collect={self.collect} steps; give only one of the two, as a plain number"
            )
        if self.envs > 1 and (self.collect == "episode" or self.collect % self.envs):
            raise ValueError(
                f"train.collect={self.collect} counts the steps of all of a seed's environments, "
                f"so it must be a multiple of train.envs={self.envs}"
            )
        for key in ("warmup", "batch_size", "n_step"):
            if getattr(self, key) > self.buffer_size:
                raise ValueError(
                    f"train.buffer_size={self.buffer_size} must be at least "
                    f"train.{key}={getattr(self, key)}"
                )


@dataclass(frozen=True, config=STRICT)
class Eval:
    every: Annotated[
        PositiveCount | Annotated[float, Field(gt=0, lt=1)] | None,
        _valid_values("a number of rounds, a share of them such as 0.25, or null"),
    ]
    episodes: Annotated[
        Literal["auto"] | Size, AnyCase, _valid_values("auto, or 1 to 65536 episodes")
    ]
    time_limit: PositiveCount | None
    value_episodes: Annotated[int, Field(ge=0, le=65_536), Number]
    kwargs: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True, config=STRICT)
class Checkpoint:
    seconds: Positive


@dataclass(frozen=True, config=STRICT)
class Config:
    """The settings of one cell, and the seeds to run in it."""

    algo: Algo
    env: Env
    reward: Reward
    truncation_mode: Name
    replay: Replay
    train: Train
    eval: Eval
    device: Annotated[Literal["cpu", "cuda"], AnyCase]
    seeds: Annotated[
        tuple[Seed, ...],
        Field(min_length=1, max_length=MAX_SEEDS),
        BeforeValidator(lambda n: range(min(n, MAX_SEEDS + 1)) if type(n) is int else n),
        _valid_values(f"auto, a count from 1 to {MAX_SEEDS}, or a list of seeds from 0 to 2^32-1"),
    ]
    seeds_per_job: PositiveCount | None
    checkpoint: Checkpoint
    allow_source_change: bool
    auto_seeds: bool = False  # `seeds` are then only the first
    max_seeds: Annotated[int, Field(ge=2, le=MAX_SEEDS), Number] = 300
    compare: str | None = None
    claims: Annotated[
        Annotated[tuple[Annotated[Claim, AnyCase], ...], Field(min_length=1)] | None,
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        _valid_values("stability, speed, performance, or a list of them"),
    ] = None
    margin: Positive | None = None
    settle: Annotated[Literal["each", "overall"] | None, AnyCase] = None
    hang_seconds: Positive | None = 600
    fast: bool = True
    # The algorithm's own settings, such as `ppo`. It has their types, so a study checks them.
    sections: dict[str, dict[str, JsonValue]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.truncation_mode not in MODES and ":" not in self.truncation_mode:
            raise ValueError(
                f"truncation_mode={self.truncation_mode}: must be one of {', '.join(MODES)}, or "
                "your own as module:NAME"
            )
        seed, times = Counter(self.seeds).most_common(1)[0]
        if times > 1:
            raise ValueError(f"seeds: {seed} is repeated; list each seed once")

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("sections", ()):
            raise AttributeError(f"a config has no setting {name!r}")
        return SimpleNamespace(**self.sections[name])

    def section(self, name: str, kind: type) -> Any:
        """The settings under that key, as the dataclass `kind`."""
        try:
            return _checker(kind)(values=self.sections.get(name, {})).values
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise TrunclabError(_describe(first | {"loc": (name, *first["loc"][1:])})) from None

    def with_section(self, owned: tuple[str, type] | None, stock: Container[str]) -> Config:
        """With the agent's section checked. A user's agent may start from a `stock` one's."""
        for name in (k for k in self.sections if k not in stock and k != (owned or [""])[0]):
            raise TrunclabError(_not_a_setting(name, self.sections[name]))
        if not owned:
            return self
        section = self.section(*owned)
        values = json.loads(json.dumps(_without_defaults(section, asdict(section))))
        return replace(self, sections=self.sections | {owned[0]: values})

    @property
    def mode(self) -> Mode:
        """A user's own mode is imported only here, so that stored settings load without it."""
        return find_mode(self.truncation_mode)

    @property
    def eval_env(self) -> Env:
        """The task that greedy evaluation plays."""
        return replace(self.env, kwargs=merged(self.env.kwargs, self.eval.kwargs))

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a run's result besides its seed, as plain values."""
        return {k: v for k, v in self.to_dict().items() if k not in LOGISTICS and v is not None}

    @property
    def cell(self) -> str:
        """A folder name that differs whenever settings do."""
        telling = _without_defaults(self, self.settings) | self.sections
        if self.algo.name == self.algo.usual_name:
            del telling["algo"]["name"]
        digest = hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()
        task = _plain(re.sub(r"-v\d+$", "", self.env.name)).replace("_", "")[:24] or "env"
        return f"{task}-{_plain(self.algo.name)}-{_plain(self.truncation_mode)}-{digest[:8]}"

    def to_dict(self) -> dict[str, Any]:
        values = json.loads(json.dumps(asdict(self)))
        return {k: v for k, v in values.items() if k != "sections"} | values["sections"]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Config:
        """Validate settings laid out as in conf/config.yaml."""
        values = {key: value for key, value in values.items() if key != "out"}
        values["truncation_mode"] = _chosen_mode(
            values.pop("truncation", None), values.get("truncation_mode")
        )
        if (seed := values.pop("seed", None)) is not None:
            if type(seed) is not int or not 0 <= seed < 2**32:
                raise TrunclabError(f"seed={seed}: must be one whole number from 0 to 2^32-1")
            values["seeds"] = [seed]
        if str(values.get("seeds")).lower() == "auto":
            most = values.get("max_seeds")
            first = min(FIRST_SEEDS, max(most, 1)) if type(most) is int else FIRST_SEEDS
            values |= {"seeds": first, "auto_seeds": True}
        if isinstance(values.get("env"), Mapping):
            values["env"] = _without_task_guard(dict(values["env"]))
        if isinstance(values.get("algo"), Mapping):
            values["algo"] = {k: v for k, v in values["algo"].items() if k not in FAMILY_KEYS}
            agent, known = (
                str(values["algo"].get("agent", "")).lower(),
                {x.name for x in fields(cls)},
            )
            own = [key for key in values if key not in known and (key == agent or ":" in agent)]
            values["sections"] = {k: values.pop(k) for k in own if isinstance(values[k], Mapping)}
            values = {k: v for k, v in values.items() if k in known or v is not None}
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            raise TrunclabError(_describe(error.errors()[0])) from None


@cache
def _checker(kind: type) -> Any:
    return dataclass(make_dataclass("Section", [("values", kind)]), config=STRICT)


def _without_defaults(settings: Any, values: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for each in (each for each in fields(settings) if each.name in values):
        value = getattr(settings, each.name)
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if is_dataclass(value) and value != default:
            kept[each.name] = _without_defaults(value, values[each.name])
        elif value != default:
            kept[each.name] = values[each.name]
    return kept


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "", re.sub(r".*[:/]", "", name.lower().replace("+", "_")))


def switch_position(value: Any) -> str:
    """`on` or `off`, from any spelling that YAML or a command line gives."""
    word = str(value).lower()
    word = {"true": "on", "yes": "on", "false": "off", "no": "off"}.get(word, word)
    if word not in SWITCH:
        raise TrunclabError(f"truncation={value}: must be on or off")
    return word


def _chosen_mode(switch: Any, mode: Any) -> Any:
    if switch is None:
        return "bootstrap" if mode is None else mode
    switch = switch_position(switch)
    if mode is not None and str(mode).lower() != SWITCH[switch]:
        raise TrunclabError(
            f"truncation={switch} means truncation_mode={SWITCH[switch]}, which conflicts with "
            f"truncation_mode={mode}; give only one of them"
        )
    return SWITCH[switch]


def _without_task_guard(env: dict[str, Any]) -> dict[str, Any]:
    """Refuse to lend one task's reward and limit to another."""
    pattern = env.pop("only_for", None)
    if pattern is not None:
        key = "factory" if env.get("factory") else "id"
        if not fnmatch(str(env.get(key)), str(pattern)):
            raise TrunclabError(
                f"env.{key}={env.get(key)} would inherit the reward, limit and settings made for "
                f"{pattern}; use env=gym env.{key}={env.get(key)}"
            )
    return env


def _not_a_setting(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{key} is not a setting; does its file lack the line `# @package _global_`?"
    return f"{key} is not a setting; --help lists them all"


def _describe(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    message = message.replace("a valid tuple", "a list in brackets")
    if error["type"] == "unexpected_keyword_argument":
        return _not_a_setting(key, error["input"])
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "value_error" and not isinstance(error["input"], str | int | float | list):
        return message  # a rule across keys, which names them itself
    return f"{key}={str(error['input'])[:80]}: {message}"
