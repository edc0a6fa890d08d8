"""The solver, and what agents learn where the answer is known."""

import gymnasium as gym
import numpy as np
import pytest
from support import config, toy, train

import trunclab
from trunclab.envs.solver import transition_table


def start_value(env_id, gamma, steps, **kwargs):
    table = transition_table(gym.make(env_id, **kwargs))
    return table.start @ table.solve(gamma, steps).max(axis=1)


@pytest.mark.parametrize(
    ("name", "gamma", "steps", "value", "digits"),
    [
        ("Endless", 0.9, None, 10, 8),
        ("Endless", 0.9, 5, (1 - 0.9**5) / 0.1, 8),
        ("LastMoment", 0.99, 5, 0.99**4, 8),
        ("LastMoment", 0.99, None, 0, 8),
        ("TwoGoals", 0.99, 3, 17.4256, 4),
        ("TwoGoals", 0.99, None, 42.4902, 4),
        ("QueueOfCars", 0.99, 15, 0.528557, 6),
    ],
)
def test_solver_gives_the_known_values(name, gamma, steps, value, digits):
    assert round(start_value(f"trunclab/{name}-v0", gamma, steps), digits) == round(value, digits)


def test_solver_reads_gymnasiums_tables():
    assert start_value("CliffWalking-v1", 1.0, None) == -13
    assert start_value("FrozenLake-v1", 0.9, None, is_slippery=False) == pytest.approx(0.9**5)
    assert start_value("FrozenLake-v1", 1.0, None) == pytest.approx(14 / 17)
    assert len(transition_table(gym.make("FrozenLake-v1")).reachable()) == 11
    assert transition_table(gym.make("CartPole-v1")) is None


def test_steps_follow_the_table():
    env, outcomes = gym.make("trunclab/QueueOfCars-v0"), []
    for seed in range(3000):
        env.reset(seed=seed)
        state, _, terminated, _, _ = env.step(1)
        outcomes.append(2 if terminated else state)
    assert np.bincount(outcomes) / 3000 == pytest.approx([0.1, 0.8, 0.1], abs=0.02)


def trained(out, env, mode):
    settings = trunclab.make_config(env=env, truncation_mode=mode, seeds=1, eval={"every": None})
    return trunclab.load_policy(train(out, settings)[0])


@pytest.mark.parametrize("mode", ["bootstrap", "terminal", "time_aware"])
def test_only_time_aware_jumps_at_the_last_moment(tmp_path, mode):
    policy = trained(tmp_path, "last_moment", mode)
    assert [policy.act(0, step) for step in range(5)] == [0, 0, 0, 0, int(mode == "time_aware")]


def walk(policy, state, steps):
    env, path = gym.make("trunclab/TwoGoals-v0").unwrapped, [state]
    env.reset(seed=0)
    env.state = state
    for step in range(steps):
        state, _, terminated, _, _ = env.step(policy.act(state, step))
        path.append(state)
        if terminated:
            break
    return path


def test_on_two_goals_bootstrap_heads_for_the_50_and_time_aware_stays_put(tmp_path):
    bootstrap, aware = (trained(tmp_path, "two_goals", m) for m in ("bootstrap", "time_aware"))
    for start in gym.make("trunclab/TwoGoals-v0").unwrapped.starts:
        assert walk(bootstrap, start, 20)[-1] == 5
    assert walk(aware, 0, 3) == [0, 0, 0, 0]  # no goal is within three steps of the corner
    assert walk(aware, 31, 3)[-1] == 30
    assert (trunclab.load_table(tmp_path, "evaluations").value_error < 0.5).all()


def test_value_bias_counts_the_future_past_the_limit(tmp_path):
    for mode in ("terminal", "time_aware"):
        train(
            tmp_path,
            config("env=endless", "train.rounds=400", "eval.every=null", truncation_mode=mode),
        )
    final = trunclab.load_table(tmp_path, "evaluations").groupby("truncation_mode").first()
    assert final.value_obtained["terminal"] == pytest.approx(10, abs=0.07)
    assert final.value_bias["terminal"] == pytest.approx(3.571 - 10, abs=0.3)
    assert final.value_error["terminal"] == pytest.approx(10 - 3.571, abs=0.3)
    within_limit = np.mean((1 - 0.9 ** np.arange(1, 6)) / 0.1)
    assert final.value_obtained["time_aware"] == pytest.approx(within_limit)


def test_obtained_values_stop_at_a_termination(tmp_path):
    train(tmp_path, toy("Counter", "env.kwargs.terminate_at=3", "train.gamma=0.5", "seeds=1"))
    final = trunclab.load_table(tmp_path, "evaluations")
    assert final.value_obtained.item() == pytest.approx((1.75 + 1.5 + 1) / 3)
