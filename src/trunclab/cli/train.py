"""trunclab-train: one cell or a sweep, then the report."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from trunclab.cli import sweep
from trunclab.cli.common import collect_garbage_seldom, command
from trunclab.composition import normalized, split_arguments, summary
from trunclab.errors import TrunclabError
from trunclab.presets import CONF
from trunclab.sources import read_from

if TYPE_CHECKING:
    from trunclab.study.study import Outcome


def job(values: DictConfig) -> float:
    """What Hydra's launcher runs."""
    collect_garbage_seldom()
    from trunclab.study.job import run_job

    config = sweep.compose(list(HydraConfig.get().overrides.task), HydraConfig.get())
    return run_job(config, sweep.study_folder(HydraConfig.get()))


def main() -> None:
    with command():
        sys.argv[1:] = map(normalized, sys.argv[1:])
        _run_hydra()
        for outcome in sweep.outcomes:
            sys.exit(_conclude(outcome))


def _run_hydra() -> None:
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the handler below
    read_from(*split_arguments(sys.argv[1:])[0], str(CONF))
    try:
        with sweep.cleanup:
            hydra.main(str(CONF), "config", version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException, TrunclabError, ValueError) as error:
        if any(outcome.stop_signal for outcome in sweep.outcomes):
            return
        if wants_traceback:
            raise
        raise TrunclabError(summary(error)) from None


def _conclude(outcome: "Outcome") -> int:
    from trunclab.study.session import HOW_TO_CONTINUE

    out = shlex.quote(str(outcome.out).removeprefix(f"{Path.cwd()}{os.sep}"))
    if outcome.stop_signal is not None:
        print(HOW_TO_CONTINUE.format(out), file=sys.stderr)
        return 128 + outcome.stop_signal

    from trunclab.analysis.report import write_report

    try:
        print(write_report(outcome.out))
        if (search := outcome.out / "optimization_results.yaml").exists():
            best = yaml.safe_load(search.read_bytes()).get("best_params", {})
            print("\nBest trial:", *(f"{key}={value}" for key, value in best.items()))
        print(f"\nResults: {out}\nReport:  {out}/report/index.html")
        print(f"Curves:  tensorboard --logdir {out}", flush=True)
    finally:
        if outcome.failures:
            print("\nFailed:", *outcome.failures, sep="\n  ", file=sys.stderr)
    return 1 if outcome.failures else 0
