"""PPO and SAC against arithmetic by hand and against Stable-Baselines3."""

import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.buffers import ReplayBufferSamples
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from support import RAW, box_spaces, built, config, continuous_spaces, rollout, train
from torch import nn

import trunclab
from trunclab.algorithms.sac import SAC, soft_q_learning
from trunclab.parts import Batch, Replay, standardized

BOTH = np.ones(2, bool)


def own(task, *overrides):
    return config("env=gym", f"env.factory=own_tasks:{task}", "seeds=1", *overrides)


def ppo(*overrides):
    return config("env=gym", "env.id=any", "algo=ppo", *RAW, *overrides)


# Six steps that pay 1, from states whose values are their observations. The second step times
# out, the fourth has both flags, and the round ends mid-episode. Gamma and lambda are 1/2.
STATES, NEXT_STATES = [2, 4, 8, 16, 32, 64], [4, 100, 16, 200, 64, 300]
RESTARTS = [-1, 8, -1, 32, -1, -1]
LATER = [1 + 8 - 8 + (1 - 16) / 4, 1 - 16, 1 + 32 - 32 + (1 + 150 - 64) / 4, 1 + 150 - 64]
AT_THE_TIMEOUT = {
    "bootstrap": 1 + 50 - 4,  # with the trace running on too, the future would count twice
    "terminal": 1 - 4,
    "last_value": 1 + 2 - 4,
    "leak": 1 + 4 - 4 + LATER[0] / 4,
    "drop": 0,
}


def advantages(mode, steps, copies=1):
    sizes = (f"train.collect={steps * copies}", f"train.envs={copies}", "train.gamma=0.5")
    agent = built(ppo(*sizes, f"truncation_mode={mode}", "seeds=1"), box_spaces(1, 2))
    experience = agent.experience

    def interleaved(values):  # the other environments hold decoys
        return [x for value in values[:steps] for x in (value, *[values[0]] * (copies - 1))]

    arrays = map(interleaved, (STATES, NEXT_STATES, [0] * 6, RESTARTS))
    flags = {"truncated": [0, 1, 0, 1, 0, 0], "terminated": [0, 0, 0, 1, 0, 0], "shaped": [1] * 6}
    fields = {name: interleaved(values) for name, values in flags.items()}
    experience.add(rollout(agent.setup.mode, *arrays, **fields, copy=[*range(copies)] * steps))
    values = experience.seen.rows[..., 0]
    experience.score(0 * values, values, experience.successors.rows[..., 0], 0.5)
    next(experience.minibatches(1))
    batch = experience.batch()
    assert torch.equal(batch.target, batch.advantage + batch.observation[..., 0])
    found = dict(zip(batch.observation.ravel().tolist(), batch.advantage[0].tolist(), strict=True))
    dropped = batch.observation[batch.weight == 0].ravel().tolist()
    assert dropped == [4] * (mode == "drop")
    return [found[state] for state in STATES[:steps]]


@pytest.mark.parametrize("mode", AT_THE_TIMEOUT)
def test_advantages_by_hand_with_two_endings_and_a_round_that_ends_mid_episode(mode):
    timeout = AT_THE_TIMEOUT[mode]
    assert advantages(mode, 6) == [1 + 2 - 2 + timeout / 4, timeout, *LATER]


@pytest.mark.parametrize("mode", AT_THE_TIMEOUT)
def test_a_timeout_on_a_rounds_last_step(mode):
    assert advantages(mode, 2)[1] == (AT_THE_TIMEOUT | {"leak": 1 + 4 - 4})[mode]


def test_a_trace_stays_in_its_own_environment():
    assert advantages("bootstrap", 6, copies=3)[1:] == advantages("bootstrap", 6)[1:]


def test_advantages_are_standardized_within_each_seed_and_without_padding():
    x = torch.tensor([[1.0, 2.0, 3.0, 999.0], [10.0, 30.0, 50.0, -999.0]])
    weight = torch.tensor([[1, 1, 1, 0]] * 2) / 3
    torch.testing.assert_close(standardized(x, weight)[:, :3], torch.tensor([[-1.0, 0, 1]] * 2))


def linears(*modules):
    return [each for module in modules for each in module.modules() if isinstance(each, nn.Linear)]


def layers(network):
    return [*network.hidden, network.head]


def weights_of(theirs):
    return [(layer.weight.data.T.clone(), layer.bias.data[None].clone()) for layer in theirs]


def copy_in(ours, weights):
    for layer, (weight, bias) in zip(ours, weights, strict=True):
        layer.weight.data[1], layer.bias.data[1] = weight, bias


def assert_moved_alike(ours, before, after):
    for layer, old, new in zip(ours, before, after, strict=True):
        for found, start, wanted in zip((layer.weight, layer.bias), old, new, strict=True):
            moved = (wanted - start).norm()
            assert moved > 0
            assert (found.data[1] - wanted).norm() < 2e-3 * moved


class Recorder(gym.Wrapper):
    def reset(self, **kwargs):
        self.seen, info = self.env.reset(**kwargs)
        return self.seen, info

    def step(self, action):
        result = self.env.step(action)
        self.__dict__.setdefault("steps", []).append((self.seen, *result[:4]))
        self.seen = result[0]
        return result


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_a_round_of_ppo_agrees_with_stable_baselines3(task, monkeypatch):
    envs = DummyVecEnv([lambda: Recorder(gym.make(task, max_episode_steps=18))] * 2)
    model = sb3.PPO(
        "MlpPolicy", envs, 3e-3, n_steps=40, batch_size=32, n_epochs=3, ent_coef=0.01, seed=0
    )
    is_box, policy = task == "Pendulum-v1", model.policy
    theirs = linears(policy.mlp_extractor.policy_net, policy.action_net)
    theirs += linears(policy.mlp_extractor.value_net, policy.value_net)
    settings = ppo(
        "train.collect=80", "train.envs=2", "train.batch_size=32", "train.lr=3e-3", "ppo.epochs=3",
        "ppo.entropy=0.01", "train.grad_clip=0.5",
    )  # fmt: skip
    agent = built(settings, continuous_spaces(3, 1) if is_box else box_spaces(4, 2))
    ours = layers(agent.network.actor) + layers(agent.network.critic)
    copy_in(ours, before := weights_of(theirs))

    _, callback = model._setup_learn(80)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 40)
    actions = model.rollout_buffer.actions.reshape(80, 1).copy()
    assert not is_box or (abs(actions) > 2).any()  # some were clipped, and count as drawn
    steps = [step for pair in zip(*(env.steps for env in envs.envs), strict=True) for step in pair]
    seen, after, shaped, terminated, truncated = map(list, zip(*steps, strict=True))
    assert any(np.greater(truncated, terminated))
    assert is_box or any(terminated)
    for lane in range(2):
        fields = {"shaped": shaped, "terminated": terminated, "truncated": truncated}
        agent.observe(
            rollout(
                settings.mode, seen, after, actions, lane=[lane] * 80, copy=[0, 1] * 40, **fields
            )
        )
    orders = iter(np.random.default_rng(0).permuted(np.tile(np.arange(80), (3, 1)), axis=1))
    given = []

    def next_order(size):
        given.append(next(orders))
        return np.tile(given[-1].argsort() / size, (2, 1))

    monkeypatch.setattr(agent.experience._order, "uniform", next_order)
    agent.learn(BOTH)
    # Its buffer lists one environment after the other.
    monkeypatch.setattr(np.random, "permutation", lambda _: (x := given.pop(0)) % 2 * 40 + x // 2)
    model.train()
    assert_moved_alike(ours, before, weights_of(theirs))
    if is_box:
        assert agent.network.log_std[1].item() == pytest.approx(policy.log_std.item(), rel=1e-3)


def random_batch(size, width, actions):
    now, later = (torch.randn(2, size, width) for _ in range(2))
    action, reward = torch.rand(2, size, actions) * 2 - 1, torch.randn(2, size)
    discount = 0.99 * (torch.rand(2, size) < 0.8)
    return Batch(now, None, action, reward, discount, later, None, torch.full((2, size), 1 / size))


def test_updates_of_sac_agree_with_stable_baselines3(monkeypatch):
    model = sb3.SAC(
        "MlpPolicy", "Pendulum-v1", 1e-3, buffer_size=10, tau=0.3, seed=0,
        policy_kwargs={"net_arch": [64, 64]},
    )  # fmt: skip
    model.set_logger(Logger(None, []))
    batch, (for_actor, for_critics) = random_batch(32, 3, 1), torch.randn(2, 2, 32, 1)
    monkeypatch.setattr(Replay, "batch", lambda _: batch)
    monkeypatch.setattr(SAC, "noise", lambda *_: next(ours_in_turn))
    ours_in_turn, theirs_in_turn = (
        iter([for_critics, for_actor]),
        iter([for_actor, for_critics] * 3),
    )
    settings = config("env=pendulum", "algo=sac", "train.tau=0.3", "sac.temperature=1")
    agent = built(settings, continuous_spaces(3, 1))

    def weights():
        *hidden, mean, log_std = weights_of(linears(model.actor))
        head = tuple(torch.cat(pair, dim=1) for pair in zip(mean, log_std, strict=True))
        return [*hidden, head, *weights_of(linears(model.critic, model.critic_target))]

    networks = [agent.actor.body, *agent.critics.twins, *agent.target.network.twins]
    ours = [layer for network in networks for layer in layers(network)]
    copy_in(ours, before := weights())
    sample = ReplayBufferSamples(
        batch.observation[1], batch.action[1], batch.next_observation[1],
        (batch.discount[1, :, None] == 0).float(), batch.reward[1, :, None],
    )  # fmt: skip
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: sample)
    monkeypatch.setattr(
        torch.distributions.Normal,
        "rsample",
        lambda it: it.loc + it.scale * next(theirs_in_turn)[1],
    )
    monkeypatch.setattr(agent.replay, "is_warm", lambda: BOTH)
    monkeypatch.setattr(agent.replay, "sample", lambda _: None)
    for _ in range(3):
        model.train(1)
        agent.learn(BOTH)
    assert_moved_alike(ours, before, weights())
    assert agent.actor.log_temperature[1].item() == pytest.approx(model.log_ent_coef.item(), 1e-3)


def test_sacs_target_by_hand(monkeypatch):
    monkeypatch.setattr(SAC, "noise", lambda *_: torch.full((2, 2, 1), 0.5))
    settings = config("env=pendulum", "algo=sac", "algo.hidden=[]", "sac.temperature=0.2")
    agent = built(settings, continuous_spaces(1, 1))

    def linear(network, weights, biases):
        network.head.weight.data[:], network.head.bias.data[:] = map(
            torch.tensor, (weights, biases)
        )

    linear(agent.actor.body, [[0.1, 0.0]], [0.0, math.log(2)])  # mean s / 10, deviation 2
    linear(agent.target.network.twins[0], [[1.0], [3.0]], [0.0])  # s + 3a
    linear(agent.target.network.twins[1], [[1.0], [0.0]], [2.9])  # s + 2.9, which is higher
    for twin in agent.critics.twins:
        linear(twin, [[0.0], [0.0]], [0.0])
    decoy, ones = torch.full((2, 2, 1), -7.0), torch.ones(2, 2)
    discount, later = torch.tensor([[0.9, 0.0]] * 2), torch.full((2, 2, 1), 2.0)
    results = soft_q_learning(agent, Batch(decoy, None, decoy, ones, discount, later, None, ones))
    action = math.tanh(0.2 + 2 * 0.5)
    log_prob = math.log(math.exp(-0.125) / (2 * math.sqrt(2 * math.pi)) / (1 - action**2))
    expected = 1 + 0.9 * (2 + 3 * action - 0.2 * log_prob)
    assert results["td_error"][1].tolist() == pytest.approx([expected, 1], rel=1e-5)


def test_the_density_of_a_squashed_action_integrates_to_one():
    actor = built(config("env=pendulum", "algo=sac"), continuous_spaces(3, 1)).actor
    noise = torch.linspace(-4, 4, 2001).expand(2, -1)[..., None]
    action, log_prob = actor.sample(torch.ones(2, 2001, 3), noise)
    assert torch.trapezoid(log_prob.exp(), action[..., 0]).tolist() == pytest.approx([1, 1], 2e-3)


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=ppo train.rounds=30 train.collect=128 train.lr=0.01",
        "algo=sac train.rounds=700 train.lr=0.01 train.batch_size=32 train.lr_decay=1",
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


@pytest.mark.parametrize("overrides", ["train.rounds=300", "algo=ppo train.collect=128"])
def test_a_picture_inside_a_dict_gets_a_trunk(tmp_path, overrides):
    quick = ("train.rounds=20", "train.lr=0.003", "train.batch_size=32", "eval.episodes=20")
    run = train(tmp_path, own("Signpost", *quick, *overrides.split()))[0]
    assert any("convolutions" in name for name in trunclab.load_policy(run).network.state_dict())
    assert trunclab.load_table(tmp_path, "evaluations")["return"].item() == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=pendulum algo=d3qn", "continuous actions, which d3qn cannot take; use algo=ppo or"),
        ("algo=sac", "discrete actions.*use algo=dqn or algo=tabular or algo=ppo"),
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
    with pytest.raises(trunclab.TrunclabError, match="SAC needs bounded actions"):
        built(config("env=pendulum", "algo=sac"), spaces)
