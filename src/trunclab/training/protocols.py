"""What training needs from the study around it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from trunclab.results.files import Table


class Run(Protocol):
    """One seed's folder and record."""

    seed: int
    folder: Path

    @property
    def is_settled(self) -> bool: ...

    def note(self, text: str) -> None: ...

    def record_files(self) -> None: ...

    def end(self, status: str, tables: Mapping[str, Table], **facts: Any) -> None: ...


class Control(Protocol):
    """How a job hears "stop" and tells its progress."""

    stopping: bool
    fraction_done: float
    save_requested: list[Callable[[], Any]]

    def abandon_if_overdue(self) -> None: ...

    def saved(self) -> None: ...
