"""Replay against a brute-force model of it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RAW, box_spaces, config, rollout

from trunclab.data import ReplayBuffer
from trunclab.jit.python_state import Plugins
from trunclab.jit.traced import handed_back
from trunclab.nn import Setup
from trunclab.streams import bits
from trunclab.truncation import MODES

ENDINGS = [(True, False), (False, True), (True, True)]
BASE = config(
    "env=gym", "env.id=any", "train.rounds=100000", "train.warmup=0", "train.gamma=0.5", *RAW
)


def make_replay(spaces, mode="bootstrap", prioritized=False, alpha=1.0, **train):
    replay = replace(BASE.replay, prioritized=prioritized, alpha=alpha, beta=0.5)
    train = replace(BASE.train, **train)
    settings = replace(BASE, replay=replay, train=train)
    # The clock shows each sample's step: with this limit it reads 1 - t / 512.
    settings = replace(settings, env=replace(BASE.env, time_limit=1024))
    mode = replace(MODES[mode], sees_clock=True)
    buffer = ReplayBuffer(setup := Setup(settings, spaces, Plugins(), mode, is_eager=False))
    setup.stack.hold([[buffer.is_warm], [buffer.is_warm.clone()]], [])
    buffer.bind()
    return buffer


def sample(replay):
    """A batch of each seed, [seeds, batch, ...]."""
    (_,) = replay.batches(1)
    return replay._read()


def step_of(observation):
    return (1 - observation[..., -1]) * 512


def history(episodes, stack, seed, masked=False):
    """Steps whose observations and rewards are all unique. The last episode is unfinished."""
    steps, number = [], 1000 * seed
    for index, (length, ending) in enumerate(episodes):
        frames = [number] * stack
        for t in range(length):
            number += 1
            ends = t == length - 1 and index < len(episodes) - 1
            terminated, truncated = ending if ends else (False, False)
            before, frames = frames, [*frames[1:], number]
            steps.append(
                {
                    "seed": seed,
                    "t": t,
                    "action": number % 3,
                    "shaped": 7.0 * number,
                    "episode": index,
                }
                | {
                    "terminated": terminated,
                    "truncated": truncated,
                    "before": before,
                    "after": frames,
                }
            )
        number += 1
    for step in steps if masked else ():
        for key in ("before", "after"):
            step[key] = [*step[key], step[key][-1] % 2, 1, step[key][-1] % 3 == 0]
    for step, following in zip(steps, [*steps[1:], steps[0]], strict=True):
        step["restart"] = following["before"]
    return steps


def add(replay, steps):
    arrays = ([step[key] for step in steps] for key in ("before", "after", "action", "restart"))
    names = ("seed", "t", "shaped", "terminated", "truncated")
    fields = {name: [step[name] for step in steps] for name in names}
    frames = replay._host_frames
    if len(steps) % 2:  # the way of a GPU
        replay._host_frames = None
    replay.add(rollout(replay.setup.mode, *arrays, **fields))
    replay._host_frames = frames


@settings(max_examples=80)
@given(
    episodes=st.lists(
        st.tuples(st.integers(1, 6), st.sampled_from(ENDINGS)), min_size=1, max_size=12
    ),
    mode=st.sampled_from(list(MODES)),
    n=st.integers(1, 5),
    capacity=st.integers(5, 20),
    stack=st.integers(1, 3),
    chunk=st.integers(1, 50),
    prioritized=st.booleans(),
    masked=st.booleans(),
)
def test_samples_equal_a_brute_force_calculation(
    episodes, mode, n, capacity, stack, chunk, prioritized, masked
):
    spaces = replace(box_spaces(stack, 3, stack), masked=masked)
    replay = make_replay(spaces, mode, prioritized, n_step=n, buffer_size=capacity, batch_size=5)
    histories = [history(episodes, stack, 0, masked), history(episodes[::-1], stack, 1, masked)]
    interleaved = [step for pair in zip(*histories, strict=True) for step in pair]
    for start in range(0, len(interleaved), chunk):
        add(replay, interleaved[start : start + chunk])

    def is_timeout(step):
        return step["truncated"] and not step["terminated"]

    expected = []
    for steps in histories:
        kept = [step for step in steps if not (mode == "drop" and is_timeout(step))][-capacity:]
        expected.append(set())
        for i, first in enumerate(kept):
            window = [step for step in kept[i : i + n] if step["episode"] == first["episode"]]
            if mode == "leak":  # only a termination ends the window
                ends = [k for k, step in enumerate(kept[i : i + n], 1) if step["terminated"]]
                window = kept[i : i + min(ends, default=n)]
            last = window[-1]
            stops = last["terminated"] or (
                is_timeout(last) and mode in ("terminal", "zero_target", "time_aware")
            )
            successor = (*last["after"], last["t"] + 1)
            if is_timeout(last):
                others = {"leak": (*last["restart"], 0), "last_value": (*last["before"], last["t"])}
                successor = others.get(mode, successor)
            reward = sum(0.5**k * step["shaped"] for k, step in enumerate(window))
            discount = 0.0 if stops else 0.5 ** len(window)
            row = (*first["before"], first["t"], first["action"], reward, discount)
            expected[-1].add((*row, *successor))

    sampled = [set(), set()]
    for _ in range(80):
        now, mask, *numbers, later, next_mask, _ = sample(replay)
        columns = (now[..., :-1], mask, step_of(now), *numbers)
        columns += (later[..., :-1], next_mask, step_of(later))
        rows = torch.cat([x.reshape(2, 5, -1).float() for x in columns if x is not None], dim=2)
        for seed in range(2):
            sampled[seed] |= set(map(tuple, rows[seed].tolist()))
    assert sampled == expected


@settings(max_examples=10)
@given(errors=st.lists(st.floats(0.1, 10), min_size=4, max_size=11), alpha=st.floats(0, 1))
def test_sampling_frequencies_follow_priorities(errors, alpha):
    size, errors = len(errors), np.array(errors)
    replay = make_replay(
        box_spaces(1, 3), prioritized=True, alpha=alpha, buffer_size=size, batch_size=size
    )
    for seed in range(2):
        add(replay, history([(2 * size + 1, None)], 1, seed))  # wraps around
    by_seed = np.stack([errors, errors[::-1]])

    replay.setup.begin(BASE.train.rounds // 2, lambda: None)

    def draws(count):
        """Each sampled step's place among the newest `size`, which the buffer holds."""
        for _ in replay.batches(count):
            yield replay._numbers[0].astype(int) - size - 1

    td_error = np.zeros((2, size), np.float32)
    results = handed_back(replay.setup.stack, {"td_error": torch.from_numpy(td_error)})
    for drawn in draws(300):
        td_error[:] = np.take_along_axis(-by_seed, drawn, 1)
        replay.update_priorities(results)
    drawn = np.concatenate(list(draws(20_000 // size)), axis=1)
    chances = by_seed**alpha / (by_seed**alpha).sum(axis=1, keepdims=True)
    for seed in range(2):
        assert np.bincount(drawn[seed], minlength=size) / drawn.shape[1] == pytest.approx(
            chances[seed], abs=0.015
        )
    weights = (
        size * np.take_along_axis(chances, drawn[:, -size:], 1)
    ) ** -0.75  # beta is halfway to 1
    assert replay._read().weight.numpy() == pytest.approx(
        weights / weights.max(1, keepdims=True) / size, rel=1e-3
    )


def test_large_frames_are_stored_once_and_short_episodes_never_see_a_stale_one():
    spaces = box_spaces(4 * 1024, 3, frame_stack=4)
    replay = make_replay(spaces, buffer_size=64, batch_size=64)
    assert replay._frames.shape == (2, 64 + 8 + 5, 1024)
    for seed in range(2):
        steps = history([(2, ENDINGS[1])] * 100, 4, seed)
        for step in steps:
            step["before"], step["after"] = (np.repeat(step[k], 1024) for k in ("before", "after"))
        add(replay, steps)
    for _ in range(10):
        batch = sample(replay)
        assert torch.equal(7 * batch.next_observation[..., -2], batch.reward)
        assert torch.equal(
            batch.observation[..., 0], batch.reward / 7 - 1 - step_of(batch.observation)
        )


def test_streams_are_splitmix64():
    state, expected = 1234567, []
    for _ in range(3):  # the generator as it is usually written, one number after another
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(z ^ z >> 31)
    assert expected[0] == 6457827717110365317
    assert [bits(np.uint64(1234567), position) for position in range(3)] == expected
