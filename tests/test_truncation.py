"""The rule, and what it makes agents learn and rewards see."""

from itertools import product

import numpy as np
import pytest
from own_tasks import Carousel
from support import ALGORITHMS, config, steps_array, toy, train

import trunclab
from trunclab.training.evaluate import _value_means
from trunclab.truncation import LAST, MODES, NEXT, RESET, treat

# At a timeout: bootstraps, told termination, told timeout, learned from, successor, runs on.
AT_A_TIMEOUT = {
    "bootstrap": (True, False, True, True, NEXT, False),
    "terminal": (False, True, False, True, NEXT, False),
    "zero_target": (False, False, True, True, NEXT, False),
    "fail_reward": (True, True, False, True, NEXT, False),
    "time_aware": (False, False, True, True, NEXT, False),
    "drop": (True, False, True, False, NEXT, False),
    "last_value": (True, False, True, True, LAST, False),
    "leak": (True, False, True, True, RESET, True),
}


@pytest.mark.parametrize("mode", MODES)
def test_only_a_timeout_depends_on_the_mode(mode):
    assert tuple(treat(MODES[mode], False, True)) == AT_A_TIMEOUT[mode]
    assert tuple(treat(MODES[mode], False, False)) == (True, False, False, True, NEXT, True)
    for truncated in (False, True):
        assert tuple(treat(MODES[mode], True, truncated)) == (False, True, False, True, NEXT, False)


def endless_values(out, *overrides):
    settings = trunclab.make_config("env=endless", "seeds=1", "eval.every=null", *overrides)
    policy = trunclab.load_policy(train(out, settings)[0])
    return np.array([policy.q_values(0, step) for step in range(5)])


@pytest.mark.parametrize(
    ("algo", "mode"),
    [
        *product(["dqn", "tabular"], MODES),
        *zip(ALGORITHMS[1:], ["bootstrap", "terminal", "time_aware"], strict=True),
    ],
)
def test_endless_task_gives_the_closed_form(tmp_path, algo, mode):
    gamma, limit = 0.9, 5
    if mode == "time_aware":
        expected = (1 - gamma ** np.arange(limit, 0, -1)) / (1 - gamma)
    elif mode in ("terminal", "zero_target"):
        expected = np.full(limit, 1 / (1 - gamma * (1 - 1 / limit)))
    else:
        expected = np.full(limit, 1 / (1 - gamma))
    quick = ("train.rounds=300", "train.batch_size=128")
    quick += ("train.target_every=10",) * (algo != "tabular")
    values = endless_values(tmp_path, f"algo={algo}", f"truncation_mode={mode}", *quick)
    assert values.max(axis=1) == pytest.approx(expected, rel=0.05)


def carousel_values(mode, gamma=0.7, trace=0.0):
    """The fixed point of TD(trace) on `Carousel`, whose episodes visit 0, 1, 2, 0 and 1."""
    visited = np.eye(3)[[0, 1, 2, 0, 1]]
    successors = np.eye(3)[[1, 2, 0, 1, {"last_value": 1, "leak": 0}.get(mode, 2)]]
    successors[4] *= mode not in ("terminal", "zero_target")
    follows = np.eye(5, k=1) + np.eye(5, k=-4) * (mode == "leak")
    counts = np.diag([1, 1, 1, 1, mode != "drop"])
    traced = visited.T @ np.linalg.inv(np.eye(5) - gamma * trace * follows) @ counts
    return np.linalg.solve(
        traced @ (visited - gamma * successors), traced @ visited @ Carousel.pays
    )


def test_the_carousel_tells_four_modes_apart():
    assert carousel_values("bootstrap")[0] == pytest.approx((1 + 0.7 * 5 + 0.49 * 20) / (1 - 0.343))
    middle = [carousel_values(mode)[1] for mode in ("terminal", "leak", "last_value", "bootstrap")]
    assert (np.diff(np.log(middle)) > 0.1).all()


LEARNERS = {
    "dqn": "train.rounds=500 train.target_every=10 train.lr=0.01 train.batch_size=128",
    "ppo": "train.rounds=40 train.collect=100 train.envs=2 train.lr=0.01 ppo.epochs=4",
    "sac": "train.rounds=600 train.tau=0.2 train.lr=0.01 train.batch_size=128 +env.kwargs.box=true "
    "sac.temperature=1e-6 sac.learn_temperature=false",
    "td3": "train.rounds=600 train.tau=0.4 td3.critic_lr=0.01 train.batch_size=128 "
    "+env.kwargs.box=true",
}


def carousel_policy(out, algo, mode, *overrides):
    settings = config(
        "env=gym", "env.factory=own_tasks:Carousel", "env.time_limit=5", "train.gamma=0.7",
        "train.lr_decay=1", "algo.hidden=[16]", "seeds=1", *LEARNERS[algo].split(), *overrides,
        algo=algo, truncation_mode=mode,
    )  # fmt: skip
    return trunclab.load_policy(train(out, settings)[0])


@pytest.mark.parametrize(
    ("algo", "trace"), [("dqn", 0.0), ("sac", 0.0), ("ppo", 0.0), ("ppo", 0.8)]
)
@pytest.mark.parametrize("mode", ["bootstrap", "terminal", "last_value", "leak", "drop"])
def test_every_family_learns_each_modes_closed_form(tmp_path, algo, trace, mode):
    policy = carousel_policy(tmp_path, algo, mode, *[f"ppo.gae_lambda={trace}"] * (algo == "ppo"))
    values = [policy.value(state) for state in range(3)]
    assert values == pytest.approx(carousel_values(mode, trace=trace), rel=0.05)


@pytest.mark.parametrize("mode", MODES)
def test_td3_learns_the_closed_form_of_every_mode(tmp_path, mode):
    policy, visited = carousel_policy(tmp_path, "td3", mode), [0, 1, 2, 0, 1]
    expected = carousel_values(mode)[visited]
    if mode == "time_aware":  # what is left of the episode
        rewards = np.take(Carousel.pays, visited)
        expected = [rewards[step:] @ 0.7 ** np.arange(5 - step) for step in range(5)]
    values = [policy.value(state, step) for step, state in enumerate(visited)]
    assert values == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("extra", ["train.n_step=8", "replay=prioritized", "train.tau=0.5"])
def test_bootstrap_is_right_with_every_tool(tmp_path, extra):
    assert endless_values(tmp_path, extra, "train.target_every=10") == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(
    ("mode", "terminate_at", "last_reward"),
    [("bootstrap", None, 100), ("terminal", None, -10), ("bootstrap", 3, -10)],
)
def test_a_users_reward_function_is_told_by_the_rule(tmp_path, mode, terminate_at, last_reward):
    settings = toy(
        "Counter",
        "env.time_limit=3",
        "reward.function=toy_envs:told",
        "reward.kwargs.bonus=0.5",
        truncation_mode=mode,
        env={"kwargs": {"terminate_at": terminate_at}},
    )
    train(tmp_path, settings)
    episodes = trunclab.load_study(tmp_path).episodes
    assert set(episodes.shaped_return) == {0.5 + 1.5 + last_reward}
    assert set(episodes["return"]) == set(episodes.length) == {3}
    assert set(episodes.truncated) == {1}
    assert set(episodes.terminated) == {int(terminate_at == 3)}


@pytest.mark.parametrize(("switch", "last_reward"), [("on", 1 / 9), ("off", -100)])
def test_shaped_reward_at_a_timeout(tmp_path, switch, last_reward):
    train(tmp_path, config("env.time_limit=3", truncation=switch))
    shaped = trunclab.load_study(tmp_path).episodes.shaped_return.to_numpy()
    assert shaped == pytest.approx(1 + 1 / 4 + last_reward)


def test_on_and_off_are_identical_until_the_first_timeout(tmp_path):
    for switch in ("on", "off"):
        train(tmp_path, config("env.time_limit=60", "train.rounds=150", truncation=switch))
    episodes = trunclab.load_study(tmp_path).episodes
    for _, runs in episodes.groupby("seed"):
        on, off = (run.reset_index() for _, run in runs.groupby("truncation_mode"))
        first = ((on.truncated == 1) & (on.terminated == 0)).idxmax()
        assert on.env_steps[first] > 150  # so updates had begun
        assert on.length[: first + 1].equals(off.length[: first + 1])
        assert not on.length.equals(off.length)


def test_the_false_reward_and_the_td_error_by_hand():
    # The limit is 2 and gamma 1/2. The second episode terminates on the limit's own step.
    steps = steps_array(
        t=[0, 1, 2, 0, 1], value=[4, 8, 12, 2, 6], shaped=[1, 3, 0, 1, 4],
        truncated=[0, 0, 1, 0, 0], terminated=[0, 0, 0, 0, 1],
    )  # fmt: skip
    false_reward, td_error = _value_means(steps, 1, 0.5, 2, False)[2:, 0]
    assert false_reward == pytest.approx(np.sqrt(6**2 / 4))
    assert td_error == pytest.approx(np.sqrt((1 + 1 + 2**2 + 2**2) / 4))


def test_an_offset_reaches_the_td_error_and_not_the_score(tmp_path):
    words = ("env=endless", "+reward.kwargs.offset=-3", "seeds=1")
    train(tmp_path, config(*words))
    final = trunclab.load_table(tmp_path, "evaluations").iloc[-1]
    value = final.value_predicted  # of the one state; gamma is 0.9 and the limit 5
    assert final["return"] == 5
    assert final.false_reward == pytest.approx(0.9 * abs(value) / np.sqrt(5))
    assert final.td_error == pytest.approx(abs(1 - 3 + 0.9 * value - value))
