"""From the words of a command to a Config. Commands and `make_config` both come through here.

Hydra reads the words, and says which files they choose and in what order. Merging those files here
is many times quicker than in Hydra, and tells which file set what.
"""

import argparse
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trunclab.config.arguments import SEED, as_data, merged
from trunclab.config.plugins import name_of
from trunclab.config.schema import Config, switch_position
from trunclab.config.sources import KEY_GROUPS, Folder, make_loader
from trunclab.errors import TrunclabError
from trunclab.results.files import flatten

Values = dict[str, Any]
# Whoever sets one of these keys unsets what an earlier file said of its rival.
RIVALS = {"truncation": "truncation_mode", "truncation_mode": "truncation", "seeds": "seed"}
# These groups are switches. Named on the command line, they come last and so beat every file.
SWITCHES = ("reward", "replay", "truncation", "truncation_mode")
SHARED_FILES = ("config", "family/", "env/", "tuned/")
NATIVE = "trunclab.envs.rewards:native"
SETTINGS_ERRORS = (HydraException, OmegaConfBaseException, ValueError, RecursionError)


class _File(NamedTuple):
    name: str  # as in env/acrobot
    package: str
    content: bytes | None


class Composed(NamedTuple):
    values: Values  # unchecked, and with their interpolations
    layers: dict[str, Values]  # by file, in the order of merging
    unused: list[str]  # what was asked of an algorithm that has no such setting; it is left out

    def unused_error(self) -> TrunclabError:
        key, algo = self.unused[0], self.values["algo"]["agent"]
        files = [name for name, layer in self.layers.items() if key in flatten(layer)]
        source = f", which {files[-1]}.yaml sets" if files and files[-1] != "config" else ""
        if key.startswith("replay.") and "replay" not in self.values["algo"]["ignores"]:
            return TrunclabError(f"{key} has no effect without replay=prioritized")
        return TrunclabError(f"{algo} has no use for {key}{source}; leave it out")


class Composer:
    def __init__(self, folders: Sequence[str], primary: str) -> None:
        self._loader = make_loader(*folders)
        self._folders = [each for each in self._loader.get_sources() if isinstance(each, Folder)]
        self._primary = primary
        self._chosen: dict[tuple[str, ...], list[_File]] = {}

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, *folders: str, primary: str = "config") -> Composer:
        """`folders` are the user's, then trunclab's."""
        return cls(folders, primary)

    def config(self, words: Sequence[str], keywords: Mapping[str, Any]) -> Config:
        with readable_errors():
            composed = self.compose(words, keywords)
            if (composed.values.get("hydra") or {}).get("sweeper", {}).get("params"):
                raise TrunclabError(
                    f"{' '.join(words) or 'this'} is a sweep; make a config for each of its cells"
                )
        if composed.unused:
            raise composed.unused_error()
        return checked(composed, None)

    def compose(self, words: Sequence[str], keywords: Mapping[str, Any]) -> Composed:
        named = {k: v for k, v in keywords.items() if isinstance(v, str) and self._is_group(k)}
        overrides = [parsed(word) for word in (*words, *map("=".join, named.items()))]
        if sweep := next((each for each in overrides if each.is_sweep_override()), None):
            raise TrunclabError(f"{sweep.input_line} is a sweep; make a config for each value")
        overrides = [each for each in overrides if not each.is_hydra_override()]
        choices = [each for each in overrides if self._chooses_file(each)]
        edits = [each for each in overrides if each not in choices]
        given = _as_yaml({k: v for k, v in keywords.items() if k not in named})

        layers = self._layers(choices)
        values = _edited(reduce(_layered, layers.values(), {}), edits, given)
        algo = values["algo"] if isinstance(values["algo"], dict) else {}
        homes = (f"{group}/{str(algo.get('agent')).lower()}" for group in ("family", "algo"))
        home = next(filter(self._content, homes), None)
        if home and home not in layers:
            # An agent of ours gets its own settings, however it was named.
            layers = self._layers([*choices, parsed(home.replace("/", "="))])
            values = _edited(reduce(_layered, layers.values(), {}), edits, given)
        own = (x for name, x in layers.items() if not name.startswith(SHARED_FILES))
        says_what_it_ignores = home or any("ignores" in _section(x, "algo") for x in own)
        if not says_what_it_ignores or algo.get("objective"):  # a user's code may read any setting
            return Composed(values, layers, [])
        # A task's file serves every algorithm, so it may hold settings that this one ignores.
        usual = [x for name, x in layers.items() if name.startswith(SHARED_FILES)]
        asked = [*(x for x in layers.values() if x not in usual), given]
        keys = {key for x in asked for key in flatten(x)} | {x.key_or_group for x in edits}
        unused = _drop_unused(values, reduce(_layered, usual, {}))
        # The budget moves the end of exploration, whether or not the algorithm explores.
        moved = {"train.epsilon.rounds"} - keys if _section(values, "train").get("steps") else set()
        return Composed(values, layers, [key for key in unused if key not in moved])

    def _layers(self, choices: Sequence[Override]) -> dict[str, Values]:
        switches = {each.key_or_group for each in choices} & {*SWITCHES}
        files = sorted(self._files(choices), key=lambda f: f.name.partition("/")[0] in switches)
        family = next((f.name[7:] for f in files if f.name.startswith("family/")), "")
        layers: dict[str, Values] = {}
        for file in (file for file in files if not file.name.startswith("tuned/")):
            # A file may be included twice, under two packages.
            layers[file.name] = merged(layers.pop(file.name, {}), self._read(*file[:2]))
            # Each env file is followed by its own tuning, so an heir's settings beat its parent's.
            tuned = file.name.replace("env/", f"tuned/{family}/", 1)
            if file.name.startswith("env/") and self._content(tuned) is not None:
                layers[tuned] = self._read(tuned, None)
        return layers

    def _files(self, choices: Sequence[Override]) -> list[_File]:
        """Hydra's answer holds for as long as the files that it read are the same."""
        key = tuple(str(each.input_line) for each in choices)
        files = self._chosen.get(key)
        if not files or any(self._content(file.name) != file.content for file in files):
            found = self._loader.compute_defaults_list(self._primary, list(key), RunMode.RUN)
            files = self._chosen[key] = [
                _File(each.config_path, each.package, self._content(each.config_path))
                for each in found.defaults
                if not each.config_path.startswith("hydra/")
            ]
        return files

    def _read(self, name: str, package: str | None) -> Values:
        folder = next((each for each in self._folders if each.is_config(name)), None)
        if folder is None:
            raise TrunclabError(f"{name}.yaml must be in the folder that --config-dir names")
        values, header = folder.read(name)
        values = {key: value for key, value in values.items() if key != "defaults"}
        package = (header or "_global_") if package is None else package
        for key in reversed([key for key in package.split(".") if key not in ("", "_global_")]):
            values = {key: values}
        return values

    def _content(self, name: str) -> bytes | None:
        contents = (folder.content(name) for folder in self._folders)
        return next((each for each in contents if each is not None), None)

    def _is_group(self, key: str) -> bool:
        return key not in KEY_GROUPS and any(folder.is_group(key) for folder in self._folders)

    def _chooses_file(self, override: Override) -> bool:
        return self._is_group(override.key_or_group) and not isinstance(override.value(), dict)


def checked(composed: Composed, hydra: Any) -> Config:
    """`hydra` is the command's own node, if there is a command."""
    with readable_errors():
        return Config.from_dict(_resolved(composed.values, hydra))


def overruled(one: Composed, other: Composed) -> str | None:
    """Why two cells of a sweep come out the same, if a file or an unused setting is the cause."""
    if unused := next((each for each in (one, other) if each.unused), None):
        return str(unused.unused_error())
    chosen = [
        x for a, b in ((one, other), (other, one)) for k, x in a.layers.items() if k not in b.layers
    ]
    swept = {
        key
        for x in chosen
        for key in flatten(x)
        if len({repr(flatten(y).get(key)) for y in chosen}) > 1
    }
    for name, layer in reversed(one.layers.items()):
        if name not in other.layers:
            break
        if keys := sorted(swept & flatten(layer).keys()):
            return f"{name}.yaml comes later and sets {', '.join(keys)}"
    return None


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The user's config folder, if one is named, and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    known, rest = parser.parse_known_args(arguments)
    if known.config_dir is None:
        return [], rest
    if not (folder := known.config_dir.expanduser().absolute()).is_dir():
        raise TrunclabError(f"--config-dir: the folder {folder} was not found")
    return [str(folder)], rest


def normalized(word: str) -> str:
    """`truncation=ON` and `truncation=true` mean `truncation=on`, and `out=1.10` is no number."""
    if match := re.fullmatch(r"truncation=([\w,]+)", word):
        positions = (w if w == "null" else switch_position(w) for w in match[1].split(","))
        return "truncation=" + ",".join(positions)
    if match := re.fullmatch(r"(\+*(?:out|hydra\.(?:run|sweep)\.dir)=)([^'\"].*)", word):
        return match[1] + QuotedString(match[2], Quote.single).with_quotes()
    return word


@lru_cache(maxsize=4096)
def parsed(word: str) -> Override:
    return OverridesParser.create().parse_overrides([normalized(word)])[0]


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except SETTINGS_ERRORS as error:
        raise TrunclabError(summary(error)) from error


def summary(error: BaseException) -> str:
    """Hydra's message, cut to what the user can act on."""
    text = str(error)
    if isinstance(error, TrunclabError):
        return text
    if isinstance(error, RecursionError):
        return "a config file names itself in its `defaults`; give your file a name of its own"
    if isinstance(error, MissingConfigException):
        first = text.splitlines()[0].removeprefix("In 'config': ")
        if "optuna" in first or "submitit" in first:
            extra = "optuna" if "optuna" in first else "slurm"
            return f"{first}; in the trunclab checkout, pip install '.[{extra}]'"
        return first + (f"; the options are {', '.join(error.options)}" if error.options else "")
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read {error.override}; write key=value, and quote a value with odd characters"
        )
    if match := re.match(r"Could not override '(.*?)'\.\nTo append", text):
        if ".kwargs." in match[1]:
            return f"{match[1]} is a new key, so write +{match[1]}"
        return f"{match[1]} is not a setting; --help lists them all"
    if "is not a supported primitive type" in text:
        return f"{text.splitlines()[0]}; a setting is a number, text, a list, a dict or module:name"
    if error.__cause__ is not None:
        text = f"{text}: {str(error.__cause__).splitlines()[0]}"
    return " ".join(line for line in text.splitlines()[:3] if not line.startswith("    "))


def _layered(values: Values, layer: Values) -> Values:
    old, new = (_section(each, "reward").get("function") for each in (values, layer))
    if new not in (None, old) and old != NATIVE:
        values = values | {"reward": {"kwargs": {}}}  # they were another function's
    return _budgeted(merged(values | _unset_rivals(layer), layer), flatten(layer))


def _section(values: Values, key: str) -> Values:
    return values[key] if isinstance(values.get(key), dict) else {}


def _budgeted(values: Values, given: Mapping[str, Any]) -> Values:
    """Turn `train.steps` into rounds. Exploration keeps its share of them, unless it is `given`."""
    train = dict(_section(values, "train"))
    if "train.rounds" in given and "train.steps" not in given:
        train["steps"] = None
    epsilon = _section(train, "epsilon")
    numbers = train.get("steps"), train.get("collect"), train.get("rounds"), epsilon.get("rounds")
    if "train.rounds" not in given and all(type(each) in (int, float) for each in numbers):
        steps, collect, rounds, exploring = cast(Any, numbers)
        if 0 < steps < math.inf and collect > 0 and rounds > 0 and exploring < math.inf:
            train["rounds"] = math.ceil(steps / collect)
            if "train.epsilon.rounds" not in given:
                scaled = math.ceil(exploring * train["rounds"] / rounds)
                train["epsilon"] = epsilon | {"rounds": scaled}
    return values | {"train": train} if _section(values, "train") else values


def _drop_unused(values: Values, usual: Values) -> list[str]:
    """Put the settings that the algorithm ignores back to their `usual` values, and name them."""
    ignored = list(_section(values, "algo").get("ignores") or [])
    if not _section(values, "replay").get("prioritized"):
        ignored += ["replay.alpha", "replay.beta"]
    now, then = flatten(values), flatten(usual)
    changed = [key for key in now if now[key] != then.get(key, now[key])]
    unused = [key for key in changed if any(f"{key}.".startswith(f"{each}.") for each in ignored)]
    for *path, last in (key.split(".") for key in unused):
        reduce(getitem, path, values)[last] = reduce(getitem, [*path, last], usual)
    return unused


def _unset_rivals(layer: Mapping[str, Any]) -> Values:
    return {rival: None for key, rival in RIVALS.items() if layer.get(key) is not None}


def _edited(values: Values, edits: Sequence[Override], keywords: Values) -> Values:
    given = {each.key_or_group: each.value() for each in edits}
    tree: Any = OmegaConf.create(values | _unset_rivals(given | keywords))
    for edit in edits:
        if edit.is_delete():
            parent, _, key = edit.key_or_group.rpartition(".")
            OmegaConf.select(tree, parent, default={}).pop(key, None)
        else:
            OmegaConf.update(tree, edit.key_or_group, edit.value())
    tree.merge_with(keywords)
    edited: Any = OmegaConf.to_container(tree)
    return _budgeted(edited, flatten(given) | flatten(keywords))


def _as_yaml(value: Any) -> Any:
    """Code becomes its name. Inside `kwargs` a tuple stays a tuple."""
    if isinstance(value, Mapping):
        return {k: as_data(v) if k == "kwargs" else _as_yaml(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_as_yaml(each) for each in value]
    return name_of(value) if callable(value) else value


def _resolved(values: Values, hydra: Any) -> Values:
    own = {key: value for key, value in values.items() if key not in ("hydra", "out")}
    text = json.dumps(own, default=str)
    if "${" not in text and "???" not in text:
        return own
    setup_globals()
    # Hydra's resolver works only inside a job, so its node is put beside the settings.
    node = hydra or {"runtime": {"cwd": str(Path.cwd())}}
    tree = OmegaConf.create(_rewritten(own) | {"out": values.get("out"), "hydra": node})
    found = {key: tree[key] for key in own}
    return {
        key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        if OmegaConf.is_config(value)
        else value
        for key, value in found.items()
    }


def _rewritten(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rewritten(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_rewritten(each) for each in value]
    if isinstance(value, str):
        return value.replace("${hydra:", "${hydra.").replace(SEED, "\\" + SEED)
    return value
