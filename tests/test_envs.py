"""Environments: the compiled ones, other people's, and what is stored of them."""

import json
import sys
from dataclasses import replace

import pytest
import torch
from support import RAW, config, needs_atari, results, toy, train

import trunclab
from trunclab.envs.make import make_env
from trunclab.training import launch


def test_compiled_and_general_paths_train_the_same(tmp_path):
    train(tmp_path / "a", config("train.rounds=40"))
    train(tmp_path / "b", config("train.rounds=40", "env.kwargs.sutton_barto_reward=false"))
    assert list(results(tmp_path / "a").values()) == list(results(tmp_path / "b").values())


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("Counter", "env.time_limit=3"),
        ("Sloppy", "env.time_limit=3"),
        ("Counter", "env.kwargs.truncate_at=3"),
        ("limited_counter", "env.time_limit=null"),
    ],
)
def test_replay_holds_true_successors_when_rounds_end_mid_episode(
    tmp_path, monkeypatch, name, override
):
    sizes = ("train.buffer_size=16", "train.warmup=16", "train.batch_size=16", "train.rounds=25")
    stacks, store = [], launch.store
    monkeypatch.setattr(launch, "store", lambda stack: (stacks.append(stack), store(stack)))
    train(tmp_path, toy(name, override, *sizes, *RAW, "truncation=off"))
    replay, seen = stacks[0].agent.replay, set()
    replay.setup.stack.activate(True)
    for _ in replay.batches(10):
        batch = replay._read()
        rows = torch.stack(
            [batch.observation[..., 0], batch.next_observation[..., 0], batch.discount > 0]
        )
        seen |= set(map(tuple, rows.flatten(1).T.tolist()))
    assert seen == {(0, 1, 1), (1, 2, 1), (2, 3, 0)}
    expected = [[n, 3 * n, 3, 3, 3, 0, 1] for n in range(1, 34)]
    assert stacks[0].log.tables(1)["episodes"].rows.tolist() == expected


def test_the_limit_replaces_a_registered_or_a_factorys_one(tmp_path):
    train(tmp_path / "a", toy("limited_counter", "env.time_limit=7"))
    assert set(trunclab.load_study(tmp_path / "a").episodes.length) == {7}
    train(tmp_path / "b", config("env=gym", "env.id=trunclab/Endless-v0", "env.time_limit=9"))
    assert set(trunclab.load_study(tmp_path / "b").episodes.length) == {9}


def test_nested_observations_and_multidiscrete_actions_are_learned(tmp_path):
    run = train(tmp_path, toy("Nested", "train.rounds=400", "train.lr=0.01", "seeds=1"))[0]
    policy = trunclab.load_policy(run)
    for cue in (-1, 0, 1):
        observation = {"noise": [0.1, 0.2], "inner": ([0, 1], cue), "dials": [1, 2]}
        assert policy.act(observation)[0] == cue
        assert policy.q_values(observation).shape == (6,)


@pytest.mark.parametrize("extra", ["env.frame_stack=1", "env.frame_stack=2"])
def test_images_are_learned(tmp_path, extra):
    quick = ("train.rounds=200", "train.gamma=0", "train.batch_size=16", "env.time_limit=10")
    run = train(tmp_path, toy("Spot", extra, *quick, "seeds=1"))[0]
    assert trunclab.load_policy(run).network.convolutions
    assert trunclab.load_table(tmp_path, "evaluations")["return"].item() == 10


def test_wrappers_apply_in_order(tmp_path):
    wrappers = [
        {"function": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.25}},
        "gymnasium.wrappers:FlattenObservation",
    ]
    train(tmp_path, toy("Counter", "env.time_limit=4", env={"wrappers": wrappers}))
    assert set(trunclab.load_study(tmp_path).episodes["return"]) == {1.0}


@pytest.mark.parametrize(
    "overrides",
    [
        "env=gym env.id=Blackjack-v1 train.collect=episode",
        "env=gym env.id=Taxi-v4 env.time_limit=20",
        "env=gym env.id=toy_envs:Walk-v0 truncation_mode=time_aware",
        "env=lunarlander eval.time_limit=50 train.gamma=0.5",
        "env=minatar truncation_mode=time_aware env.time_limit=20 replay=prioritized",
        pytest.param(
            "env=atari env.time_limit=40 eval.time_limit=40 train.rounds=15 train.gamma=0.1",
            marks=needs_atari,
        ),
    ],
)
def test_real_tasks_train_and_their_policies_act(tmp_path, overrides):
    settings = config("train.warmup=5", *overrides.split(), "seeds=1")
    run = train(tmp_path, settings)[0]
    assert json.loads((run / "run.json").read_text())["updates"] > 0
    env = make_env(settings.env)
    assert env.action_space.contains(trunclab.load_policy(run).act(env.reset(seed=0)[0]))


def test_evaluation_ends_on_a_task_that_never_does(tmp_path):
    train(tmp_path, toy("Counter", "eval.episodes=1", "seeds=1"))
    assert trunclab.load_table(tmp_path, "evaluations").length.item() == 10_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (toy("Counter", "truncation_mode=time_aware"), "needs a known limit.*env.time_limit"),
        (config("env=gym", "env.id=CartPol-v1"), "env.id=CartPol-v1.*Did you mean"),
        (config("env=gym", "env.id=absent:Thing-v0"), "No module named 'absent'"),
        (config("reward.function=toy_envs:absent"), "reward.function=toy_envs:absent"),
        (config("reward.kwargs.typo=1"), "unexpected keyword argument 'typo'"),
        (config("algo.conv=[[4,3,1]]"), "algo.conv needs images"),
        pytest.param(
            replace(
                config("env=atari"), train=config("train.buffer_size=1e9", "train.rounds=1e9").train
            ),
            "GiB of memory",
            marks=needs_atari,
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(trunclab.TrunclabError, match=message):
        trunclab.train(settings, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(trunclab.TrunclabError, match=r"pip install '.\[atari\]'"):
        trunclab.train(config("env=atari"), tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_a_clear_error(tmp_path):
    with pytest.raises(trunclab.TrunclabError, match="no GPU"):
        trunclab.train(config("device=cuda"), tmp_path)


def test_an_environment_that_breaks_past_its_limit_costs_only_the_value_bias(tmp_path):
    train(tmp_path, toy("PriceList", "env.time_limit=10", "seeds=1"))
    assert "value bias was not measured" in trunclab.load_study(tmp_path).runs.notes[0][0]
    final = trunclab.load_table(tmp_path, "evaluations")
    assert (final["return"].item(), final.value_bias.isna().item()) == (10, True)


def test_a_table_behind_a_wrapper_is_not_taken_for_the_truth(tmp_path):
    train(tmp_path, toy("scaled_lake"))
    assert trunclab.load_table(tmp_path, "values").empty


def test_a_reward_function_cannot_change_what_is_stored(tmp_path):
    train(tmp_path / "a", config("reward=native"))
    train(tmp_path / "b", config("reward.function=toy_envs:vandal"))
    assert list(results(tmp_path / "a").values()) == list(results(tmp_path / "b").values())


def test_a_reward_function_that_raises_fails_only_that_seed(tmp_path):
    with pytest.raises(trunclab.TrunclabError, match="too far right"):
        train(tmp_path, config("reward.function=toy_envs:picky", "seeds=8"))
    runs, episodes = trunclab.load_study(tmp_path)
    assert set(runs.status) == {"done", "failed"}
    assert episodes.shaped_return.equals(episodes["return"])


def test_gymnasiums_normalisers_train_as_the_settings_do(tmp_path):
    wrappers = [f"gymnasium.wrappers:Normalize{each}" for each in ("Observation", "Reward")]
    train(tmp_path / "a", config("reward=native", env={"wrappers": wrappers}))
    own = ("train.normalize_observations=true", "train.normalize_rewards=true")
    train(tmp_path / "b", config("reward=native", *own))
    assert list(results(tmp_path / "a").values()) == list(results(tmp_path / "b").values())
    episodes = trunclab.load_study(tmp_path / "a").episodes
    assert (episodes["return"] == episodes.length).all()


def test_a_simulator_that_allows_one_copy_trains(tmp_path):
    one_at_a_time = ("seeds_per_job=1", "eval.every=null", "env.time_limit=9")
    train(tmp_path, config("env=gym", "env.factory=odd_envs:OneCopy", *one_at_a_time))
    assert trunclab.load_study(tmp_path).runs.status.tolist() == ["done", "done"]
