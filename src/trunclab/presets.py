"""Settings from conf/ or from a stored run, for programs that do not use Hydra."""

from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf

from trunclab.config import LOGISTICS, Config
from trunclab.errors import TrunclabError

_PACKAGE = Path(__file__).parent
# A wheel holds conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def make_config(*overrides: str, **values: Any) -> Config:
    """Settings in the command line's words: `make_config("env=acrobot", "train.lr=1e-3")`.

    Keywords do the same: `make_config(env="acrobot", train={"lr": 1e-3})`.
    """
    base = _load(CONF / "config.yaml")
    chosen = {
        group: name
        for entry in base.pop("defaults")
        if not isinstance(entry, str)
        for group, name in entry.items()
    }
    del base["out"], chosen["truncation"], chosen["truncation_mode"]

    pairs = [override.partition("=")[::2] for override in overrides] + list(values.items())
    asked = {key: value for key, value in pairs if key in chosen and isinstance(value, str)}
    files = {}
    for group in reversed(
        list(chosen)
    ):  # as in Hydra, a later group's file may choose an earlier one
        if name := asked.get(group, chosen[group]):
            files[group] = _option(group, name)
            for entry in files[group].pop("defaults", []):
                chosen |= {key.removeprefix("override /"): value for key, value in entry.items()}

    dotted = [override for override in overrides if override.partition("=")[0] not in asked]
    keywords = {key: value for key, value in values.items() if value is not asked.get(key, ...)}
    merged = OmegaConf.merge(
        base, *reversed(files.values()), OmegaConf.from_dotlist(dotted), keywords
    )
    return from_omegaconf(cast(DictConfig, merged))


def load_config(run_dir: str | Path) -> Config:
    """The settings of a stored run."""
    # Plain YAML: a stored value is data, and `${...}` in it is not resolved.
    stored = yaml.safe_load((Path(run_dir) / "config.yaml").read_bytes())
    base = yaml.safe_load((CONF / "config.yaml").read_bytes())
    return Config.from_dict({key: base[key] for key in LOGISTICS} | stored)


def from_omegaconf(values: DictConfig) -> Config:
    own = OmegaConf.masked_copy(values, [str(key) for key in values if key not in ("hydra", "out")])
    plain = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    return Config.from_dict(cast(dict[str, Any], plain))


def _option(group: str, name: str) -> DictConfig:
    names = sorted(path.stem for path in (CONF / group).glob("*.yaml"))
    if name not in names:
        raise TrunclabError(f"{group}={name}: must be one of {', '.join(names)}")
    return _load(CONF / group / f"{name}.yaml")


def _load(path: Path) -> DictConfig:
    return cast(DictConfig, OmegaConf.load(path))
