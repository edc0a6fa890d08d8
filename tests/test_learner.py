"""The stacked, taped update against plain PyTorch and against arithmetic by hand."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import ALGORITHMS, box_spaces, config
from torch import nn

from trunclab.agent.learner import Learner
from trunclab.agent.loss import Batch, q_learning_loss, td_target
from trunclab.agent.network import QNetwork
from trunclab.architecture import Architecture
from trunclab.spaces import Part, Spaces

SEEDS, SIZE, WIDTH, ACTIONS = 3, 16, 4, 3


class Plain(nn.Module):
    """One seed's network as a textbook would write it."""

    def __init__(self, stacked, lane):
        super().__init__()
        self.dueling = stacked.architecture.dueling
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
    observations, t = torch.randn(2, *shape, WIDTH), torch.zeros(shape)
    action, discount = torch.randint(ACTIONS, shape), 0.9 * torch.randint(2, shape)
    reward, weight = 3 * torch.randn(shape), torch.rand(shape) / SIZE
    return Batch(observations[0], t, action, reward, discount, observations[1], t.clone(), weight)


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
    learner = Learner(
        settings, Architecture.of(settings, box_spaces(WIDTH, ACTIONS)), lambda: batch
    )
    online = [Plain(learner.online, lane) for lane in range(SEEDS)]
    target = copy.deepcopy(online)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[train["optimizer"]]
    optimizers = [kind(each.parameters(), lr=train["lr"]) for each in online]
    first_update = np.array([0, 4, 2])  # seeds pass the warm-up at different times

    for update in range(9):
        for old, new in zip(batch, random_batch(), strict=True):
            old.copy_(new)
        learner.begin_round(update >= first_update, train["lr"])
        learner.update()
        for lane in np.flatnonzero(update >= first_update):
            own = Batch(*(each[lane] for each in batch))
            plain_update(online[lane], target[lane], optimizers[lane], own, settings)
            if (update - first_update[lane] + 1) % 3 == 0:
                for old, new in zip(
                    target[lane].parameters(), online[lane].parameters(), strict=True
                ):
                    old.data += settings.train.tau * (new.data - old.data)
        for stacked, plain in ((learner.online, online), (learner.target, target)):
            for lane in range(SEEDS):
                torch.testing.assert_close(
                    Plain(stacked, lane).state_dict(), plain[lane].state_dict()
                )


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_updates_are_replayed_without_running_python(algo):
    settings = config(algo=algo, seeds=SEEDS, train={"batch_size": SIZE, "grad_clip": 1.0})
    batch = Mock(return_value=random_batch())
    learner = Learner(settings, Architecture.of(settings, box_spaces(WIDTH, ACTIONS)), batch)
    learner.begin_round(np.ones(SEEDS, bool), 0.1)
    learner.update()
    assert batch.call_count == 1


def test_double_target_values_the_selectors_choice():
    selector, evaluator = torch.tensor([[[9.0, 0.0]]]), torch.tensor([[[2.0, 50.0]]])
    reward, discount = torch.tensor([[1.0]]), torch.tensor([[0.5]])
    assert td_target(reward, discount, selector, evaluator).item() == 2.0
    assert td_target(reward, discount, evaluator, evaluator).item() == 26.0


def test_loss_by_hand_when_seeds_batch_and_actions_are_equally_many():
    q = torch.tensor([[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]])
    action, reward = torch.tensor([[0, 1], [1, 0]]), torch.tensor([[1.0, 0.0], [2.0, -1.0]])
    discount, ones = torch.tensor([[0.5, 0.0], [0.0, 0.5]]), torch.ones(2, 2)
    batch = Batch(q, ones, action, reward, discount, 10 * q, ones, ones)
    loss = q_learning_loss(lambda x, t: x, lambda x, t: x, batch, False, "mse")
    # The targets are [[11, 0], [2, 39]], and the chosen values [[1, 4], [6, 7]].
    assert loss.per_sample.tolist() == [[100, 16], [16, 1024]]


def network(settings, spaces):
    generators = [torch.Generator().manual_seed(seed) for seed in settings.seeds]
    return QNetwork(Architecture.of(settings, spaces), generators)


def test_dueling_values_do_not_depend_on_the_batch():
    dueling = network(config(algo="dueling"), box_spaces(4, 2))
    x, t = torch.randn(2, 7, 4), torch.zeros(2, 7)
    torch.testing.assert_close(dueling(x[:, :1], t[:, :1]), dueling(x, t)[:, :1])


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
    torch.testing.assert_close(stacked(images.flatten(2), torch.zeros(2, 5))[1], expected)
