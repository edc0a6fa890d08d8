"""The stacked, compiled update against plain PyTorch and against arithmetic by hand."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from support import ALGORITHMS, box_spaces, built, config
from torch import nn

from trunclab.algorithms.dqn import q_learning
from trunclab.data import Batch
from trunclab.data.observations import Observations
from trunclab.envs.spaces import Part, Spaces
from trunclab.jit.traced import Inputs
from trunclab.streams import RNG, Stream

SEEDS, SIZE, WIDTH, ACTIONS = 3, 16, 4, 3


class Plain(nn.Module):
    """One seed's network as a textbook would write it."""

    def __init__(self, agent, network, seed):
        super().__init__()
        self.dueling = network.dueling
        self.layers = nn.ModuleList()
        with agent.setup.stack.revealed(seed):
            for source in [*network.hidden, network.head]:
                self.layers.append(nn.Linear(source.in_features, source.out_features))
                self.layers[-1].load_state_dict(source.state_dict())

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = torch.relu(layer(x))
        x = self.layers[-1](x)
        return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True) if self.dueling else x


def random_batch():
    shape = (SEEDS, SIZE)
    now, later = (torch.randn(*shape, WIDTH) for _ in range(2))
    action, discount = torch.randint(ACTIONS, shape), 0.9 * torch.randint(2, shape)
    reward, weight = 3 * torch.randn(shape), torch.rand(shape) / SIZE
    return Batch(now, None, action, reward, discount, later, None, weight)


def plain_update(online, target, optimizer, batch, settings):
    train, rows = settings.train, torch.arange(SIZE)
    with torch.no_grad():
        chooser = online if settings.algo.double else target
        best = chooser(batch.next_observation).argmax(1)
        wanted = batch.reward + batch.discount * target(batch.next_observation)[rows, best]
    criterion = (nn.MSELoss if train.loss == "mse" else nn.HuberLoss)(reduction="none")
    loss = (batch.weight * criterion(online(batch.observation)[rows, batch.action], wanted)).sum()
    optimizer.zero_grad()
    loss.backward()
    if train.grad_clip:
        nn.utils.clip_grad_norm_(online.parameters(), train.grad_clip)
    optimizer.step()


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    "train",
    [
        {"optimizer": "sgd", "loss": "mse", "lr": 0.05},
        {"optimizer": "adam", "loss": "huber", "lr": 0.01, "grad_clip": 0.3, "tau": 0.25},
        {"optimizer": "sgd", "loss": "mse", "lr": 0.05, "lr_decay": 0.9},
    ],
)
def test_stacked_updates_equal_plain_modules_seed_by_seed(algo, train):
    torch.manual_seed(0)
    settings = config(
        "algo.hidden=[20,9]",
        algo=algo,
        seeds=SEEDS,
        train=train | {"target_every": 3, "batch_size": SIZE},
    )
    batch = random_batch()
    agent = built(settings, box_spaces(WIDTH, ACTIONS))
    inputs = Inputs(agent.setup.stack, lambda: batch)
    online = [Plain(agent, agent.network, seed) for seed in range(SEEDS)]
    target = copy.deepcopy(online)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[train["optimizer"]]
    optimizers = [kind(each.parameters(), lr=train["lr"]) for each in online]
    first_update = np.array([0, 4, 2])  # seeds pass the warm-up at different times

    for update in range(9):
        for old, new in zip(batch, random_batch(), strict=True):
            if old is not None:
                old.copy_(new)
        agent.setup.begin(update, lambda: None)
        agent.setup.stack.activate(update >= first_update)
        agent.update(inputs.get())
        agent.target.update()
        for seed in np.flatnonzero(update >= first_update):
            own = Batch(*(each if each is None else each[seed] for each in batch))
            decay = train.get("lr_decay", 0) * update / settings.train.rounds
            optimizers[seed].param_groups[0]["lr"] = train["lr"] * (1 - decay)
            plain_update(online[seed], target[seed], optimizers[seed], own, settings)
            if (update - first_update[seed] + 1) % 3 == 0:
                for old, new in zip(
                    target[seed].parameters(), online[seed].parameters(), strict=True
                ):
                    old.data += settings.train.tau * (new.data - old.data)
        for stacked, plain in ((agent.network, online), (agent.target.network, target)):
            for seed in range(SEEDS):
                torch.testing.assert_close(
                    Plain(agent, stacked, seed).state_dict(), plain[seed].state_dict()
                )


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_each_seed_steps_as_with_torchs_optimiser_and_a_resting_one_not_at_all(name, fast):
    torch.manual_seed(0)
    train = {"optimizer": name, "lr": 0.1, "lr_decay": 0, "grad_clip": None}
    agent = built(config("algo.hidden=[]", fast=fast, train=train), box_spaces(24, 2))
    stack, weight, gradients = agent.setup.stack, agent.network.head.weight, torch.zeros(2, 2, 24)
    agent.update.objective = lambda batch: (weight * batch[0]).sum()
    inputs, weights = Inputs(stack, lambda: (gradients,)), stack.of(weight).stacked().detach()
    plain = [each.clone() for each in weights]
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[name]
    optimizers = [kind([each], lr=0.1) for each in plain]
    for learning in np.array([[1, 0], [1, 1], [0, 0], [0, 1], [1, 1], [1, 0]], bool):
        gradients.normal_()[~learning] = math.nan
        stack.activate(learning)
        agent.update(inputs.get())
        for seed in np.flatnonzero(learning):
            plain[seed].grad = gradients[seed]
            optimizers[seed].step()
        torch.testing.assert_close(weights, torch.stack(plain), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("tau", "expected"), [(0.25, 2.425), (1.0, 0.7)])
def test_a_target_follows_softly_or_exactly(tau, expected, fast):
    agent = built(config(fast=fast, train={"tau": tau, "target_every": 1}), box_spaces(4, 2))
    stack, networks = agent.setup.stack, (agent.network, agent.target.network)
    online, target = (stack.of(each.head.weight).stacked().detach() for each in networks)
    online[:], target[:] = 0.7, 3.0
    stack.activate([True, False])
    agent.target.update()
    assert target.flatten(1).unique(dim=1).ravel().tolist() == pytest.approx([expected, 3])
    assert torch.equal(target[0], online[0]) == (tau == 1)


def eager(settings, spaces):
    return built(replace(settings, seeds=(0,)), spaces, is_eager=True)


class Times(nn.Module):
    def __init__(self, *factors):
        super().__init__()
        self.factors = torch.tensor(factors)

    def forward(self, x):
        return x * self.factors


@pytest.mark.parametrize(
    ("algo", "mask", "target"),
    [("dqn", None, 26), ("ddqn", None, 2), ("dqn", [True, False], 2), ("ddqn", [False, True], 26)],
)
def test_the_target_values_the_selectors_allowed_choice(algo, mask, target):
    agent = eager(config(algo=algo), box_spaces(2, 2))
    agent.network, agent.target = Times(9.0, 0.0), Times(2.0, 50.0)
    one, mask = torch.ones(1), mask and torch.tensor([mask])
    decoy, later = -torch.ones(1, 2), torch.ones(1, 2)
    results = q_learning(agent, Batch(decoy, None, one.long(), one, one / 2, later, mask, one))
    assert results["td_error"].item() == target


def test_loss_by_hand_when_seeds_batch_and_actions_are_equally_many():
    q = torch.tensor([[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]])
    action, reward = torch.tensor([[0, 1], [1, 0]]), torch.tensor([[1.0, 0.0], [2.0, -1.0]])
    discount = torch.tensor([[0.5, 0.0], [0.0, 0.5]])
    agent = built(config("algo.hidden=[]"), box_spaces(2, 2))
    stack = agent.setup.stack
    for network in (agent.network, agent.target.network):
        stack.of(network.head.weight).stacked().detach()[:] = torch.eye(2)
        stack.of(network.head.bias).stacked().detach()[:] = 0
    batch = Batch(q, None, action, reward, discount, 10 * q, None, torch.full((2, 2), 0.5))
    results = agent.update(Inputs(stack, lambda: batch).get())
    # The targets are [[11, 0], [2, 39]], and the chosen values [[1, 4], [6, 7]].
    assert stack.to_numpy(results["loss"]).tolist() == [[100, 16], [16, 1024]]


@pytest.mark.parametrize(
    ("algo", "expected"), [("dqn", [0, 0.8, 0.1, 0.1]), ("tabular", [0, 0.45, 0.45, 0.1])]
)
def test_exploration_keeps_to_the_mask_and_a_table_breaks_ties(algo, expected):
    parts = (Part((), (), (0,), (0,), "category"),)
    spaces = replace(box_spaces(1, 4), parts=parts, masked=True)
    agent = built(config("train.epsilon.start=0.3", algo=algo), spaces)
    agent.q_values = lambda observation: observation * torch.tensor([9.0, 2, 2, 1])
    observations = Observations.empty(agent.setup, 10_000)
    observations.mask[:] = [0, 1, 1, 1]
    actions = observations.answerer(agent.act, True)()
    assert np.bincount(actions.ravel()) / 20_000 == pytest.approx(expected, abs=0.01)


def test_draws_are_normal_and_uniform_and_a_seeds_own():
    both, alone = RNG([4, 7], Stream.NOISE), RNG([7], Stream.NOISE)
    normal, uniform = both.normal(20_001), both.uniform(20_001)
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef([*normal[:, 1:], normal[0, :-1]])[0, 1:]).max() < 0.03
    assert np.array_equal(alone.normal(20_001)[0], normal[1])


def test_dueling_values_do_not_depend_on_the_batch():
    dueling, x = eager(config(algo="dueling"), box_spaces(4, 2)).network, torch.randn(7, 4)
    torch.testing.assert_close(dueling(x[:1]), dueling(x)[:1])


def test_initial_weights_have_pytorchs_default_range():
    weight = eager(config(), box_spaces(4, 2)).network.hidden[1].weight
    assert weight.abs().max().item() == pytest.approx(1 / 8, rel=0.01)
    assert weight.std().item() == pytest.approx(nn.Linear(64, 64).weight.std().item(), rel=0.05)


@pytest.mark.parametrize("shape", [(9, 8, 3), (3, 9, 8)])
@pytest.mark.parametrize("kernel", [3, 7])
def test_convolutions_equal_pytorchs_with_channels_first_or_last(shape, kernel):
    spaces = Spaces((Part((), shape, kind="pixel"),), "uint8", 1, (2,), (0,), (), "int64")
    agent = built(config(f"algo.conv=[[4,{kernel},2]]", "algo.hidden=[]"), spaces)
    images = torch.randint(256, (2, 5, *shape), dtype=torch.uint8)
    observations = Observations(agent.setup, images.flatten(2).numpy(), np.zeros((2, 5), np.int64))
    found = observations.answerer(lambda observation, _: agent.q_values(observation))()
    x = images[1] / 255 if shape[0] == 3 else images[1].permute(0, 3, 1, 2) / 255
    with agent.setup.stack.revealed(1), torch.no_grad():
        layer, head = agent.network.convolutions[0], agent.network.head
        x = nn.functional.conv2d(x, layer.weight, layer.bias, stride=2).relu()
        expected = x.permute(0, 2, 3, 1).flatten(1) @ head.weight.T + head.bias
    torch.testing.assert_close(torch.from_numpy(found[1]), expected)
