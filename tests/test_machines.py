"""What differs on other people's machines: a GPU, many threads, a cluster, Windows."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from unittest.mock import Mock

import pytest
import torch
from submitit.core.utils import UncompletedJobError
from support import ROOT, TESTS, config, results

import trunclab
from trunclab.study import control, handover, plan, workers
from trunclab.study.cell import Cell
from trunclab.study.provenance import SourceChanged
from trunclab.study.study import opened

NOTEBOOK = """
import gymnasium as gym, numpy as np, torch
import prices, trunclab
from fragile_envs import Fragile
from support import config

noise, prices.PRICE = np.random.default_rng(), 3.0

class Task(Fragile):
    def __init__(self):
        super().__init__()
        torch.ones(2**20).sum()  # large enough for OpenMP

def paid(step):
    torch.ones(1, requires_grad=True).backward()
    return prices.pay() + noise.random()

gym.register("Here-v0", Task, max_episode_steps=4)
settings = config("env=gym", "env.id=Here-v0", "reward.function=__main__:paid", "hang_seconds=60")
torch.set_num_threads(2)
trunclab.train(settings, "forked", workers=2)
# A device of any kind makes autograd start its threads.
torch.utils.backend_registration._setup_privateuseone_for_python_backend()
torch.ones(1, requires_grad=True).backward()
trunclab.train(settings, "afresh", workers=2)
"""


def test_workers_serve_a_caller_that_has_used_threads_and_a_gpu(tmp_path):
    (tmp_path / "prices.py").write_text("PRICE = 1.0\ndef pay():\n    return PRICE")
    path = os.pathsep.join(map(str, [TESTS, ROOT / "src"]))
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "in this process" not in done.stderr
    assert results(tmp_path / "afresh") == results(tmp_path / "forked")
    assert trunclab.load_study(tmp_path / "afresh").episodes.shaped_return.min() > 12


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers start afresh")
def test_a_forked_worker_uses_none_of_the_callers_threads(tmp_path, monkeypatch):
    job, threads = plan.Job(Cell.checked(config()), (0,)), torch.get_num_threads()
    monkeypatch.setattr(workers, "attempt", lambda *_, **__: torch.get_num_threads())
    monkeypatch.setattr(workers, "_can_fork", lambda: True)
    torch.set_num_threads(2)
    with closing(workers.Workers(1)) as pool:
        used = pool.run([job], 1, tmp_path)
    torch.set_num_threads(threads)
    assert used == [1]


def test_a_job_that_cannot_be_handed_over_trains_in_the_caller(tmp_path, monkeypatch, caplog):
    lock = threading.Lock()
    monkeypatch.setattr(workers, "_can_fork", lambda: False)
    monkeypatch.setattr(sys.modules["__main__"], "paid", lambda _: 1.0 + lock.locked(), False)
    trunclab.train(config("reward.function=__main__:paid"), tmp_path, workers=2)
    assert "cannot pickle" in caplog.text


def test_a_worker_refuses_other_code_than_the_callers():
    cell = Cell.checked(config("allow_source_change=true"))
    cell.source["trunclab"] += "patched"
    with pytest.raises(SourceChanged):
        handover.unpack(handover.packed(cell))


def test_a_task_that_timed_out_too_often_is_not_submitted_again(tmp_path, monkeypatch):
    def refuse(*_):
        raise UncompletedJobError("Job not requeued because: timed-out too many times.")

    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setattr(control, "faulthandler", Mock())  # pytest has it
    cluster = Mock(cores=None)
    cluster.run.side_effect = lambda jobs, _, out: [workers._Task()(job, out) for job in jobs]
    task = ["env=gym", "env.factory=fragile_envs:Fragile", "env.time_limit=4"]
    settings = config(*task, env={"kwargs": {"how": "pre-empt", "seed": "${seed}"}})
    with control.handling((signal.SIGUSR2,), refuse), opened(tmp_path, cluster) as study:
        study.train([Cell.checked(settings)])
    assert cluster.run.call_count == 1
    (failure,) = study.failures
    assert "seed 0, 1: Job not requeued because: timed-out too many times" in failure
    assert len(list(tmp_path.glob("*/seed_*/checkpoint.npz"))) == 2
