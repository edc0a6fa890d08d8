"""Where Hydra reads trunclab's files and the user's. Hydra's private names are used only here."""

import argparse
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from trunclab.config.schema import switch_position
from trunclab.errors import TrunclabError
from trunclab.truncation import MODES, SWITCH

# Groups without files: an option only sets the key of the group's name.
KEY_GROUPS: dict[str, Collection[str]] = {"truncation": SWITCH, "truncation_mode": MODES}


class Folder(ConfigSource):
    """Reads files however their editor saved them.

    Hydra's own source misses a `# @package` line that follows a BOM or another comment.
    """

    @staticmethod
    def scheme() -> str:
        return "trunclab"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return config_path in KEY_GROUPS or Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self.content(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        folder = Path(self.path, config_path)
        groups = [path.name for path in folder.glob("[!.]*/")] + [*KEY_GROUPS] * (not config_path)
        options = [path.stem for path in folder.glob("*.yaml")] + [*KEY_GROUPS.get(config_path, ())]
        found = {ObjectType.GROUP: groups, ObjectType.CONFIG: options, None: groups + options}
        return sorted(found[results_filter])

    def load_config(self, config_path: str) -> ConfigResult:
        values, package = self.read(config_path)
        return ConfigResult(
            self.provider, self.full_path(), OmegaConf.create(values), {"package": package}
        )

    def content(self, config_path: str) -> bytes | None:
        name = config_path.removesuffix(".yaml")
        if self.provider != "main" and name in ("config", "launch"):
            return None  # these belong to some other program
        if (path := Path(self.path, f"{name}.yaml")).is_file():
            return path.read_bytes()
        group, _, option = name.partition("/")
        if self.provider == "main" and group in KEY_GROUPS and option:
            return b"# @package _global_\n" + yaml.safe_dump({group: option}).encode()
        return None

    def read(self, config_path: str) -> tuple[dict[str, Any], str | None]:
        """A file's values, which the caller must not change, and its `@package`."""
        try:
            return _parsed(self.content(config_path))
        except (yaml.YAMLError, UnicodeError, AssertionError) as error:
            path = Path(self.path, config_path.removesuffix(".yaml"))
            cause = " ".join(str(error).split()) or "it holds no `key: value` lines"
            raise TrunclabError(f"{path}.yaml is not YAML in UTF-8 or UTF-16: {cause}") from None


def make_loader(*folders: str) -> ConfigLoader:
    """One that reads `folders`, trunclab's last, and leaves alone any Hydra app around us."""
    search_path = create_config_search_path(None)
    _put_first(search_path, folders)
    return ConfigLoaderImpl(search_path)


def read_from(*folders: str) -> None:
    """Make this process's `hydra.main` read as `make_loader(*folders)` does."""
    _SearchPath.folders = folders
    Plugins.instance().register(_SearchPath)
    # argparse insists that a help is a string, and one of Hydra 1.3's is not.
    argparse.ArgumentParser._check_help = lambda *_, **__: None  # type: ignore[attr-defined]
    # The store is only read, and copying it for every group is most of --help's time.
    store = ConfigStore.instance()
    vars(store)["__deepcopy__"] = lambda memo: store


class _SearchPath(SearchPathPlugin):
    folders: tuple[str, ...] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if any(each.path == self.folders[-1] for each in search_path.get_path()):
            _put_first(search_path, self.folders)


def _put_first(search_path: ConfigSearchPath, folders: tuple[str, ...]) -> None:
    Plugins.instance().register(Folder)
    for index, folder in enumerate(reversed(folders)):
        search_path.prepend("command-line" if index else "main", f"{Folder.scheme()}://{folder}")


@lru_cache(maxsize=256)
def _parsed(raw: bytes) -> tuple[dict[str, Any], str | None]:
    text = raw.decode(yaml.reader.Reader(raw).encoding or "utf-8").removeprefix("\ufeff")
    values: Any = OmegaConf.to_container(OmegaConf.create(text))
    assert isinstance(values, dict)
    # YAML reads a bare `on` as true, which Hydra refuses in a defaults list.
    for entry in values.get("defaults") or []:
        for key in entry if isinstance(entry, dict) else ():
            if str(key).split()[-1].lstrip("/") == "truncation" and entry[key] is not None:
                entry[key] = switch_position(entry[key])
    headers = (line.lstrip("# \t").split() for line in text.splitlines())
    return values, next((w[1] for w in headers if w[:1] == ["@package"] and w[1:]), None)
