"""From a graph's kernels to a few native calls, each of which takes one seed at a time all the way.

A seed's intermediate results then stay in the cache, and the next seed uses the same memory.
"""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from trunclab.jit.kernel import Kernel, View
from trunclab.jit.llvm import compiled

Call = Callable[[], Any]
_DRIVER = """(i64 %seeds, ptr %calls, ptr %wanted, ptr %workspace) nounwind {
  br label %begin
begin:
  %seed = phi i64 [0, %0], [%following, %done]
  %flag = getelementptr i8, ptr %wanted, i64 %seed
  %is_wanted = load i1, ptr %flag
  br i1 %is_wanted, label %fetch, label %done
fetch:
  %call = phi ptr [%calls, %begin], [%onward, %run]
  %kernel = load ptr, ptr %call
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %done, label %run
run:
  %second = getelementptr ptr, ptr %call, i64 1
  %onward = getelementptr ptr, ptr %call, i64 2
  %table = load ptr, ptr %second
  %status = call i8 %kernel(ptr %table, i64 %seed, ptr %workspace)
  %is_refused = trunc i8 %status to i1
  br i1 %is_refused, label %refuse, label %fetch
done:
  %following = add i64 %seed, 1
  %is_last = icmp eq i64 %following, %seeds
  br i1 %is_last, label %end, label %begin
end:
  ret i8 0
refuse:
  ret i8 1
}"""
_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.c_int8, *[ctypes.c_void_p] * 4)


class Stage:
    """Runs kernels for each seed that is `wanted`. `moved` has views that lie in shared memory."""

    def __init__(self, kernels: Sequence[Kernel], moved: dict[View, View]) -> None:
        views = [[moved.get(view, view) for view in each.reads + each.writes] for each in kernels]
        self.tables = [np.array([(x.address, x.pitch) for x in each], np.int64) for each in views]
        self.wanted = np.ones(kernels[0].shape[0], bool)
        driver, *functions = compiled([_DRIVER, *(kernel.source() for kernel in kernels)])
        tables = (table.ctypes.data for table in self.tables)
        calls = np.array([*zip(functions, tables, strict=True), (0, 0)], np.int64)
        workspace = torch.empty(max(kernel.workspace for kernel in kernels), dtype=torch.uint8)
        addresses = calls.ctypes.data, self.wanted.ctypes.data, workspace.data_ptr()
        self._run = _SIGNATURE(driver)
        self._arguments = tuple(map(ctypes.c_void_p, (len(self.wanted), *addresses)))
        self._memory = calls, workspace, [view.storage for each in views for view in each]

    def __call__(self) -> None:
        if self._run(*self._arguments):
            raise IndexError("index out of range in a compiled gather, scatter or index_select")


def plan(work: Sequence[Kernel | Call], kept: set[int]) -> list[Call]:
    """`kept` are the storages that something other than these kernels reads or writes."""
    stages = _staged(_fused(_needed(work, kept)))
    kernels = [kernel for stage in stages if isinstance(stage, list) for kernel in stage]
    read = kept | {_memory(view) for kernel in kernels for view in kernel.reads}
    for kernel in kernels:
        kernel.writes = [view for view in kernel.writes if _memory(view) in read]
    users = defaultdict(set)
    for n, stage in enumerate(stages):
        for kernel in stage if isinstance(stage, list) else ():
            for view in kernel.reads + kernel.writes:
                users[_memory(view)].add(n)
    private = {memory for memory in users if len(users[memory]) == 1} - kept
    return [Stage(x, _shared(x, private)) if isinstance(x, list) else x for x in stages]


def _needed(work: Sequence[Kernel | Call], kept: set[int]) -> list[Kernel | Call]:
    needed, read = [], set(kept)
    for each in reversed(work):
        if isinstance(each, Kernel):
            if read.isdisjoint(map(_memory, each.writes)):
                continue
            read.update(map(_memory, each.reads))
        needed.append(each)
    return needed[::-1]


def _fused(work: Sequence[Kernel | Call]) -> list[Kernel | Call]:
    """Each kernel joins the last one that it depends on, or else its neighbour, if it can."""
    fused: list[Kernel | Call] = []
    for each in work:
        place = len(fused)
        if isinstance(each, Kernel):
            while place and isinstance(x := fused[place - 1], Kernel) and not each.depends_on(x):
                place -= 1
            hosts = fused[place - 1 : place] + [x for x in fused[-1:] if type(x) is Kernel]
            if any(isinstance(host, Kernel) and host.absorb(each) for host in hosts):
                continue
            # One number a seed is computed early, so that it parts no two larger kernels.
            place = place if math.prod(each.shape[1:]) == 1 else len(fused)
        fused.insert(place, each)
    return fused


def _staged(work: Sequence[Kernel | Call]) -> list[list[Kernel] | Call]:
    stages: list[list[Kernel] | Call] = []
    for each in work:
        if not isinstance(each, Kernel):
            stages.append(each)
        elif stages and isinstance(stage := stages[-1], list) and _can_follow(stage, each):
            stage.append(each)
        else:
            stages.append([each])
    return stages


def _can_follow(stage: list[Kernel], kernel: Kernel) -> bool:
    pairs = (pair for earlier in stage for pair in kernel.pairs(earlier))
    return kernel.shape[0] == stage[0].shape[0] and all(a.keeps_seeds_apart(b) for a, b in pairs)


def _shared(stage: list[Kernel], private: set[int]) -> dict[View, View]:
    """New places for the intermediate results: one for all seeds, used again when it is free."""
    views = defaultdict(list)
    private = private & {_memory(view) for kernel in stage for view in kernel.writes}
    for n, kernel in enumerate(stage):
        for view in kernel.reads + kernel.writes:
            if _memory(view) in private:
                views[_memory(view)].append((n, view))
    moved = {}
    last_use: dict[torch.Tensor, int] = {}  # of each block of memory
    for uses in views.values():  # in the order of their first use
        start, end = min(x.address for _, x in uses), max(x.end for _, x in uses)
        free = (x for x in last_use if last_use[x] < uses[0][0] and len(x) == end - start)
        block = max(free, key=last_use.__getitem__, default=None)
        block = torch.empty(end - start, dtype=torch.uint8) if block is None else block
        last_use[block] = uses[-1][0]
        for _, view in uses:
            address = block.data_ptr() + view.address - start
            moved[view] = View(address, view.dtype, (1,), (0,), storage=block)
    return moved


def _memory(view: View) -> int:
    return int(view.storage.data_ptr())
