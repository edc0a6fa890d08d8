"""When each module was imported, so that a later edit to its file is noticed."""

import sys
import time

IMPORTED_AT: dict[str, float] = {}


class _Timekeeper:
    """A finder that finds nothing, and leaves the import to the next one."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        IMPORTED_AT[name] = time.time()


sys.meta_path.insert(0, _Timekeeper)
