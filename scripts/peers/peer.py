"""How a peer is called, and what it answers.

    python PEER.py SETTINGS SHARE [NAME]

SETTINGS are one cell's, as JSON. A peer does at least SHARE of that cell's work. Its last line says
how many runs it made, and what they cost once it had started and compiled. All runs of a cell, and
all steps after the warm-up, cost alike, so the rest follows.
"""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable
from types import SimpleNamespace

settings = json.loads(sys.argv[1], object_hook=lambda fields: SimpleNamespace(**fields))
share = float(sys.argv[2])
seeds = settings.seeds[: math.ceil(share * len(settings.seeds))]


def answer(runs: float, work: Callable[[], Iterable[float]]) -> None:
    """Time `work`, which gives the final returns that it reached, if it knows any."""
    started = time.process_time()
    returns = [float(each) for each in work()]
    print(json.dumps({"runs": runs, "seconds": time.process_time() - started, "returns": returns}))
