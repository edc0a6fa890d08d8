"""trunclab-train: one cell or a sweep, then the report."""

import argparse
import os
import shlex
import sys
from typing import TYPE_CHECKING

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf

from trunclab.cli import sweep
from trunclab.cli.common import command
from trunclab.config.composition import (
    SETTINGS_ERRORS,
    Composer,
    normalized,
    readable_errors,
    split_arguments,
    summary,
)
from trunclab.config.presets import CONF
from trunclab.config.sources import read_from
from trunclab.errors import TrunclabError
from trunclab.results.files import shown

if TYPE_CHECKING:
    from trunclab.study.study import Study


def _without_sweeper(values: DictConfig) -> None:
    """What Hydra calls under `hydra.mode=RUN`."""
    sweep.Sweep(HydraConfig.get()).grid()


def main() -> None:
    with command():
        user_folders, words = split_arguments([normalized(word) for word in sys.argv[1:]])
        words.sort(key=lambda word: word not in ("-m", "--multirun"))  # Hydra wants it first
        sys.argv[1:] = [*(f"--config-dir={folder}" for folder in user_folders), *words]
        if _shows_settings(words, (*user_folders, str(CONF))):
            sys.exit(0)
        read_from(*user_folders, str(CONF))
        _run_hydra()
        for study in sweep.studies:
            sys.exit(_conclude(study))


def _shows_settings(words: list[str], folders: tuple[str, ...]) -> bool:
    """`--cfg job` shows what would run, which Hydra's own merge of the files might not be."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--resolve", action="store_true")
    flags, words = parser.parse_known_args(words)
    if flags.cfg != "job" or any(word.startswith("-") for word in words):
        return False
    with readable_errors():
        setup_globals()
        values = Composer.of(*folders).compose(words, {}).values
        values = {key: value for key, value in values.items() if key != "hydra"}
        print(OmegaConf.to_yaml(values, resolve=flags.resolve), end="")
    return True


def _run_hydra() -> None:
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the handler below
    try:
        with sweep.cleanup:
            hydra.main(str(CONF), "config", version_base="1.3")(_without_sweeper)()
    except (*SETTINGS_ERRORS, TrunclabError) as error:
        if any(study.stop_signal for study in sweep.studies):
            return
        if wants_traceback:
            raise
        raise TrunclabError(summary(error)) from None


def _conclude(study: Study) -> int:
    from trunclab.study.session import HOW_TO_CONTINUE

    if not study.has_begun:
        raise TrunclabError("no trial could run")
    out = shlex.quote(shown(study.out))
    if study.stop_signal is not None:
        print(HOW_TO_CONTINUE.format(out), file=sys.stderr)
        return 128 + study.stop_signal

    from trunclab.analysis.report import write_report

    try:
        print(write_report(study.out))
        if (search := study.out / "optimization_results.yaml").exists():
            best = yaml.safe_load(search.read_bytes()).get("best_params", {})
            print("\nBest trial:", *(f"{key}={value}" for key, value in best.items()))
        print(f"Results: {out}")
        print(f"Curves:  tensorboard --logdir {out}", flush=True)
    finally:
        if study.failures:
            print("\nFailed:", *study.failures, sep="\n  ", file=sys.stderr)
    return 1 if study.failures else 0
