"""Turn a Hydra sweep into a study: compose and check every cell, then launch jobs of seeds."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from trunclab.composition import Composer
from trunclab.config import Config
from trunclab.errors import TrunclabError

if TYPE_CHECKING:
    from trunclab.study.plan import Job
    from trunclab.study.study import Outcome

MAX_CELLS = 2_000
# Hydra hands nothing back to `main`, so a sweep leaves its outcome, and what to close, here.
outcomes: list["Outcome"] = []
cleanup = ExitStack()


def study_folder(hydra: Any) -> Path:
    if not hydra.sweep.dir:
        raise TrunclabError("out must name a folder")
    return Path(hydra.runtime.cwd) / Path(str(hydra.sweep.dir)).expanduser()


def compose(words: list[str], hydra: Any) -> Config:
    folders = [s.path for s in hydra.runtime.config_sources if s.schema == "trunclab"]
    return Composer.of(*folders).config(words, {"out": str(hydra.sweep.dir)}, hydra)


def sweep(context: HydraContext, task: TaskFunction, main: DictConfig, words: list[str]) -> None:
    out = study_folder(main.hydra)
    grid = _expand(context, words)
    configs = [compose(overrides, main.hydra) for overrides in grid]

    # Imported late, so that a mistake in the settings is answered at once.
    from joblib import effective_n_jobs

    from trunclab.study.cell import Cell
    from trunclab.study.study import run_study

    cells = [Cell.checked(config) for config in configs]
    overrides_of = {cell.name: overrides for cell, overrides in zip(cells, grid, strict=True)}
    main.hydra.sweep.dir = str(out)
    launcher = main.hydra.launcher
    cores: int | None = 1 if launcher._target_.endswith("BasicLauncher") else None
    if "n_jobs" in launcher:
        cores = effective_n_jobs(launcher.n_jobs)

    def launch(jobs: Sequence["Job"], workers: int) -> list[BaseException | None]:
        if "n_jobs" in launcher:
            launcher.n_jobs, launcher.batch_size = workers, 1
        batch = [
            [*overrides_of[cell.name], "seed=null", f"seeds={list(seeds)}".replace(" ", "")]
            for cell, seeds in jobs
        ]
        plugin = Plugins.instance().instantiate_launcher(context, task, main)
        return [
            result._return_value if result.status == JobStatus.FAILED else None
            for result in plugin.launch(batch, initial_job_idx=0)
        ]

    outcomes.append(run_study(cells, out, launch, cores))


def _expand(context: HydraContext, words: list[str]) -> list[list[str]]:
    overrides = OverridesParser.create(context.config_loader).parse_overrides(words)
    cells = 1
    for override in overrides:
        if override.is_discrete_sweep():
            cells *= sum(1 for _ in islice(override.sweep_string_iterator(), MAX_CELLS + 1))
    if cells > MAX_CELLS:
        raise TrunclabError(f"a sweep has at most {MAX_CELLS} cells; for many seeds use seeds=N")
    return BasicSweeper.split_arguments(overrides, None)[0]


class OtherSweeper(Callback):
    """Under another sweeper, such as Optuna's, hold the study's folder while its jobs run."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if config.hydra.sweeper._target_.endswith("StudySweeper"):
            return
        from trunclab.study.study import watched

        try:
            outcomes.append(cleanup.enter_context(watched(study_folder(config.hydra))))
        except TrunclabError as error:  # Hydra would turn it into a warning and go on
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
