"""The whole loop against a textbook DQN, which shares with it only random numbers."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import RAW, box_spaces, built, config, train
from torch import nn

import trunclab
from trunclab.streams import RNG, Stream, bits, stream_keys, uniform

SEED, LIMIT = 1, 12


def textbook_network(settings):
    agent = built(settings, box_spaces(4, 2))
    first = agent.network
    clock = settings.truncation_mode == "time_aware"
    network = nn.Sequential(nn.Linear(4 + clock, 16), nn.ReLU(), nn.Linear(16, first.outputs))
    with agent.setup.stack.revealed(SEED):
        network[0].load_state_dict(first.hidden[0].state_dict())
        network[2].load_state_dict(first.head.state_dict())
    return network


def textbook_dqn(settings):
    algo, cfg, mode = settings.algo, settings.train, settings.truncation_mode
    starts, samples = (stream_keys([SEED], each)[0] for each in (Stream.STARTS, Stream.REPLAY))
    noise = RNG([SEED], Stream.NOISE)
    online = textbook_network(settings)
    target = copy.deepcopy(online)
    optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[cfg.optimizer]
    optimizer, env = optimizer(online.parameters()), gym.make("CartPole-v1", LIMIT)
    steps, priorities, lengths, draws, updates, highest = [], [], [], 0, 0, 1.0

    def q(network, states):
        x = network(torch.tensor(np.array(states), dtype=torch.float32))
        return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True) if algo.dueling else x

    def see(observation, t):
        return [*observation, *[2 * max(LIMIT - t, 1) / LIMIT - 1] * (mode == "time_aware")]

    def begin():
        return see(env.reset(seed=int(bits(starts, len(lengths))) >> 33)[0], 0), 0

    def window(i):
        total, discount = 0.0, 1.0
        for _, _, reward, later, goes_on, ended in steps[i : i + cfg.n_step]:
            total, discount = total + discount * reward, discount * cfg.gamma * goes_on
            if ended:
                return total, discount, later
        return total, discount, later

    state, t = begin()
    for round_ in range(cfg.rounds):
        progress, falls = round_ / cfg.rounds, min(round_ / cfg.epsilon.rounds, 1)
        epsilon = cfg.epsilon.start + (cfg.epsilon.end - cfg.epsilon.start) * falls
        noise.seek(2 * round_)
        for _ in range(cfg.collect):
            coin, *scores = noise.uniform(3)[0]
            action = int(np.argmax(scores) if coin < epsilon else q(online, [state]).argmax())
            observation, reward, fell, truncated, _ = env.step(action)
            before, later = state, see(observation, t := t + 1)
            state, timeout = later, truncated and not fell
            if fell or truncated:
                lengths.append(t)
                state, t = begin()
            if timeout:
                later = {"last_value": before, "leak": state}.get(mode, later)
            goes_on = not fell and not (timeout and mode in ("terminal", "time_aware"))
            steps.append(
                (before, action, reward, later, goes_on, fell or (timeout and mode != "leak"))
            )
            priorities.append(highest)

        oldest = max(len(steps) - cfg.buffer_size, 0)
        for _ in range(cfg.updates if len(steps) >= cfg.warmup else 0):
            u = np.array([uniform(samples, draws + i) for i in range(cfg.batch_size)])
            drawn, weights = oldest + (u * (len(steps) - oldest)).astype(int), np.ones(len(u))
            draws += cfg.batch_size
            if settings.replay.prioritized:
                drawn = np.searchsorted(np.cumsum(priorities), u * sum(priorities), side="right")
                beta = settings.replay.beta + (1 - settings.replay.beta) * progress
                weights = np.array(priorities)[drawn] ** -beta
            totals, discounts, laters = zip(*map(window, drawn), strict=True)
            with torch.no_grad():
                best = q(online if algo.double else target, laters).argmax(1)
                future = q(target, laters)[range(len(u)), best]
                wanted = torch.tensor(totals) + torch.tensor(discounts) * future
            states, actions, *_ = zip(*(steps[i] for i in drawn), strict=True)
            chosen = q(online, states)[range(len(u)), actions]
            loss = getattr(nn.functional, f"{cfg.loss}_loss")(chosen, wanted, reduction="none")
            optimizer.zero_grad()
            (loss * torch.tensor(weights / weights.max())).mean().backward()
            nn.utils.clip_grad_norm_(online.parameters(), cfg.grad_clip)
            optimizer.param_groups[0]["lr"] = cfg.lr * (1 - cfg.lr_decay * progress)
            optimizer.step()
            for i, error in zip(drawn, (wanted - chosen).abs().tolist(), strict=True):
                priorities[i] = (error + 1e-6) ** settings.replay.alpha
                highest = max(highest, priorities[i])
            if (updates := updates + 1) % cfg.target_every == 0:
                for old, new in zip(target.parameters(), online.parameters(), strict=True):
                    old.data += cfg.tau * (new.data - old.data)
    return lengths, [q(online, [see([0.1] * 4, t)])[0].tolist() for t in (0, 5)]


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=dqn truncation=on train.buffer_size=40 train.lr_decay=0.9",
        "algo=dueling truncation=off train.n_step=3 train.loss=huber train.grad_clip=0.5",
        "algo=ddqn truncation_mode=time_aware train.lr=0.2 train.grad_clip=1",
        "algo=d3qn truncation_mode=leak train.n_step=4 train.optimizer=adam train.lr=0.01",
        "algo=dqn truncation_mode=last_value replay=prioritized train.tau=0.3",
    ],
)
def test_the_whole_loop_agrees_with_a_textbook_dqn(tmp_path, overrides):
    settings = config(
        "env=gym", "env.id=CartPole-v1", f"env.time_limit={LIMIT}", "algo.hidden=[16]",
        "train.rounds=25", "train.collect=5", "train.updates=2", "train.warmup=20",
        "train.batch_size=16", "train.target_every=3", "train.optimizer=sgd", "train.lr=0.05",
        "train.epsilon.rounds=15", "train.gamma=0.9", "train.grad_clip=10", *RAW,
        *overrides.split(),
    )  # fmt: skip
    policy = trunclab.load_policy(train(tmp_path, settings)[SEED])
    lengths, q_values = textbook_dqn(settings)
    assert list(trunclab.load_study(tmp_path).episodes.query(f"seed == {SEED}").length) == lengths
    assert LIMIT in lengths
    found = [policy.q_values([0.1] * 4, t) for t in (0, 5)]
    np.testing.assert_allclose(found, q_values, rtol=1e-4)
