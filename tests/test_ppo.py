"""PPO against arithmetic by hand and against Stable-Baselines3."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv
from support import RAW, box_spaces, built, config, continuous_spaces, rollout
from test_actor_critic import actions_of, assert_moved_alike, copy_in, stacked, weights_of

import trunclab
from trunclab.algorithms.ppo import clipped_surrogate
from trunclab.data.rollout_buffer import Minibatch, _shuffle
from trunclab.nn import standardized
from trunclab.streams import RNG, Stream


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
    settings = ppo(*sizes, f"truncation_mode={mode}", "seeds=1", "algo.hidden=[]")
    agent = built(settings, box_spaces(1, 2))
    copy_in(agent, 0, agent.network.critic.parameters(), [1.0, 0.0])

    def interleaved(values):  # the other environments hold decoys
        return [x for value in values[:steps] for x in (value, *[values[0]] * (copies - 1))]

    arrays = map(interleaved, (STATES, NEXT_STATES, [0] * 6, RESTARTS))
    flags = {"truncated": [0, 1, 0, 1, 0, 0], "terminated": [0, 0, 0, 1, 0, 0], "shaped": [1] * 6}
    fields = {name: interleaved(values) for name, values in flags.items()}
    agent.rollouts.add(rollout(agent.setup.mode, *arrays, **fields, copy=[*range(copies)] * steps))
    agent.rollouts.compute_advantages(0.5)
    next(agent.rollouts.minibatches(1))
    batch = agent.rollouts._read()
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


def test_advantages_are_standardized_without_padding():
    x, weight = torch.tensor([10.0, 30.0, 50.0, -999.0]), torch.tensor([1, 1, 1, 0]) / 3
    torch.testing.assert_close(standardized(x, weight)[:3], torch.tensor([-1.0, 0, 1]))


@pytest.mark.parametrize(("clip", "losses"), [("null", [1, 1, 16, 4]), (2, [1, 4, 16, 4])])
def test_a_value_clip_takes_the_larger_of_the_two_losses(clip, losses):
    settings = ppo(f"ppo.value_clip={clip}", "seeds=1", "algo.hidden=[]")
    agent = built(settings, box_spaces(1, 2), is_eager=True)
    copy_in(agent, 0, agent.network.critic.parameters(), [1.0, 0.0])
    # The old values were 5. The new ones moved a little, too far, backwards, and past the target.
    value, target = torch.tensor([[6.0, 8, 2, 9], [7, 9, 6, 7]])
    zeros, weight = torch.zeros(4), torch.full((4,), 0.25)
    batch = Minibatch(value[:, None], None, zeros.long(), zeros, target - 5, target, weight)
    assert clipped_surrogate(agent, batch)["value_loss"].tolist() == losses


FACTORED = replace(
    box_spaces(4, 2), action_counts=(2, 4, 3), action_starts=(0, 0, 0), action_shape=(3,),
    is_factored=True,
)  # fmt: skip
ACTION_SPACES = {
    "Discrete": (gym.spaces.Discrete(2), box_spaces(4, 2)),
    "Box": (gym.spaces.Box(-1, 1, (3,)), continuous_spaces(4, 3)),
    "MultiDiscrete": (gym.spaces.MultiDiscrete([2, 4, 3]), FACTORED),
}


class RecordedCartPole(gym.Wrapper):
    """The first element of an action pushes the cart, and all of them change the reward."""

    def __init__(self, action_space):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=18))
        self.action_space, self.steps = action_space, []

    def reset(self, **kwargs):
        self.seen, info = self.env.reset(**kwargs)
        return self.seen, info

    def step(self, action):
        after, reward, *flags, info = self.env.step(int(np.ravel(action)[0] > 0))
        reward += float(np.sum(action)) / 4
        self.steps.append((self.seen, after, reward, *flags))
        self.seen = after
        return after, reward, *flags, info


def collected(action_space, seed):
    """Stable-Baselines3's PPO after a round of 80 steps, and those as `rollout` takes them."""
    envs = DummyVecEnv([lambda: RecordedCartPole(action_space)] * 2)
    model = sb3.PPO(
        "MlpPolicy", envs, 3e-3, n_steps=40, batch_size=32, n_epochs=3, ent_coef=0.1, seed=seed,
        device="cpu",
    )  # fmt: skip
    _, callback = model._setup_learn(80)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 40)
    actions = model.rollout_buffer.actions.reshape(80, -1).copy()
    if isinstance(action_space, gym.spaces.Box):
        assert (abs(actions) > 1).any()  # some were clipped, and count as drawn
    steps = [step for pair in zip(*(env.steps for env in envs.envs), strict=True) for step in pair]
    seen, after, shaped, terminated, truncated = map(list, zip(*steps, strict=True))
    assert any(np.greater(truncated, terminated))
    assert any(terminated)
    fields = {"shaped": shaped, "terminated": terminated, "truncated": truncated}
    return model, (seen, after, actions), fields | {"seed": [seed] * 80, "copy": [0, 1] * 40}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("kind", ACTION_SPACES)
def test_a_round_of_ppo_agrees_with_stable_baselines3(kind, monkeypatch):
    action_space, spaces = ACTION_SPACES[kind]
    settings = ppo(
        "train.collect=80", "train.envs=2", "train.batch_size=32", "train.lr=3e-3", "ppo.epochs=3",
        "ppo.entropy=0.1", "train.grad_clip=0.5",
    )  # fmt: skip
    agent = built(settings, spaces)
    ours = [*agent.network.actor.parameters(), *agent.network.critic.parameters()]
    ours += [agent.network.log_std] if kind == "Box" else []

    def weights(policy):
        head = weights_of(policy.action_net)
        if kind == "MultiDiscrete":  # each of our heads has four rows, of which some are spare
            rows = torch.tensor([0, 1, 4, 5, 6, 7, 8, 9, 10])
            head = [x.new_zeros(12, *x.shape[1:]).index_copy(0, rows, x) for x in head]
        actor = weights_of(policy.mlp_extractor.policy_net) + head
        critic = weights_of(policy.mlp_extractor.value_net, policy.value_net)
        return actor + critic + ([policy.log_std.detach().clone()] if kind == "Box" else [])

    models, before = [], []
    for seed in range(2):
        model, arrays, fields = collected(action_space, seed)
        models.append(model)
        before.append(weights(model.policy))
        copy_in(agent, seed, ours, before[seed])
        agent.rollouts.add(rollout(settings.mode, *arrays, **fields))
    drawn, update = [], agent.update

    def recording(batch):
        drawn.append(agent.rollouts._rows[agent.rollouts._weight > 0].reshape(2, -1))
        update(batch)

    agent.update = recording
    agent.learn()
    orders = np.hstack(drawn).reshape(2, 3, 80).swapaxes(0, 1)
    assert (np.sort(orders) == np.arange(80)).all()
    # Its buffer lists one environment after the other.
    permutations = iter((orders % 2 * 40 + orders // 2).swapaxes(0, 1).reshape(6, 80))
    monkeypatch.setattr(np.random, "permutation", lambda _: next(permutations))
    for seed, model in enumerate(models):
        model.train()
        assert_moved_alike(agent, seed, ours, before[seed], weights(model.policy))


def test_a_shuffle_gives_every_order_equally_often():
    seeds = 6000
    rows, weights = np.zeros((1, seeds, 3), np.int64), np.zeros((1, seeds, 3), np.float32)
    draws = RNG(range(seeds), Stream.REPLAY).uniform(3)
    _shuffle(draws, np.full(seeds, 3), np.ones((seeds, 3), bool), rows, weights)
    assert np.unique(rows[0], axis=0, return_counts=True)[1] == pytest.approx([1000] * 6, rel=0.1)


def with_constant_actor(spaces, outputs):
    agent = built(ppo("algo.hidden=[]"), spaces)
    stacked(agent, agent.network.actor.head.weight)[:] = 0
    stacked(agent, agent.network.actor.head.bias)[:] = outputs
    return agent


def test_ppo_explores_with_each_dimensions_own_standard_deviation():
    mean, std = torch.tensor([0.5, -1.0, 0.0]), torch.tensor([0.2, 1.0, 3.0])
    agent = with_constant_actor(continuous_spaces(4, 3), mean)
    stacked(agent, agent.network.log_std)[:] = std.log()
    noise, rows = torch.from_numpy(RNG([0, 1], Stream.NOISE).normal(5, 3)), torch.ones(2, 5, 4)
    torch.testing.assert_close(actions_of(agent, rows, explore=True), mean + std * noise)
    torch.testing.assert_close(actions_of(agent, rows, explore=False), mean.expand(2, 5, 3))


def test_each_element_of_a_multidiscrete_action_is_drawn_apart_and_within_its_size():
    chances = torch.tensor([[0.3, 0.7, 9, 9], [0.1, 0.2, 0.3, 0.4], [0.6, 0.1, 0.3, 9]])
    agent = with_constant_actor(FACTORED, chances.log().ravel())
    rows = torch.ones(2, 10_000, 4)
    actions = actions_of(agent, rows, explore=True).view(-1, 3).numpy()
    shares = np.bincount(np.ravel_multi_index(actions.T, (2, 4, 3))) / len(actions)
    expected = torch.einsum("i,j,k->ijk", chances[0, :2], chances[1], chances[2, :3])
    assert shares == pytest.approx(expected.ravel().numpy(), abs=0.007)
    assert (actions_of(agent, rows[:, :1], explore=False) == torch.tensor([1, 3, 0])).all()


def test_a_setting_of_the_agent_can_be_compared_with_its_default(tmp_path):
    words = ("algo=ppo", "train.collect=8", "train.rounds=1", "compare=ppo.value_clip")
    trunclab.train([config(*words, f"ppo.value_clip={x}") for x in ("null", 0.2)], tmp_path)
    rows = trunclab.report(tmp_path).comparisons
    assert {*rows.a, *rows.b} == {"default", "0.2"}
