"""Settings from conf/ or from a stored run, for programs that do not use Hydra."""

from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trunclab.config import LOGISTICS, Config
from trunclab.errors import NOT_A_RUN, TrunclabError

_PACKAGE = Path(__file__).parent
# A wheel holds conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def make_config(*overrides: str, **values: Any) -> Config:
    """Settings in the command line's words: `make_config("env=acrobot", "train.lr=1e-3")`.

    Keywords do the same: `make_config(env="acrobot", train={"lr": 1e-3})`.
    """
    words = [override.lstrip("+") for override in overrides]
    base = _load(CONF / "config.yaml")
    defaults = {
        k: v for each in base.pop("defaults") if not isinstance(each, str) for k, v in each.items()
    }
    del defaults["truncation"], defaults["truncation_mode"]  # these work as plain keys too

    # A word or a string for a group chooses a file; all else is a value.
    chosen = dict(word.partition("=")[::2] for word in words if word.split("=")[0] in defaults)
    chosen |= {k: values.pop(k) for k in defaults if isinstance(values.get(k), str)}
    dotted = [word for word in words if word.split("=")[0] not in defaults]

    files: list[DictConfig] = []
    for group in reversed(list(defaults)):  # a later group's file may choose an earlier group's
        if name := chosen.get(group, defaults[group]):
            files.insert(0, _option(group, name))
            if OmegaConf.select(files[0], "hydra.sweeper.params"):
                raise TrunclabError(
                    f"{group}={name} is a sweep; make a config for each of its cells"
                )
            for entry in files[0].pop("defaults", []):
                defaults |= {key.removeprefix("override /"): value for key, value in entry.items()}
    try:
        merged = OmegaConf.merge(base, *files, OmegaConf.from_dotlist(dotted), values)
        return from_omegaconf(cast(DictConfig, merged))
    except (yaml.YAMLError, OmegaConfBaseException, TypeError) as error:
        raise TrunclabError(
            f"cannot read {' '.join(dotted)}: {str(error).splitlines()[0]}"
        ) from None


def load_config(run_dir: str | Path) -> Config:
    """The settings of a stored run."""
    path = Path(run_dir) / "config.yaml"
    if not path.is_file():
        raise TrunclabError(NOT_A_RUN.format(run_dir))
    # Plain YAML: a stored value is data, and `${...}` in it is not resolved.
    stored = yaml.safe_load(path.read_bytes())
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
