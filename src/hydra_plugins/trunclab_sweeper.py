"""trunclab's sweeper and launcher. Hydra accepts plugins only from this package.

Every Hydra program imports this file at start-up, so trunclab is imported only once it is used.
"""

from collections.abc import Sequence
from typing import Any

from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper


class StudySweeper(Sweeper):
    def __init__(self, params: Any) -> None:
        pass  # read from Hydra's config, as the launcher's settings are

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._config = config

    def sweep(self, arguments: list[str]) -> None:
        from trunclab.cli.sweep import Sweep

        Sweep(self._config.hydra).grid()


class StudyLauncher(Launcher):
    """Serves the other sweepers, such as Optuna's."""

    def __init__(self, **settings: Any) -> None:
        pass

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        from trunclab.cli.sweep import Sweep

        self._sweep = Sweep(config.hydra)
        self._sweep.begin_search()

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[Any]:
        return self._sweep.trials(job_overrides)
