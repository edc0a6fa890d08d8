"""From the words of a command to a Config. Commands and `make_config` both come through here.

Hydra reads the words, and says which files they choose and in what order. Merging those files here
is many times quicker than in Hydra, and lets a group that the words name have the last say.
"""

import argparse
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trunclab.arguments import SEED, as_data
from trunclab.config import Config, switch_position
from trunclab.errors import TrunclabError
from trunclab.sources import KEY_GROUPS, Folder, make_loader

Values = dict[str, Any]
# Whoever sets one of these keys unsets what an earlier file said of its rival.
RIVALS = {"truncation": "truncation_mode", "truncation_mode": "truncation", "seeds": "seed"}
SETTINGS_ERRORS = (HydraException, OmegaConfBaseException, ValueError, RecursionError)


class _File(NamedTuple):
    name: str  # as in env/acrobot
    package: str
    content: bytes | None


class Composer:
    def __init__(self, folders: Sequence[str], primary: str) -> None:
        self._loader = make_loader(*folders)
        self._folders = [each for each in self._loader.get_sources() if isinstance(each, Folder)]
        self._primary = primary
        self._chosen: dict[tuple[str, ...], list[_File]] = {}

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, *folders: str, primary: str = "config") -> "Composer":
        """`folders` are the user's, then trunclab's."""
        return cls(folders, primary)

    def config(
        self, words: Sequence[str], keywords: Mapping[str, Any], hydra: Any = None
    ) -> Config:
        """`hydra` is the command's own node, if there is a command."""
        with readable_errors():
            values = self.values(words, keywords)
            if hydra is None and (values.get("hydra") or {}).get("sweeper", {}).get("params"):
                raise TrunclabError(
                    f"{' '.join(words) or 'this'} is a sweep; make a config for each of its cells"
                )
            return Config.from_dict(_resolved(values, hydra))

    def values(self, words: Sequence[str], keywords: Mapping[str, Any]) -> Values:
        """The merged settings, unchecked and with their interpolations."""
        named = {k: v for k, v in keywords.items() if isinstance(v, str) and self._is_group(k)}
        overrides = [parsed(word) for word in (*words, *map("=".join, named.items()))]
        if sweep := next((each for each in overrides if each.is_sweep_override()), None):
            raise TrunclabError(f"{sweep.input_line} is a sweep; make a config for each value")
        overrides = [each for each in overrides if not each.is_hydra_override()]
        choices = [each for each in overrides if self._chooses_file(each)]
        edits = [each for each in overrides if each not in choices]
        given = _with_tuples({k: v for k, v in keywords.items() if k not in named})

        values = _edited(self._from_files(choices), edits, given)
        agent = str(values["algo"].get("agent")).lower() if isinstance(values["algo"], dict) else ""
        # An agent of ours gets its family's settings, however it was named.
        family = f"family/{agent}"
        if self._content(family) and all(each.name != family for each in self._files(choices)):
            return _edited(self._from_files([*choices, parsed(f"family={agent}")]), edits, given)
        return values

    def _from_files(self, choices: Sequence[Override]) -> Values:
        files = self._files(choices)
        family = next((f.name[7:] for f in files if f.name.startswith("family/")), "")
        values: Values = {}
        for file in files:
            if file.name.startswith("tuned/"):
                continue
            values = _layered(values, self._read(file.name, file.package))
            # Each env file is followed by its own tuning, so an heir's settings beat its parent's.
            tuned = file.name.replace("env/", f"tuned/{family}/", 1)
            if file.name.startswith("env/") and self._content(tuned) is not None:
                values = _layered(values, self._read(tuned, None))

        groups = {each.key_or_group for each in choices} - {"experiment", "family"}
        for file in (file for file in files if file.name.partition("/")[0] in groups):
            group, layer = file.name.partition("/")[0], self._read(file.name, file.package)
            if group in ("env", "algo"):  # what else they set is for an experiment to change
                layer = {group: layer.get(group, {})}
            function = (layer.get("reward") or {}).get("function")
            if function not in (None, values["reward"].get("function")):
                values["reward"] = {"kwargs": {}}  # they were the other function's
            values = _layered(values, layer)
        return values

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
        return f'{text.splitlines()[0]}; name your code as text, such as "__main__:Net"'
    if error.__cause__ is not None:
        text = f"{text}: {str(error.__cause__).splitlines()[0]}"
    return " ".join(line for line in text.splitlines()[:3] if not line.startswith("    "))


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}


def _layered(values: Values, layer: Values) -> Values:
    return _merged(values | _unset_rivals(layer), layer)


def _unset_rivals(layer: Mapping[str, Any]) -> Values:
    return {rival: None for key, rival in RIVALS.items() if layer.get(key) is not None}


def _edited(values: Values, edits: Sequence[Override], keywords: Values) -> Values:
    rivals = _unset_rivals({each.key_or_group: each.value() for each in edits} | keywords)
    tree: Any = OmegaConf.create(values | rivals)
    for edit in edits:
        if edit.is_delete():
            parent, _, key = edit.key_or_group.rpartition(".")
            OmegaConf.select(tree, parent, default={}).pop(key, None)
        else:
            OmegaConf.update(tree, edit.key_or_group, edit.value())
    tree.merge_with(keywords)
    edited: Any = OmegaConf.to_container(tree)
    return edited


def _with_tuples(value: Any) -> Any:
    """Inside `kwargs` a tuple stays a tuple."""
    if isinstance(value, Mapping):
        return {k: as_data(v) if k == "kwargs" else _with_tuples(v) for k, v in value.items()}
    return [_with_tuples(each) for each in value] if isinstance(value, list | tuple) else value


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
