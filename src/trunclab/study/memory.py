"""How much memory there is for training."""

import os
import sys
from pathlib import Path

import psutil

from trunclab.errors import TrunclabError

PROCESS_BYTES = 500 * 2**20  # Python, torch and Numba
BYTES_PER_WEIGHT = 4 * 13  # with its target, gradient, moments and the copies that a graph takes


def seeds_that_fit(bytes_per_seed: int, device: str, workers: int) -> int:
    """In each of that many processes."""
    room = min(_free_bytes(device) // workers - PROCESS_BYTES, _process_room())
    return room // max(bytes_per_seed, 1)


def require_room(bytes_per_seed: int, device: str, workers: int = 1) -> None:
    if seeds_that_fit(bytes_per_seed, device, workers) < 1:
        free = min(_free_bytes(device), _process_room() + PROCESS_BYTES)
        raise TrunclabError(
            f"one seed needs about {(bytes_per_seed + PROCESS_BYTES) / 2**30:.1f} GiB of memory, "
            f"and {free / 2**30:.1f} GiB are free; lower train.buffer_size, train.batch_size or "
            "algo.hidden"
        )


def _process_room() -> int:
    """What `ulimit -v` and `ulimit -d` leave to one process."""
    rooms = [sys.maxsize]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                rooms.append(int(0.9 * (limit - size)) - PROCESS_BYTES // 2)
    return min(rooms)


def _free_bytes(device: str) -> int:
    if device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise TrunclabError("device=cuda: torch finds no GPU on this machine; use device=cpu")
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return int(0.9 * (torch.cuda.mem_get_info()[0] + cached))
    # psutil sees the whole machine, not the share of a Slurm job or a container.
    limits = [psutil.virtual_memory().available]
    node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := node or per_cpu * (cpus or 1):
        limits.append(megabytes * 2**20)
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return int(0.9 * min(limits))
