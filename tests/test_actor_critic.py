"""What actor-critic agents learn on tasks with known answers, and helpers for their weights."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import RAW, built, config, continuous_spaces, train

import trunclab
from trunclab.data.observations import Observations


def own(task, *overrides):
    return config("env=gym", f"env.factory=own_tasks:{task}", "seeds=1", *overrides)


def stacked(agent, parameter):
    """Its real numbers, [seeds, ...]."""
    return agent.setup.stack.of(parameter).stacked().detach()


def weights_of(*modules):
    return [each.detach().clone() for module in modules for each in module.parameters()]


def copy_in(agent, seed, parameters, weights):
    for parameter, weight in zip(parameters, weights, strict=True):
        stacked(agent, parameter)[seed] = weight


def assert_moved_alike(agent, seed, parameters, before, after):
    for parameter, start, wanted in zip(parameters, before, after, strict=True):
        moved = (wanted - start).norm()
        assert moved > 0
        assert (stacked(agent, parameter)[seed] - wanted).norm() < 2e-3 * moved


def actions_of(agent, rows, explore):
    """Each seed's actions, as the trainer would get them."""
    observations = Observations(agent.setup, rows.numpy(), np.zeros(rows.shape[:2], np.int64))
    return torch.from_numpy(observations.answerer(agent.act, explore)())


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=ppo train.rounds=30 train.collect=128 train.lr=0.01",
        "algo=sac train.rounds=700 train.lr=0.01 train.batch_size=32 train.lr_decay=1",
        "algo=td3 train.rounds=700 td3.critic_lr=0.01 train.batch_size=32 train.lr_decay=1",
    ],
)
def test_the_best_action_is_found_within_bounds_that_are_not_symmetric(tmp_path, overrides):
    action = trunclab.load_policy(train(tmp_path, own("Dial", *overrides.split()))[0]).act([0.0])
    assert (abs(action - [3.5, -20]) < [0.15, 3]).all()


@pytest.mark.parametrize(
    "overrides",
    ["train.rounds=500 train.target_every=10", "algo=ppo train.rounds=40 train.collect=128"],
)
def test_masks_hold_in_exploration_targets_evaluation_and_the_policy(tmp_path, overrides):
    quick = ("env.time_limit=4", "train.gamma=0.5", "train.lr=0.01", "train.lr_decay=1")
    policy = trunclab.load_policy(train(tmp_path, own("Forbidden", *quick, *overrides.split()))[0])
    assert [policy.act([k], mask=np.arange(3) != k) for k in range(3)] == [2, 2, 1]
    # The best allowed action pays 5/3 on average.
    assert policy.value([2], mask=[1, 1, 0]) == pytest.approx(1 + 5 / 3, rel=0.07)
    with pytest.raises(trunclab.TrunclabError, match="pass mask="):
        policy.act([2])


@pytest.mark.parametrize(
    "overrides",
    [
        "train.rounds=400 train.target_every=10 train.normalize_observations=true "
        "train.normalize_rewards=true",
        "train.rounds=400 train.target_every=10 env.wrappers=[gymnasium.wrappers:"
        "NormalizeObservation,gymnasium.wrappers:NormalizeReward]",
        "algo=ppo train.rounds=30 train.collect=128",
    ],
)
def test_training_evaluation_and_the_policy_share_running_statistics(tmp_path, overrides):
    quick = ("env.time_limit=4", "train.gamma=0.5", "train.lr=0.01", "train.lr_decay=1")
    policy = trunclab.load_policy(train(tmp_path, own("Faint", *quick, *overrides.split()))[0])
    assert [policy.act([999.75]), policy.act([1000.25])] == [0, 1]
    features = policy.agent.setup.features
    assert features.mean.item() == pytest.approx(1000, abs=0.03)
    assert features.deviation.item() == pytest.approx(0.25, abs=0.01)
    assert features.reward_scale.item() > 20
    assert policy.value([999.75]) == pytest.approx(200, rel=0.05)
    final = trunclab.load_table(tmp_path, "evaluations")
    assert final["return"].item() == trunclab.load_study(tmp_path).episodes["return"].max() == 400
    assert abs(final.value_bias.item()) < 10


def test_rewards_are_scaled_by_the_deviation_of_a_return_that_restarts_with_each_episode(tmp_path):
    sizes = ("env.time_limit=3", "train.envs=2", "train.collect=12", "train.rounds=2")
    settings = own(
        "Carousel", "algo=ppo", "train.normalize_rewards=true", "train.gamma=0.5", *sizes
    )
    features = trunclab.load_policy(train(tmp_path, settings)[0]).agent.setup.features
    assert features.reward_scale.item() == pytest.approx(np.std([1, 5 + 1 / 2, 20 + 5 / 2 + 1 / 4]))


def test_the_final_observation_is_counted_and_scaled_like_any_other(tmp_path):
    counter = ("env.factory=toy_envs:Counter", "env.time_limit=2", "train.collect=8")
    run = train(tmp_path, config("env=gym", "algo=ppo", *counter, "train.rounds=2"))[0]
    features = trunclab.load_policy(run).agent.setup.features
    scaled = features(torch.tensor([[[0.0], [1.0], [2.0]]]), None).ravel().tolist()
    assert scaled == pytest.approx([-(1.5**0.5), 0, 1.5**0.5], abs=1e-5)


def test_value_bias_is_that_of_the_exploring_policy_with_sacs_entropy_bonus(tmp_path):
    soft = "algo=sac +env.kwargs.box=true sac.temperature=5 sac.learn_temperature=false"
    quick = "train.rounds=600 train.tau=0.2 train.lr=0.01 train.lr_decay=1 algo.hidden=[16]"
    train(
        tmp_path, own("Carousel", *f"{soft} {quick} env.time_limit=6 train.gamma=0.5".split(), *RAW)
    )
    final = trunclab.load_table(tmp_path, "evaluations")
    # Actions change nothing, so the policy nears the uniform one, whose entropy is log 2.
    assert final.value_obtained.item() == pytest.approx(2 * (26 / 3 + 5 * math.log(2)), rel=0.02)
    assert abs(final.value_bias.item()) < 0.5


def test_ppos_value_bias_is_that_of_its_exploring_policy(tmp_path):
    still = ("train.rounds=1", "train.collect=4", "train.lr=1e-9", "eval.value_episodes=100")
    train(tmp_path, own("Forbidden", "algo=ppo", "env.time_limit=10", "train.gamma=0", *still))
    obtained = trunclab.load_table(tmp_path, "evaluations").value_obtained.item()
    assert obtained == pytest.approx(1, abs=0.07)  # the mean of the allowed actions


@pytest.mark.parametrize(
    "overrides", ["train.rounds=300", "algo=ppo train.collect=128 train.lr=0.001"]
)
def test_a_picture_inside_a_dict_gets_a_trunk(tmp_path, overrides):
    quick = ("train.rounds=20", "train.lr=0.003", "train.batch_size=32", "eval.episodes=20")
    run = train(tmp_path, own("Signpost", *quick, *overrides.split()))[0]
    assert any("convolutions" in name for name in trunclab.load_policy(run).network.state_dict())
    assert trunclab.load_table(tmp_path, "evaluations")["return"].item() == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=pendulum algo=d3qn", "continuous actions, which d3qn cannot take; use algo=ppo or"),
        ("algo=sac", "discrete actions.*use algo=dqn or algo=ppo or algo=tabular"),
        ("algo=tabular", "a table needs Discrete observations"),
        ("algo=ppo replay=prioritized", "ppo has no use for replay.prioritized"),
        ("env=acrobot train.envs=2", "one environment a seed"),
        ("algo.hidden=[65536,65536]", "GiB of memory"),
    ],
)
def test_a_wrong_pairing_is_refused_with_what_fits(tmp_path, overrides, message):
    with pytest.raises(trunclab.TrunclabError, match=message):
        trunclab.train(config(*overrides.split()), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_seeds_environments_differ_and_its_draws_are_paired_across_modes(tmp_path):
    settings = config("env=pendulum", "algo=ppo", "env.time_limit=8", "train.collect=32")
    settings = replace(settings, train=replace(settings.train, rounds=2, gamma=0.5))
    trunclab.train([replace(settings, truncation_mode=m) for m in ("leak", "terminal")], tmp_path)
    episodes = trunclab.load_study(tmp_path).episodes
    leak, terminal = (own["return"].to_numpy() for _, own in episodes.groupby("truncation_mode"))
    assert len(set(leak)) == len(leak) == 16
    assert (leak == terminal).tolist() == ([True] * 4 + [False] * 4) * 2


def test_an_action_with_one_bound_starts_inside_it():
    low, high = (10.0, -np.inf, -np.inf), (np.inf, -5.0, 3e38)
    spaces = replace(continuous_spaces(1, 3), action_low=low, action_high=high)
    assert spaces.env_action([[0, 0, 0], [-3, 3, 3]]).tolist() == [[11, -6, 0], [10, -5, 3]]
    with pytest.raises(trunclab.TrunclabError, match="sac needs finite bounds"):
        built(config("env=pendulum", "algo=sac"), spaces)
