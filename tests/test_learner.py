"""The stacked, taped update against plain PyTorch and against arithmetic by hand."""

import copy
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy import stats
from support import ALGORITHMS, box_spaces, built, config
from torch import nn

from trunclab.algorithms.dqn import q_learning
from trunclab.parts import Batch, Draws, Replay, Seen, epsilon_greedy
from trunclab.spaces import Part, Spaces
from trunclab.streams import Stream

SEEDS, SIZE, WIDTH, ACTIONS = 3, 16, 4, 3


class Plain(nn.Module):
    """One seed's network as a textbook would write it."""

    def __init__(self, stacked, lane):
        super().__init__()
        self.dueling = stacked.dueling
        self.layers = nn.ModuleList()
        for source in [*stacked.hidden, stacked.head]:
            layer = nn.Linear(*source.weight.shape[1:])
            layer.weight.data = source.weight.data[lane].T.clone()
            layer.bias.data = source.bias.data[lane, 0].clone()
            self.layers.append(layer)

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
def test_stacked_updates_equal_plain_modules_seed_by_seed(algo, train, monkeypatch):
    torch.manual_seed(0)
    settings = config(
        "algo.hidden=[20,9]",
        algo=algo,
        seeds=SEEDS,
        train=train | {"target_every": 3, "batch_size": SIZE},
    )
    batch = random_batch()
    monkeypatch.setattr(Replay, "batch", lambda _: batch)
    agent = built(settings, box_spaces(WIDTH, ACTIONS))
    online = [Plain(agent.network, lane) for lane in range(SEEDS)]
    target = copy.deepcopy(online)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[train["optimizer"]]
    optimizers = [kind(each.parameters(), lr=train["lr"]) for each in online]
    first_update = np.array([0, 4, 2])  # seeds pass the warm-up at different times

    for update in range(9):
        for old, new in zip(batch, random_batch(), strict=True):
            if old is not None:
                old.copy_(new)
        agent.setup.round = update
        agent.update(update >= first_update)
        agent.target.follow(update >= first_update)
        for lane in np.flatnonzero(update >= first_update):
            own = Batch(*(each if each is None else each[lane] for each in batch))
            decay = train.get("lr_decay", 0) * update / settings.train.rounds
            optimizers[lane].param_groups[0]["lr"] = train["lr"] * (1 - decay)
            plain_update(online[lane], target[lane], optimizers[lane], own, settings)
            if (update - first_update[lane] + 1) % 3 == 0:
                for old, new in zip(
                    target[lane].parameters(), online[lane].parameters(), strict=True
                ):
                    old.data += settings.train.tau * (new.data - old.data)
        for stacked, plain in ((agent.network, online), (agent.target.network, target)):
            for lane in range(SEEDS):
                torch.testing.assert_close(
                    Plain(stacked, lane).state_dict(), plain[lane].state_dict()
                )


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_updates_are_replayed_without_running_python(algo, monkeypatch):
    settings = config(algo=algo, seeds=SEEDS, train={"batch_size": SIZE, "grad_clip": 1.0})
    monkeypatch.setattr(Replay, "batch", batch := Mock(return_value=random_batch()))
    agent = built(settings, box_spaces(WIDTH, ACTIONS))
    for _ in range(3):
        agent.update(np.ones(SEEDS, bool))
    assert batch.call_count == 1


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
    agent = built(config(algo=algo), box_spaces(2, 2))
    agent.network, agent.target = Times(9.0, 0.0), Times(2.0, 50.0)
    one, mask = torch.ones(1, 1), mask and torch.tensor([[mask]])
    decoy, later = -torch.ones(1, 1, 2), torch.ones(1, 1, 2)
    results = q_learning(agent, Batch(decoy, None, one.long(), one, one / 2, later, mask, one))
    assert results["td_error"].item() == target


def test_loss_by_hand_when_seeds_batch_and_actions_are_equally_many():
    q = torch.tensor([[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]])
    action, reward = torch.tensor([[0, 1], [1, 0]]), torch.tensor([[1.0, 0.0], [2.0, -1.0]])
    discount, agent = torch.tensor([[0.5, 0.0], [0.0, 0.5]]), built(config(), box_spaces(2, 2))
    agent.network = agent.target = nn.Identity()
    results = q_learning(agent, Batch(q, None, action, reward, discount, 10 * q, None, None))
    # The targets are [[11, 0], [2, 39]], and the chosen values [[1, 4], [6, 7]].
    assert results["loss"].tolist() == [[100, 16], [16, 1024]]


@pytest.mark.parametrize(
    ("random_ties", "expected"), [(False, [0, 0.8, 0.1, 0.1]), (True, [0, 0.45, 0.45, 0.1])]
)
def test_exploration_keeps_to_the_mask_and_may_break_ties(random_ties, expected):
    seen = Seen.empty(replace(box_spaces(1, 4), masked=True), 2, 10_000)
    seen.mask[:] = [0, 1, 1, 1]
    q = np.tile(np.float32([9, 2, 2, 1]), (2, 10_000, 1))
    actions = epsilon_greedy(q, seen, 0.3, Draws([0, 1], Stream.EXPLORATION), random_ties)
    assert np.bincount(actions.ravel().astype(int)) / 20_000 == pytest.approx(expected, abs=0.01)


def test_draws_are_normal_and_uniform_and_a_seeds_own():
    both, alone = Draws([4, 7], Stream.NOISE), Draws([7], Stream.NOISE)
    normal, uniform = both.normal(20_001), both.uniform(20_001)
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef([*normal[:, 1:], normal[0, :-1]])[0, 1:]).max() < 0.03
    assert np.array_equal(alone.normal(20_001)[0], normal[1])


def network(settings, spaces):
    return built(settings, spaces).network


def test_dueling_values_do_not_depend_on_the_batch():
    dueling, x = network(config(algo="dueling"), box_spaces(4, 2)), torch.randn(2, 7, 4)
    torch.testing.assert_close(dueling(x[:, :1]), dueling(x)[:, :1])


def test_initial_weights_have_pytorchs_default_range():
    weight = network(config(), box_spaces(4, 2)).hidden[1].weight
    assert weight.abs().max().item() == pytest.approx(1 / 8, rel=0.01)
    assert weight.std().item() == pytest.approx(nn.Linear(64, 64).weight.std().item(), rel=0.05)


@pytest.mark.parametrize("shape", [(9, 8, 3), (3, 9, 8)])
@pytest.mark.parametrize("kernel", [3, 7])
def test_convolutions_equal_pytorchs_with_channels_first_or_last(shape, kernel):
    spaces = Spaces((Part((), shape, kind="pixel"),), "uint8", 1, (2,), (0,), (), "int64")
    stacked = network(config(f"algo.conv=[[4,{kernel},2]]", "algo.hidden=[]"), spaces)
    images = torch.randint(256, (2, 5, *shape), dtype=torch.uint8)
    layer, x = stacked.convolutions[0], images[1] / 255
    x = x if shape[0] == 3 else x.permute(0, 3, 1, 2)
    filters = layer.weight[1].view(kernel, kernel, 3, 4).permute(3, 2, 0, 1)
    x = nn.functional.conv2d(x, filters, layer.bias[1, 0], stride=2).relu()
    expected = x.permute(0, 2, 3, 1).flatten(1) @ stacked.head.weight[1] + stacked.head.bias[1]
    torch.testing.assert_close(stacked(images.flatten(2) / 255)[1], expected)
