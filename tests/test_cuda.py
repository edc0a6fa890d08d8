"""A GPU learns what a CPU does. These are skipped on a machine without one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import config, train
from test_own_code import SGD, SMALL, weights
from test_resume import assert_same_study, interrupt

import trunclab

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")

STEPS = "train.collect=16 train.batch_size=8 train.gamma=0.5 env.time_limit=9"
OWN = " ".join([*SMALL, *SGD])
STOCK = [
    "algo=d3qn replay=prioritized train.n_step=3 train.grad_clip=1",
    f"env=gym env.id=Taxi-v4 truncation_mode=time_aware {STEPS}",
    f"env=minatar algo.hidden=[8] env.frame_stack=2 {STEPS}",
    "algo=tabular env=two_goals",
    f"algo=ppo env=pendulum ppo.epochs=2 ppo.value_clip=0.2 {STEPS}",
    f"algo=ppo env=gym env.id=Taxi-v4 ppo.epochs=2 truncation_mode=drop {STEPS}",
    f"algo=sac env=pendulum {STEPS}",
    f"algo=td3 env=pendulum {STEPS}",
]
USERS = [
    f"{OWN} fast=false",
    f"{OWN} train.loss=own_code:skips_large_errors",
    f"{OWN} algo.objective=own_code:annealed",
    f"{OWN} algo.objective=own_code:with_distributions",
    f"{OWN} algo.network=own_code:Regularised",
    f"{OWN} algo.network=own_code:BatchNormed",
    f"{OWN} algo.network=own_code:Convolving",
    f"{OWN} algo.agent=own_code:WithRewardModel",
    f"{OWN} algo.agent=own_code:WithAdam",
]


@pytest.mark.parametrize("words", STOCK + USERS)
def test_a_gpu_learns_what_a_cpu_does(tmp_path, words):
    cpu, gpu = (
        train(tmp_path / device, config(*words.split(), device=device))[1]
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(weights(gpu), weights(cpu), rtol=1e-3, atol=1e-4)
    for table in ("episodes.csv", "training.csv", "evaluations.csv"):
        found, wanted = (np.genfromtxt(run / table, delimiter=",") for run in (gpu, cpu))
        np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-3)
    if words in STOCK:
        assert next(trunclab.load_policy(gpu).network.parameters()).is_cpu


@pytest.mark.parametrize("words", STOCK + USERS[-2:])
def test_a_gpu_resumes_bit_for_bit(tmp_path, monkeypatch, words):
    settings = replace(config(*words.split()), device="cuda")
    train(tmp_path / "whole", settings)
    interrupt(tmp_path / "broken", settings, 7, monkeypatch)
    train(tmp_path / "broken", settings)
    assert_same_study(tmp_path / "whole", tmp_path / "broken")
