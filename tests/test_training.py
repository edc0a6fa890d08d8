"""Seeds never mix, evaluation never touches training, and failures stay apart."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import RAW, config, needs_atari, results, scalars, toy, train

import trunclab
from trunclab.study import memory, plan
from trunclab.study.cell import Cell


@pytest.mark.parametrize(
    "overrides",
    [
        "train.rounds=40",
        "algo=d3qn train.rounds=30 train.optimizer=adam train.grad_clip=1 algo.hidden=[33,7]",
        "env=acrobot replay=prioritized env.time_limit=30 train.tau=0.1 train.target_every=1",
        "env=two_goals algo=dueling truncation_mode=time_aware train.batch_size=17 eval.every=1",
        "env=mountaincar algo=d3qn algo.hidden=[33,10] train.batch_size=50",
        "env=minatar algo=ddqn",
        "algo=ppo train.rounds=3 train.collect=100 train.batch_size=33 algo.hidden=[33,7]",
        "algo=ppo train.rounds=6 train.collect=episode train.envs=1 train.batch_size=16",
        "env=pendulum algo=ppo train.rounds=2 train.collect=256 train.gamma=0.5",
        "env=pendulum algo=sac train.rounds=70 train.n_step=3 replay=prioritized train.gamma=0.5",
        "env=gym env.id=Taxi-v4 algo=tabular env.time_limit=10 train.rounds=40",
        "env=gym env.factory=toy_envs:GlobalRandom env.time_limit=30 train.rounds=40",
    ],
)
def test_a_seed_alone_equals_that_seed_in_a_group_bit_for_bit(tmp_path, overrides):
    train(tmp_path / "group", config(*overrides.split(), "seeds=[5,3,9]"))
    train(tmp_path / "alone", config(*overrides.split(), "seed=3"))
    group, alone = results(tmp_path / "group"), results(tmp_path / "alone")
    assert alone == {key: group[key] for key in alone}
    assert len({str(value) for key, value in group.items() if key.endswith(".pt")}) == 3


def test_evaluation_never_touches_training(tmp_path):
    train(tmp_path / "rare", config("train.rounds=30"))
    train(tmp_path / "often", config("train.rounds=30", "eval.every=7", "eval.episodes=5"))
    rare, often = (
        [value for key, value in results(tmp_path / name).items() if "evaluations" not in key]
        for name in ("rare", "often")
    )
    assert rare == often
    rounds = trunclab.load_table(tmp_path / "often", "evaluations").query("seed == 0")["round"]
    assert list(rounds) == [7, 14, 21, 28, 30]


def test_evaluation_plays_whole_episodes_up_to_its_own_limit(tmp_path):
    train(tmp_path, toy("Counter", "env.time_limit=3", "eval.time_limit=11", "eval.episodes=7"))
    assert set(trunclab.load_table(tmp_path, "evaluations")["return"]) == {11}


def test_tables_and_tensorboard_agree_with_the_schedule(tmp_path):
    schedule = (
        "train.collect=episode",
        "train.updates=2",
        "train.epsilon={start: 1, end: 0.2, rounds: 4}",
    )
    run = train(tmp_path, toy("Counter", "env.time_limit=10", *schedule, "train.rounds=6"))[0]
    points = scalars(run)
    assert points["episode/return"] == points["episode/length"] == [(n, 10) for n in range(1, 7)]
    assert points["episode/shaped_return"] == points["episode/return"]
    assert [value for _, value in points["train/epsilon"]] == pytest.approx(
        [1, 0.8, 0.6, 0.4, 0.2, 0.2]
    )
    assert (
        [step for step, _ in points["train/loss"]]
        == [step for step, _ in points["train/q_mean"]]
        == [5, 6]
    )
    assert {value for _, value in points["train/timeout_fraction"]} == {1}
    assert points["train/stored_timeouts"][-1][1] == pytest.approx(0.1)
    assert points["train/sampled_timeouts"][-1][1] == pytest.approx(0.1, abs=0.08)
    assert points["eval/return"] == [(6, 10)]
    assert json.loads((run / "run.json").read_text())["updates"] == 4
    assert len(list(run.rglob("events.*"))) == 1


def test_exploration_is_uniform_at_its_rate(tmp_path):
    still = ("train.updates=0", "train.rounds=500", "train.collect=40", "env.time_limit=1")
    explore = "train.epsilon={start: 0.5, end: 0.5}"
    run = train(tmp_path, config("env=last_moment", *still, explore, "seeds=1", "eval.every=null"))[
        0
    ]
    jumps = trunclab.load_study(tmp_path).episodes["return"].mean()
    assert jumps == pytest.approx(0.75 if trunclab.load_policy(run).act(0) else 0.25, abs=0.01)


def test_a_stored_policy_gives_its_networks_values(tmp_path):
    run = train(tmp_path, config("algo.hidden=[]"))[1]
    weights = torch.load(run / "model.pt", weights_only=True)["weights"]
    observation = np.float32([0.1, -0.2, 0.3, 0.4])
    expected = weights["head.weight"].numpy() @ observation + weights["head.bias"].numpy()
    assert trunclab.load_policy(run).q_values(observation) == pytest.approx(expected, abs=1e-6)
    assert trunclab.load_config(run) == replace(config("algo.hidden=[]"), seeds=(1,))


@pytest.mark.parametrize(
    ("task", "algo"),
    [("CartPole-v1", "ppo"), ("Pendulum-v1", "sac"), ("Blackjack-v1", "dqn"), ("Taxi-v4", "dqn")],
)
def test_a_policy_acts_on_a_batch_as_on_each_of_its_observations(tmp_path, task, algo):
    words = f"env=gym env.id={task} algo={algo} train.rounds=1 eval.episodes=1 seeds=1"
    trunclab.train(trunclab.make_config(*words.split(), "eval.value_episodes=0"), tmp_path)
    policy = trunclab.load_policy(next(tmp_path.glob("*/seed_0")))
    envs = gym.make_vec(task, 9, "sync")
    batch, info = envs.reset(seed=0)
    masks, each = info.get("action_mask"), gym.vector.utils.iterate(envs.observation_space, batch)
    alone = [policy.act(x, mask=None if masks is None else masks[i]) for i, x in enumerate(each)]
    actions = policy.act(batch, mask=masks)
    assert actions in envs.action_space
    np.testing.assert_allclose(actions, alone, atol=1e-5)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"the simulator fell over \(.*toy_envs.py, line"),
        ("reward", "Breaks returned a reward that is not finite at step 2"),
        ("observation", "Breaks returned an observation that is not finite at step 2"),
        ("huge", "diverged: the loss is not finite"),
    ],
)
def test_a_failing_seed_is_named_and_leaves_its_neighbours_alone(tmp_path, how, message):
    common = (
        "env.time_limit=10",
        "env.kwargs.one_in=20",
        "train.loss=mse",
        "train.rounds=30",
        "seeds=6",
        *RAW,
    )
    with pytest.raises(trunclab.TrunclabError, match=message):
        train(tmp_path / "broken", toy("Breaks", *common, f"env.kwargs.how={how}"))
    sound = train(tmp_path / "sound", toy("Breaks", *common))
    runs = trunclab.load_study(tmp_path / "broken").runs
    assert set(runs.status) == {"done", "failed"}
    assert runs.diverged.any() == (how == "huge")
    untouched = [
        (sound[run.seed] / "training.csv").read_text() == Path(run.path, "training.csv").read_text()
        for run in runs[runs.status == "done"].itertuples()
    ]
    assert all(untouched)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (toy("WrongShape"), r"an observation has shape \(1,\), not \(3,\)"),
        (
            config("reward.function=toy_envs:not_a_number"),
            "returned nan at step 0.*toy_envs:not_a_number",
        ),
        (toy("Counter", "train.collect=episode", "seeds=1"), "did not end in 100000 steps"),
    ],
)
def test_faults_name_their_source(tmp_path, settings, message):
    with pytest.raises(trunclab.TrunclabError, match=message):
        train(tmp_path, settings)


def sizes(cells, seeds, cores, *overrides):
    cell = Cell.checked(config(*overrides))
    jobs, workers = plan.plan([plan.Job(cell, tuple(range(seeds)))] * cells, cores)
    assert sorted(seed for job in jobs for seed in job.seeds) == sorted([*range(seeds)] * cells)
    return [len(job.seeds) for job in jobs], workers


def test_jobs_fill_the_cores():
    assert sizes(8, 20, 2) == ([20] * 8, 2)
    assert sizes(1, 20, 4) == ([5] * 4, 4)
    assert sizes(1, 1, 4) == ([1], 1)
    assert sizes(1, 200, 2) == ([25] * 8, 2)
    assert sizes(1, 200, None, "seeds_per_job=100")[0] == [100, 100]


@needs_atari
def test_jobs_fit_in_memory(monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda device: 3 * 2**30)
    assert sizes(1, 4, 8, "env=atari", "train.rounds=250000") == ([1] * 4, 2)


def test_a_simulator_that_allows_one_copy_is_evaluated_along_the_way(tmp_path):
    common = ("env=gym", "env.factory=own_tasks:Licensed", "env.time_limit=7", "seeds=1")
    common += ("eval.every=0.25", "train.warmup=8", "train.gamma=0.5")
    train(tmp_path / "one", config(*common))
    train(tmp_path / "many", config(*common, "+env.kwargs.is_strict=false"))
    assert list(results(tmp_path / "one").values()) == list(results(tmp_path / "many").values())
    assert list(trunclab.load_table(tmp_path / "one", "evaluations")["round"]) == [3, 6, 9, 12]
    assert trunclab.load_study(tmp_path / "one").runs.notes[0] == []


@pytest.mark.parametrize("override", ["+env.kwargs.truncate_at=30", "train.gamma=1"])
def test_a_value_bias_that_a_cut_would_spoil_is_withheld(tmp_path, override):
    train(tmp_path, toy("Counter", "env.time_limit=30", "seeds=1", override))
    assert trunclab.load_table(tmp_path, "evaluations").value_bias.isna().all()
    assert "while its future still counted" in trunclab.load_study(tmp_path).runs.notes[0][0]


def test_a_random_policys_score_is_recorded_at_both_limits(tmp_path):
    limits = ("env.time_limit=30", "eval.time_limit=300", "eval.episodes=10", "train.gamma=0")
    train(tmp_path, config("env=gym", "env.factory=own_tasks:Forbidden", *limits))
    runs = trunclab.load_study(tmp_path).runs
    assert list(runs.random_return) == pytest.approx([300] * 2, rel=0.05)
    assert list(runs.random_training_return) == pytest.approx([30] * 2, rel=0.12)
