"""Where Hydra reads configs from. It lets a source be replaced only by a class of the same name."""

from pathlib import Path

import yaml
from hydra._internal.core_plugins import file_config_source, structured_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from trunclab.config import switch_position
from trunclab.errors import TrunclabError


def replace_sources() -> None:
    SourcesRegistry.instance().types.update(
        file=FileConfigSource, structured=StructuredConfigSource
    )


class StructuredConfigSource(structured_config_source.StructuredConfigSource):
    def __deepcopy__(self, memo: object) -> "StructuredConfigSource":
        return self  # it is only read, and copying it for every group is half of --help's time


class FileConfigSource(file_config_source.FileConfigSource):
    """Reads users' files however their editor saved them.

    Hydra's own source misses a `# @package` line that follows a BOM or another comment.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path) / self._normalize_file_name(config_path)
        if not path.is_file():
            return super().load_config(config_path)
        try:
            raw = path.read_bytes()
            text = raw.decode(yaml.reader.Reader(raw).encoding or "utf-8").removeprefix("\ufeff")
            config = OmegaConf.create(text)
        except (yaml.YAMLError, AssertionError) as error:
            cause = " ".join(str(error).split()) or "it holds no `key: value` lines"
            raise TrunclabError(f"{path} is not YAML in UTF-8 or UTF-16: {cause}") from None
        if isinstance(config, DictConfig):
            _spell_out_switch(config)
        lines = (line for line in text.splitlines() if line.lstrip("# \t").startswith("@package"))
        header = self._get_header_dict(" ".join(next(lines, "").split()))
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, header)


def _spell_out_switch(config: DictConfig) -> None:
    """YAML reads a bare `on` as true, which Hydra refuses in a defaults list."""
    for entry in config.get("defaults") or []:
        for key in entry if isinstance(entry, DictConfig) else ():
            if str(key).split()[-1].lstrip("/") == "truncation" and entry[key] is not None:
                entry[key] = switch_position(entry[key])
