"""SAC and TD3 against arithmetic by hand and against Stable-Baselines3."""

import math

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.buffers import ReplayBufferSamples
from stable_baselines3.common.logger import Logger
from support import RAW, built, config, continuous_spaces, rollout
from test_actor_critic import actions_of, assert_moved_alike, copy_in, stacked, weights_of

from trunclab.data import Batch
from trunclab.jit.traced import Inputs
from trunclab.streams import RNG, Stream

SIZE, WIDTH, ACTIONS = 32, 4, 3


class Shapes(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (WIDTH,))
    action_space = gym.spaces.Box(-1, 1, (ACTIONS,))


def stable_baselines3(kind, seed, **options):
    model = kind(
        "MlpPolicy", Shapes(), 1e-3, buffer_size=10, tau=0.3, gamma=0.9, seed=seed, device="cpu",
        policy_kwargs={"net_arch": [32, 32]}, **options,
    )  # fmt: skip
    model.set_logger(Logger(None, []))
    return model


def make_agent(algo, *overrides):
    settings = config(
        "env=gym", "env.id=any", f"algo={algo}", "algo.hidden=[32,32]", "train.tau=0.3",
        "train.gamma=0.9", f"train.batch_size={SIZE}", "train.updates=1", *RAW, *overrides,
    )  # fmt: skip
    return built(settings, continuous_spaces(WIDTH, ACTIONS))


def warm_up(agent, seed):
    """Give it 50 random steps, each the start of an episode."""
    rng = np.random.default_rng(seed)
    (now, later), actions = rng.normal(size=(2, 50, WIDTH)), rng.uniform(-1, 1, (50, ACTIONS))
    terminated = rng.random(50) < 0.2
    fields = {"shaped": rng.normal(size=50), "terminated": terminated, "truncated": ~terminated}
    agent.replay.add(rollout(agent.setup.mode, now, later, actions, seed=[seed] * 50, **fields))


def train_on_the_last_batch(model, agent, seed):
    batch = agent.replay._read()
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(
        batch.observation[seed], batch.action[seed], batch.next_observation[seed],
        (batch.discount[seed, :, None] == 0).float(), batch.reward[seed, :, None],
    )  # fmt: skip
    model.train(1)


def draw_in_turn(patch, *noises):
    draws = map(torch.from_numpy, noises)
    patch.setattr(torch.distributions.Normal, "rsample", lambda x: x.loc + x.scale * next(draws))
    patch.setattr(torch.Tensor, "normal_", lambda _, mean, std: mean + std * next(draws))


def test_updates_of_sac_agree_with_stable_baselines3(monkeypatch):
    agent = make_agent("sac", "train.lr=1e-3", "sac.temperature=0.5")
    models = [stable_baselines3(sb3.SAC, seed, ent_coef="auto_0.5") for seed in range(2)]
    networks = agent.actor.body, agent.critics, agent.target
    ours = [agent.actor.log_temperature, *(x for each in networks for x in each.parameters())]

    def weights(model):
        actor = model.actor
        head = map(torch.cat, zip(weights_of(actor.mu), weights_of(actor.log_std), strict=True))
        critics = weights_of(model.critic, model.critic_target)
        return [model.log_ent_coef.detach().clone(), *weights_of(actor.latent_pi), *head, *critics]

    # Adam's first steps show little but a gradient's sign. So the seeds' entropies lie on either
    # side of the target, -3: at about -2 and -4.
    for model, log_std in zip(models, (-2.05, -2.75), strict=True):
        model.actor.log_std.bias.data[:] = log_std
    before = list(map(weights, models))
    for seed in range(2):
        copy_in(agent, seed, ours, before[seed])
        warm_up(agent, seed)
    noise = RNG([0, 1], Stream.NOISE)
    for _ in range(3):
        agent.learn()
        for_critics, for_actor = (noise.normal(SIZE, ACTIONS) for _ in range(2))
        for seed, model in enumerate(models):
            with monkeypatch.context() as patch:
                draw_in_turn(patch, for_actor[seed], for_critics[seed])
                train_on_the_last_batch(model, agent, seed)
    for seed, model in enumerate(models):
        assert_moved_alike(agent, seed, ours, before[seed], weights(model))
    assert [model.log_ent_coef.item() > math.log(0.5) for model in models] == [False, True]


@pytest.mark.parametrize("delay", [2, 3])
def test_updates_of_td3_agree_with_stable_baselines3(delay, monkeypatch):
    agent = make_agent(
        "td3", "td3.actor_lr=5e-4", "td3.critic_lr=3e-3", f"td3.policy_delay={delay}",
        "td3.target_noise=0.8", "td3.noise_clip=0.9",  # so that both clips often bind
    )  # fmt: skip
    options = {"policy_delay": delay, "target_policy_noise": 0.8, "target_noise_clip": 0.9}
    models = [stable_baselines3(sb3.TD3, seed, **options) for seed in range(2)]
    networks = agent.actor, agent.critics, agent.target_actor, agent.target
    ours = [parameter for network in networks for parameter in network.parameters()]

    def weights(model):
        return weights_of(model.actor, model.critic, model.actor_target, model.critic_target)

    before = list(map(weights, models))
    for seed, model in enumerate(models):
        model._update_learning_rate = lambda _: None  # it would give both optimisers one rate
        model.actor.optimizer.param_groups[0]["lr"] = 5e-4
        model.critic.optimizer.param_groups[0]["lr"] = 3e-3
        copy_in(agent, seed, ours, before[seed])
        warm_up(agent, seed)
    noise = RNG([0, 1], Stream.NOISE)
    for _ in range(7):
        agent.learn()
        for seed, smoothing in enumerate(noise.normal(SIZE, ACTIONS)):
            with monkeypatch.context() as patch:
                draw_in_turn(patch, smoothing)
                train_on_the_last_batch(models[seed], agent, seed)
    for seed, model in enumerate(models):
        assert_moved_alike(agent, seed, ours, before[seed], weights(model))


MEAN, STD = torch.tensor([0.5, -1.5, 0.0]), torch.tensor([0.2, 0.5, 3.0])


@pytest.mark.parametrize(
    ("overrides", "outputs", "explored"),
    [
        ("sac", torch.cat([MEAN, STD.log()]), lambda noise: (MEAN + STD * noise).tanh()),
        ("td3 td3.exploration_noise=0.4", MEAN, lambda x: (MEAN.tanh() + 0.4 * x).clamp(-1, 1)),
    ],
    ids=["sac", "td3"],
)
def test_exploration_is_uniform_until_a_seed_is_warm_and_then_gaussian(
    overrides, outputs, explored
):
    agent = make_agent(*overrides.split(), "algo.hidden=[]")
    *_, weight, bias = agent.actor.parameters()
    stacked(agent, weight)[:], stacked(agent, bias)[:] = 0, outputs
    warm_up(agent, 1)
    rng, rows = RNG([0, 1], Stream.NOISE), torch.ones(2, SIZE, WIDTH)
    normal, uniform = (torch.from_numpy(draw(SIZE, ACTIONS)) for draw in (rng.normal, rng.uniform))
    cold, warm = actions_of(agent, rows, explore=True)
    torch.testing.assert_close(cold, 2 * uniform[0] - 1)
    torch.testing.assert_close(warm, explored(normal[1]))
    torch.testing.assert_close(
        actions_of(agent, rows, explore=False), MEAN.tanh().expand(2, SIZE, -1)
    )


def test_sacs_target_by_hand():
    settings = config("env=pendulum", "algo=sac", "algo.hidden=[]", "sac.temperature=0.2")
    agent = built(settings, continuous_spaces(1, 1))

    def linear(network, weights, biases):
        copy_in(agent, 1, network.parameters(), map(torch.tensor, (weights, biases)))

    linear(agent.actor.body, [[0.1], [0.0]], [0.0, math.log(0.5)])  # mean s / 10, deviation 1/2
    linear(agent.target.network.twins[0], [[1.0, 3.0]], [0.0])  # s + 3a
    linear(agent.target.network.twins[1], [[1.0, 0.0]], [3.1])  # s + 3.1, which is higher
    for twin in agent.critics.twins:
        linear(twin, [[0.0, 0.0]], [0.0])
    decoy, ones = torch.full((2, 2, 1), -7.0), torch.ones(2, 2)
    discount, later = torch.tensor([[0.9, 0.0]] * 2), torch.full((2, 2, 1), 2.0)
    batch, stack = Batch(decoy, None, decoy, ones, discount, later, None, ones), agent.setup.stack
    results = agent.update_critics(Inputs(stack, lambda: batch).get())
    noise = RNG([1], Stream.NOISE).normal(2)[0, 0].item()
    action = math.tanh(0.2 + 0.5 * noise)
    density = math.exp(-(noise**2) / 2) / (0.5 * math.sqrt(2 * math.pi)) / (1 - action**2)
    expected = 1 + 0.9 * (2 + 3 * action - 0.2 * math.log(density))
    assert stack.to_numpy(results["td_error"])[1] == pytest.approx([expected, 1], rel=1e-5)


def test_the_density_of_a_squashed_action_integrates_to_one():
    settings = config("env=pendulum", "algo=sac", "seeds=1")
    actor = built(settings, continuous_spaces(3, 1), is_eager=True).actor
    action, log_prob = actor.sample(torch.ones(2001, 3), torch.linspace(-4, 4, 2001)[:, None])
    assert torch.trapezoid(log_prob.exp(), action[:, 0]).item() == pytest.approx(1, rel=2e-3)
