"""One seed's trouble is named and costs no other its result. Nothing is left running."""

import json
import os
import select
import signal
import sys
from unittest.mock import Mock

import gymnasium as gym
import psutil
import pytest
import torch
from fragile_envs import Fragile
from support import config, results

import trunclab
from trunclab.errors import explain
from trunclab.study import control, memory, plan, workers
from trunclab.study.cell import Cell


def fragile(how, *overrides):
    task = ["env=gym", "env.factory=fragile_envs:Fragile", "env.time_limit=4"]
    return config(*task, "seeds=4", *overrides, env={"kwargs": {"how": how, "seed": "${seed}"}})


def statuses(out):
    return list(trunclab.load_study(out).runs.status)


@pytest.fixture(scope="module", autouse=True)
def _compiled(tmp_path_factory):
    """So that workers are forked with their kernels, and compiling is not taken for a hang."""
    trunclab.train(fragile(None), tmp_path_factory.mktemp("warm"))


@pytest.mark.parametrize(
    ("how", "processes", "cause"),
    [
        ("exit", 2, "exited with status 0"),
        ("segfault", 2, "died of SIGSEGV"),
        ("sleep", 1, "it hung"),
        ("freeze", 2, "it hung"),
    ],
)
def test_a_seed_that_dies_or_hangs_is_named_and_fails_alone(tmp_path, how, processes, cause):
    with pytest.raises(
        trunclab.TrunclabError, match=rf"failed:\n\S+, seed 1: [^\n]*{cause}[^\n]*$"
    ):
        trunclab.train(fragile(how, "hang_seconds=1"), tmp_path, processes)
    assert statuses(tmp_path) == ["done", "failed", "done", "done"]
    if how in ("segfault", "freeze"):
        record = json.loads(next(tmp_path.glob("*/seed_1/run.json")).read_text())
        assert "fragile_envs.py" in record["traceback"]


@pytest.mark.parametrize("how", ["spawn", "fork"])
def test_an_environment_may_have_children(tmp_path, monkeypatch, how):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None, raising=False)
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)  # or spawn runs pytest
    assert statuses(trunclab.train(fragile(how), tmp_path, workers=2)) == ["done"] * 4


def test_workers_know_what_the_caller_defined_and_end_with_the_call(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Here-v0", gym.envs.registration.EnvSpec("Here-v0", Fragile))
    monkeypatch.setattr(sys.modules["__main__"], "paid", lambda step: 3.0, raising=False)
    settings = config(
        "env=gym", "env.id=Here-v0", "env.time_limit=4", "reward.function=__main__:paid"
    )
    before = psutil.Process().children()
    out = trunclab.train(settings, tmp_path / "two", workers=2)
    assert set(psutil.Process().children()) <= set(before)
    assert set(trunclab.load_study(out).episodes.shaped_return) == {12}
    assert results(out) == results(trunclab.train(settings, tmp_path / "one"))


def test_workers_end_when_their_parent_is_killed_as_they_start():
    read, write = os.pipe()
    if (parent := os.fork()) == 0:
        pool = workers.Workers(2)
        pool._start(), pool._start()
        os.kill(os.getpid(), signal.SIGKILL)
    os.close(write)
    os.waitpid(parent, 0)
    assert select.select([read], [], [], 30)[0]  # the pipe closes once no worker holds it
    os.close(read)


def test_a_pre_empted_task_saves_and_then_lets_submitit_end_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setattr(control, "faulthandler", Mock())  # pytest has it
    job = plan.Job(Cell.checked(fragile("pre-empt")), (1,))
    with control.handling((signal.SIGUSR2,), lambda *_: sys.exit(-1)), pytest.raises(SystemExit):
        workers._Task()(job, tmp_path)
    assert list(tmp_path.glob("*/seed_1/checkpoint.npz"))
    assert statuses(tmp_path) == ["running"]


def test_a_limit_on_the_address_space_is_respected(monkeypatch):
    room = psutil.Process().memory_info().vms + 2**30
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: (room, room))
    assert memory.seeds_that_fit(2**28, "cpu", workers=1) == 2


def test_memory_is_checked_before_a_network_is_built_and_counts_ppos_actions(monkeypatch):
    wide = config("algo=ppo", "env=gym", "env.factory=users_tasks:ManyActions", "env.time_limit=3")
    assert Cell.checked(wide).bytes_per_seed > 4 * 4 * 1024 * 16_384  # a round's log-probabilities
    monkeypatch.setattr(memory, "_free_bytes", lambda device: 16 * 2**30)
    monkeypatch.setattr(torch, "empty", None)
    with pytest.raises(trunclab.TrunclabError, match="GiB of memory"):
        Cell.checked(config(algo={"hidden": [11_000] * 6}))


def test_an_import_error_names_an_extra_only_if_that_is_missing():
    assert explain(ImportError("only supported on mujoco<3")).endswith("on mujoco<3")


def test_slurms_memory_is_respected_however_it_was_asked_for(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "50")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert memory._free_bytes("cpu") == 90 * 2**20
