"""trunclab's default sweeper. Hydra accepts plugins only from this package.

Every Hydra program imports this file at start-up, so trunclab is imported only once it is used.
"""

from typing import Any

from hydra.plugins.sweeper import Sweeper


class StudySweeper(Sweeper):
    def __init__(self, params: dict[str, Any] | None) -> None:
        self.params = [f"{key}={values}" for key, values in (params or {}).items()]

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._setup = (hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from trunclab.cli.sweep import sweep

        sweep(*self._setup, self.params + arguments)
