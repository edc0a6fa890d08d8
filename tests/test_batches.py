"""Batches of environments: the compiled ones against Gymnasium's, and what keeps lanes apart."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import config

from trunclab.envs import pcg
from trunclab.envs.batch import GymBatch
from trunclab.envs.classic import make_batch
from trunclab.envs.describe import describe


def batch_of(settings, seeds=(0, 1), limit=None):
    batch = make_batch(settings, describe(settings).spaces, seeds, limit)
    batch.playing[:] = True
    return batch


@given(st.integers(0, 2**63 - 1))
def test_the_compiled_generator_is_numpys(seed):
    generator = np.zeros(4, np.uint64)
    pcg.seed_generator(generator, seed)
    draws = [pcg.draw(generator) for _ in range(20)]
    assert draws == np.random.default_rng(seed).random(20).tolist()


@pytest.mark.parametrize(
    ("env_id", "terminates"),
    [
        ("CartPole-v1", True),
        ("MountainCar-v0", True),
        ("Acrobot-v1", True),
        ("Pendulum-v1", False),
        ("trunclab/TwoGoals-v0", True),
        ("trunclab/QueueOfCars-v0", True),
        ("trunclab/Maze-v0", False),
    ],
)
def test_compiled_tasks_match_gymnasium_step_for_step(env_id, terminates):
    settings = config("env=gym", f"env.id={env_id}").env
    spaces, batch, env = describe(settings).spaces, batch_of(settings), gym.make(env_id)
    assert not isinstance(batch, GymBatch)
    batch.playing[0] = False
    rng, terminations = np.random.default_rng(0), 0
    for seed in range(12):
        observation, _ = env.reset(seed=seed)
        batch.reset(1, seed)
        np.testing.assert_array_equal(batch.observation[1], observation)
        for _ in range(200):
            # Pushing along with the motion reaches the goals and the walls.
            along = np.ravel(observation)[-1] > 0
            if spaces.is_continuous:
                batch.actions[:] = rng.normal(along - 0.5)
            elif rng.random() < 0.8 and "/" not in env_id:
                batch.actions[:] = (spaces.actions - 1) * along
            else:
                batch.actions[:] = rng.integers(spaces.actions)
            observation, reward, terminated, _, _ = env.step(spaces.env_action(batch.actions[1]))
            batch.step()
            np.testing.assert_allclose(batch.next_observation[1], observation, atol=1e-6)
            assert batch.steps["reward"][1] == pytest.approx(reward, abs=1e-8)
            assert batch.steps["terminated"][1] == terminated
            if terminated:
                terminations += 1
                break
    assert (terminations > 2) == terminates
    assert not batch.next_observation[0].any()
