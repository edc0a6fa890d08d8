"""When each module was imported, and which files modules and tasks open. Provenance reads both."""

import importlib
import os
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# By path: the times of modification at which it was read, or None if it was written.
Opened = dict[str, set[int] | None]

IMPORTED_AT: dict[str, float] = {}
OPENED_BY_MODULE: dict[str, Opened] = defaultdict(dict)  # while it was being imported
_TASK_CALLERS = ("trunclab.envs.", "trunclab.training.reward")
_NOT_THE_USERS = ("/proc/", "/sys/", "/dev/", sysconfig.get_path("stdlib") + os.sep)
_by_task: list[Opened] = [{}]


class _Timekeeper:
    """A finder that finds nothing, and leaves the import to the next one."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        IMPORTED_AT[name] = time.time()


@contextmanager
def noting_files(opened: Opened) -> Iterator[None]:
    """Add to `opened` the files that tasks and reward functions open meanwhile."""
    for times in filter(None, opened.values()):
        times.clear()  # a user's edits between two commands are not the task's
    _by_task.append(opened)
    try:
        yield
    finally:
        _by_task.pop()


@contextmanager
def noting_imports(after_each: Callable[[], None]) -> Iterator[None]:
    """`importlib.import_module` opens nothing if the module is loaded, so it is watched too."""
    machinery: Any = importlib._bootstrap
    load = machinery._gcd_import

    def watched(*arguments: Any, **options: Any) -> Any:
        module = load(*arguments, **options)
        if file := getattr(module, "__file__", None):
            note_file(file)
        after_each()
        return module

    machinery._gcd_import = watched
    try:
        yield
    finally:
        machinery._gcd_import = load


def note_file(path: Any, is_written: bool = False) -> None:
    """Credit it to the module that is being imported, or else to the task that is running."""
    path = os.fsdecode(path)
    if path.startswith(_NOT_THE_USERS) or "-packages" + os.sep in path:
        return
    frame: Any = sys._getframe(1)
    while frame and (name := str(frame.f_globals.get("__name__"))) != "linecache":
        if frame.f_code.co_name == "<module>" and name != "__main__":
            opened = OPENED_BY_MODULE[name]
        elif name.startswith(_TASK_CALLERS):
            opened = _by_task[-1]
        else:
            frame = frame.f_back
            continue
        path = os.path.abspath(path)  # noqa: PTH100
        times = opened.setdefault(path, set())
        with suppress(OSError):
            if times is not None and not is_written:
                times.add(os.stat(path).st_mtime_ns)  # noqa: PTH116
        if is_written or len(times or ()) > 2:  # then a simulator's process writes it
            opened[path] = None
        return


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        note_file(arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_CREAT)))
    elif event == "sqlite3.connect":
        note_file(arguments[0])


sys.meta_path.insert(0, _Timekeeper)
sys.addaudithook(_on_audit_event)
