"""Turn a Hydra sweep into a study. Each cell is composed and checked once, here."""

import gc
import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf

from trunclab.config.composition import (
    Composed,
    Composer,
    checked,
    overruled,
    parsed,
    readable_errors,
)
from trunclab.config.schema import Config
from trunclab.errors import TrunclabError

# The study's modules are imported late, so that a mistake in the settings is answered at once.
if TYPE_CHECKING:
    from trunclab.study.cell import Cell
    from trunclab.study.study import Study
    from trunclab.study.workers import Launcher

MAX_CELLS = 2_000
# Hydra hands nothing back to `main`, so a sweep leaves its study, and what to close, here.
studies: list[Study] = []
cleanup = ExitStack()


class Sweep:
    def __init__(self, hydra: Any) -> None:
        if not hydra.sweep.dir:
            raise TrunclabError("out must name a folder")
        self._hydra, self._out = hydra, str(hydra.sweep.dir)
        self._folder = Path(hydra.runtime.cwd) / Path(self._out).expanduser()
        folders = [each.path for each in hydra.runtime.config_sources if each.schema == "trunclab"]
        self._composer = Composer.of(*folders, primary=hydra.job.config_name)
        self._command: str | None = None
        os.environ.update(hydra.job.env_set)

    def grid(self) -> None:
        hydra: Any = OmegaConf.to_container(self._hydra)  # each cell resolves its own words
        params = [f"{key}={values}" for key, values in (hydra["sweeper"]["params"] or {}).items()]
        grid = _grid([*params, *hydra["overrides"]["task"]])
        composed = [self._composed(words) for words in grid]
        if unused := set.intersection(*(set(each.unused) for each in composed)):
            raise composed[0]._replace(unused=sorted(unused)).unused_error()
        configs = [checked(each, self._hydra) for each in composed]
        _require_distinct(grid, composed, configs)
        from trunclab.study.cell import checked_cells

        self._command = _continuing_command(self._out)
        cells = checked_cells(configs)
        _require_distinct(grid, composed, [cell.config for cell in cells])
        gc.freeze()  # spares each later search for garbage the libraries' many objects
        self._study.train(cells)

    def begin_search(self) -> None:
        self._hydra.sweep.dir = str(self._study.out)  # where the sweeper writes its best trial
        self._folder.mkdir(parents=True, exist_ok=True)  # and a likely place for its database

    def trials(self, batch: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Each trial's mean final greedy return. Settings that cannot run score the worst."""
        from trunclab.study.cell import Run

        cells = [self._valid_cell(words) for words in batch]
        if valid := [cell for cell in cells if cell]:
            self._require_same_source_in_storage(valid)
            self._study.train(valid)
        if self._study.stop_signal:
            raise TrunclabError("interrupted")
        returns = [JobReturn(overrides=words, status=JobStatus.COMPLETED) for words in batch]
        for result, cell in zip(returns, cells, strict=True):
            runs = [Run(cell, self._folder, seed) for seed in cell.config.seeds] if cell else []
            result.return_value = fmean([run.final_evaluation() for run in runs] or [-math.inf])
        return returns

    @cached_property
    def _study(self) -> Study:
        from trunclab.study.study import opened

        studies.append(cleanup.enter_context(opened(self._folder, self._launcher(), self._command)))
        return studies[-1]

    def _composed(self, words: Sequence[str]) -> Composed:
        with readable_errors():
            return self._composer.compose(words, {"out": self._out})

    def _valid_cell(self, words: Sequence[str]) -> Cell | None:
        from trunclab.study.cell import Cell
        from trunclab.study.plan import Job, plan
        from trunclab.study.provenance import SourceChanged

        if (composed := self._composed(words)).unused:
            raise composed.unused_error()
        try:
            cell = Cell.checked(checked(composed, self._hydra))
            plan([Job(cell, cell.config.seeds)], self._study.launcher.cores)
        except SourceChanged:
            raise
        except TrunclabError as error:
            print(f"Skipped a trial: {error}", file=sys.stderr)
            return None
        if cell.config.auto_seeds:
            raise TrunclabError("seeds=auto settles comparisons; give a search a list of seeds")
        return cell

    def _require_same_source_in_storage(self, cells: Sequence[Cell]) -> None:
        """Optuna's database may hold trials that went to another `out`."""
        sweeper = self._hydra.sweeper
        if sweeper.get("storage") and sweeper.get("study_name"):
            import optuna

            from trunclab.study.provenance import require_same

            search = optuna.load_study(study_name=sweeper.study_name, storage=sweeper.storage)
            for cell in cells:
                then = search.user_attrs.get("source", {})
                if not cell.config.allow_source_change:
                    require_same(cell.source, then, f"the search {sweeper.study_name} began")
                search.set_user_attr("source", cell.source | then)

    def _launcher(self) -> Launcher:
        """Hydra's launchers would compose each job again, so only their settings are used."""
        from trunclab.study.cell import was_cut_off
        from trunclab.study.workers import Cluster, Workers, on_this_machine

        settings: Any = OmegaConf.to_container(self._hydra.launcher, resolve=True)
        del settings["_target_"]
        if "submitit_folder" in settings:
            return Cluster(settings)
        if settings and "n_jobs" not in settings:
            raise TrunclabError("hydra/launcher must be joblib, basic, slurm or one of submitit's")
        if (workers := settings.get("n_jobs", 1)) == 1 and was_cut_off(self._folder):
            print("A process died in this study, so runs now train in a worker.", file=sys.stderr)
            return Workers(1)
        return on_this_machine(workers)


def _grid(words: Sequence[str]) -> list[tuple[str, ...]]:
    """The words of each cell. Of two words for one key the later counts, but dicts are merged."""
    overrides = {}
    for index, override in enumerate(map(parsed, words)):
        key = override.get_key_element().lstrip("+")
        value = getattr(override.value(), "list", [override.value()])[0]  # a sweep's first
        adds_up = isinstance(value, dict) or (
            override.is_add() and not override.is_sweep_override()
        )
        overrides[index if adds_up else key] = override
    axes = []
    for override in overrides.values():
        if override.is_interval_sweep():
            raise TrunclabError(f"{override.input_line}: an interval needs experiment=search")
        if override.is_sweep_override():
            values = islice(override.sweep_string_iterator(), MAX_CELLS + 1)
            axes.append([f"{override.get_key_element()}={value}" for value in values])
        else:
            axes.append([str(override.input_line)])
    if math.prod(map(len, axes)) > MAX_CELLS:
        raise TrunclabError(f"a sweep has at most {MAX_CELLS} cells; for many seeds use seeds=N")
    return list(dict.fromkeys(product(*axes)))


def _require_distinct(
    grid: Sequence[Sequence[str]], composed: Sequence[Composed], configs: Sequence[Config]
) -> None:
    first: dict[str, int] = {}
    for later, config in enumerate(configs):
        if (earlier := first.setdefault(repr(config), later)) != later:
            a, b = (
                " ".join(w for w in grid[i] if w not in grid[j])
                for i, j in ((earlier, later), (later, earlier))
            )
            why = overruled(composed[earlier], composed[later]) or "sweep only one of them"
            if "env.time_limit=" in a:
                why = f"the limit that binds in both is {config.env.time_limit}"
            raise TrunclabError(f"{a} and {b} would be the same cell: {why}")


def _continuing_command(out: str) -> str:
    """This command with its folder, and without its seeds."""
    program = ["python", sys.argv[0]] if sys.argv[0].endswith(".py") else ["trunclab-train"]
    dropped = r"\+*(seeds?|max_seeds|out|hydra\.(run|sweep)\.dir)=.*"
    words = [word for word in sys.argv[1:] if not re.fullmatch(dropped, word)]
    flags = [word for word in words if word.startswith("-") or "=" not in word]
    return shlex.join([*program, *flags, *(w for w in words if w not in flags), f"out={out}"])
