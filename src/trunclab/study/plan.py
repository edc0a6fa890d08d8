"""Share a study's unfinished runs among jobs that fill the cores and fit in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trunclab.study.cell import Cell
from trunclab.study.memory import require_room, seeds_that_fit

# On a CPU a larger stack falls out of the cache. Each run also holds a file open, for its lock.
LARGEST_STACK = {"cpu": 25, "cuda": 500}
CLUSTER_SEEDS_PER_JOB = 25


class Job(NamedTuple):
    cell: Cell
    seeds: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.cell.name}-{self.seeds[0]}"


def plan(work: Sequence[Job], cores: int | None) -> tuple[list[Job], int]:
    """Split `work`, which has an entry a cell. Also returns how many jobs may run at once.

    `cores` is None when the jobs run elsewhere; each then fits its stacks to its own machine.
    """
    workers = min(cores or 1, sum(len(seeds) for _, seeds in work))
    if cores is not None:
        if any(cell.config.device == "cuda" for cell, _ in work):
            workers = 1
        while workers > 1 and any(_seeds_that_fit(cell, workers) < 1 for cell, _ in work):
            workers -= 1
    parts = []
    for cell, seeds in work:
        size = cell.config.seeds_per_job or CLUSTER_SEEDS_PER_JOB
        if cores is not None:
            size = min(cell.config.seeds_per_job or len(seeds), stack_size(cell, workers))
        parts.append(math.ceil(len(seeds) / size))
    # Split the largest jobs further, until no core would idle while the last ones run.
    while sum(parts) % workers and sum(parts) < 4 * workers:
        largest = max(range(len(work)), key=lambda i: len(work[i].seeds) / parts[i])
        if parts[largest] == len(work[largest].seeds):
            break
        parts[largest] += 1
    jobs = [
        Job(cell, group)
        for (cell, seeds), count in zip(work, parts, strict=True)
        for group in split(seeds, count)
    ]
    return jobs, workers


def split(seeds: Sequence[int], parts: int) -> list[tuple[int, ...]]:
    edges = [len(seeds) * i // parts for i in range(parts + 1)]
    return [tuple(seeds[edges[i] : edges[i + 1]]) for i in range(parts)]


def stack_size(cell: Cell, workers: int) -> int:
    """How many seeds each of `workers` processes can train at once."""
    require_room(cell.bytes_per_seed, cell.config.device, workers)
    return min(_seeds_that_fit(cell, workers), LARGEST_STACK[cell.config.device])


def _seeds_that_fit(cell: Cell, workers: int) -> int:
    return seeds_that_fit(cell.bytes_per_seed, cell.config.device, workers)
