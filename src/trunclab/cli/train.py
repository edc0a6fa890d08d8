"""trunclab-train: one cell or a sweep, then the report."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from trunclab.cli import sweep
from trunclab.cli.common import collect_garbage_seldom, command
from trunclab.cli.sources import replace_sources
from trunclab.config import switch_position
from trunclab.errors import TrunclabError
from trunclab.presets import CONF, from_omegaconf

if TYPE_CHECKING:
    from trunclab.study.study import Outcome


def job(values: DictConfig) -> float:
    """What Hydra's launcher runs."""
    collect_garbage_seldom()
    from trunclab.study.job import run_job

    return run_job(from_omegaconf(values), sweep.study_folder(HydraConfig.get()))


def main() -> None:
    with command():
        sys.argv[1:] = map(_normalized, sys.argv[1:])
        _run_hydra()
        for outcome in sweep.outcomes:
            sys.exit(_conclude(outcome))


def _run_hydra() -> None:
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the handler below
    replace_sources()
    try:
        with sweep.cleanup:
            hydra.main(str(CONF), "config", version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException, TrunclabError, ValueError) as error:
        if any(outcome.stop_signal for outcome in sweep.outcomes):
            return
        if wants_traceback:
            raise
        raise TrunclabError(_summary(error)) from None


def _normalized(argument: str) -> str:
    """`truncation=ON` and `truncation=true` mean `truncation=on`."""
    if match := re.fullmatch(r"truncation=([\w,]+)", argument):
        words = (w if w == "null" else switch_position(w) for w in match[1].split(","))
        return "truncation=" + ",".join(words)
    return argument


def _summary(error: BaseException) -> str:
    """Hydra's message, cut to what the user can act on."""
    text = str(error)
    if isinstance(error, TrunclabError):
        return text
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
    if error.__cause__ is not None:
        text = f"{text}: {str(error.__cause__).splitlines()[0]}"
    return " ".join(line for line in text.splitlines()[:3] if not line.startswith("    "))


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
