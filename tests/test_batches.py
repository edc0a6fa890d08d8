"""Batches of environments: the compiled ones against Gymnasium's, and what keeps lanes apart."""

import random
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import config, needs_atari

from trunclab import TrunclabError
from trunclab.envs import pcg
from trunclab.envs.classic import make_batch
from trunclab.envs.describe import describe, settled
from trunclab.envs.gym_batch import GymBatch
from trunclab.envs.make import make_env
from trunclab.envs.solver import transition_table, trusted_table

LIMIT_40 = "{function:gymnasium.wrappers:TimeLimit,kwargs:{max_episode_steps:40}}"


def batch_of(settings, seeds=(0, 1), limit=None):
    batch = make_batch(settings, describe(settings).spaces.joint(), seeds)
    batch.begin(limit)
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


def odd(name, *overrides):
    return config("env=gym", f"env.factory=odd_envs:{name}", *overrides).env


def episode(batch, steps, lane=0, seed=0):
    """The rows that follow a reset, until the episode ends or the steps are spent."""
    for each in range(len(batch.playing)):
        batch.reset(each, seed + each - lane)
    rows = []
    while len(rows) < steps and not (rows and batch.steps["truncated"][lane]):
        batch.step()
        rows.append(batch.next_observation[lane].tolist())
    return rows


@pytest.mark.parametrize(
    ("overrides", "limit"),
    [
        ("env.id=odd_envs:Counter-v0 env.wrappers=[odd_envs:Repeat]", 3),
        ("env.id=odd_envs:Counter-v0 env.wrappers=[odd_envs:Repeat] env.time_limit=1", 1),
        ("env.id=odd_envs:Counter-v0 env.wrappers=[odd_envs:Repeat] env.time_limit=30", 30),
        ("env.id=odd_envs:Skipping-v0 env.time_limit=6", 6),
        ("env.factory=odd_envs:skipping env.time_limit=9", 9),
        (f"env.id=odd_envs:Counter-v0 env.wrappers=[odd_envs:Repeat,{LIMIT_40}]", 3),
        (f"env.factory=odd_envs:skipping env.wrappers=[{LIMIT_40}] env.time_limit=10", 10),
    ],
)
def test_a_limit_counts_the_agents_steps_and_splits_none(overrides, limit):
    settings = settled(config("env=gym", *overrides.split()))[0].env
    assert settings.time_limit == limit
    assert episode(batch_of(settings), 99) == [[4 * t] for t in range(1, limit + 1)]


@needs_atari
def test_an_atari_timeout_keeps_its_true_successor():
    settings = config("env=atari", "env.time_limit=25").env
    spaces = describe(replace(settings, time_limit=1)).spaces
    cut, longer = (make_batch(settings, spaces, [0]) for _ in range(2))
    longer.begin(26)
    cut.playing[:] = longer.playing[:] = True
    assert episode(cut, 99) == episode(longer, 99)[:-1]


def test_wrappers_still_hear_of_a_timeout():
    batch = batch_of(odd("Counter", "env.time_limit=3", "env.wrappers=[odd_envs:PaysAtTimeout]"))
    assert (len(episode(batch, 9)), batch.steps["reward"][0]) == (3, 1)


def test_a_longer_rollout_shows_wrappers_the_training_limit():
    clock = "{function:gymnasium.wrappers:TimeAwareObservation,kwargs:{normalize_time:true}}"
    batch = batch_of(odd("Counter", "env.time_limit=4", f"env.wrappers=[{clock}]"), limit=6)
    assert episode(batch, 9) == [[t, t / 4] for t in range(1, 7)]


@pytest.mark.parametrize(
    ("overrides", "limit"),
    [
        ("env.id=odd_envs:Cut-v0", 30),
        ("env.id=odd_envs:Cut-v0 env.time_limit=10", 10),
        ("env.id=odd_envs:Cut-v0 env.time_limit=100 truncation_mode=time_aware", 30),
        ("env.factory=toy_envs:InnerLimit", 20),
        ("env.factory=odd_envs:TruncatesOutside env.time_limit=100", 100),
        ("env.factory=toy_envs:Disguised env.timeout_at=30 env.time_limit=100", 30),
        ("env.factory=toy_envs:Disguised env.timeout_at=30 env.time_limit=7", 7),
    ],
)
def test_a_cell_has_the_limit_that_binds(overrides, limit):
    once, task = settled(config("env=gym", *overrides.split()))
    assert once.env.time_limit == limit
    assert settled(once) == (once, task)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the search is not forked")
@pytest.mark.parametrize("task", ["toy_envs:Breaks +env.kwargs.how=exit", "odd_envs:Hangs"])
def test_a_crash_or_a_hang_does_not_end_the_search_for_that_limit(task):
    settings = config("env=gym", *f"env.factory={task}".split(), "env.time_limit=9").env
    assert describe(settings, patience=0.2).time_limit == 9


@pytest.mark.parametrize(("ends_at", "flags"), [(5, (False, True)), (4, (True, False))])
def test_timeout_at_relabels_that_step_alone(ends_at, flags):
    batch = batch_of(odd("Counter", f"+env.kwargs.terminate_at={ends_at}", "env.timeout_at=5"))
    episode(batch, ends_at)
    assert batch.steps[["terminated", "truncated"]][0].item() == flags


@pytest.mark.parametrize(
    ("overrides", "threshold"),
    [
        ("env=cartpole", 195),
        ("env=cartpole500", 475),
        ("env=cartpole500 +env.kwargs.sutton_barto_reward=true", None),
        ("env=mountaincar", -110),
        ("env=mountaincar env.time_limit=100", None),
        ("env=mountaincar env.wrappers=[odd_envs:Repeat]", None),
        ("env=mountaincar env.frame_stack=2", -110),
        ("env=mountaincar env.wrappers=[gymnasium.wrappers:NormalizeReward]", -110),
        ("env=gym env.id=odd_envs:Cut-v0", 29),
    ],
)
def test_a_threshold_holds_only_for_the_registered_task(overrides, threshold):
    assert describe(config(*overrides.split()).env).threshold == threshold


@pytest.mark.parametrize(
    "source",
    [
        "env.factory=odd_envs:normalized",
        "env.factory=odd_envs:Counter env.wrappers=[gymnasium.wrappers:NormalizeObservation,"
        "gymnasium.wrappers:RecordEpisodeStatistics,gymnasium.wrappers:NormalizeReward]",
    ],
)
def test_gymnasiums_normalisers_become_the_learners(source):
    settings, _ = settled(config("env=gym", "env.time_limit=3", *source.split()))
    assert (settings.train.normalize_observations, settings.train.normalize_rewards) == (True, True)
    batch = batch_of(settings.env)
    assert (episode(batch, 9), batch.steps["reward"][0]) == ([[1], [2], [3]], 1)


def test_a_normaliser_that_another_wrapper_reads_stays_in_place():
    batch = batch_of(odd("clipped", "env.time_limit=3"))
    episode(batch, 3)
    assert batch.steps["reward"][0] != 1
    batch.reset(0, 0)
    assert batch.endings[0, :2].tolist() == [3, 3]


def test_a_seed_fixes_what_a_constructor_draws():
    batch, again = batch_of(odd("Drawn"), (3, 3, 4)), batch_of(odd("Drawn"), (4,))
    episode(batch, 1)
    first, copy, other = batch.next_observation
    assert (first == copy).all()
    assert (first != other).all()
    assert episode(again, 1) == [other.tolist()]
    assert np.random.default_rng().random() != np.random.default_rng().random()


def test_global_generators_are_each_lanes_own_however_late_they_are_used():
    random.seed(1), np.random.seed(1)
    alone = episode(batch_of(odd("LateGlobals"), (5,)), 64, seed=9)
    assert alone == episode(batch_of(odd("LateGlobals"), (4, 5, 6)), 64, lane=1, seed=9)
    python = random.Random(9)
    expected = [(python.random(), python.gauss(0, 1)) for _ in range(5)]
    np.testing.assert_allclose(np.array(alone)[59:, 1:], expected, rtol=1e-6)
    assert random.random() == random.Random(1).random()
    assert np.random.random() == np.random.RandomState(1).random()


def test_a_frame_stack_keeps_frames_that_the_task_overwrites():
    assert episode(batch_of(odd("Reused", "env.frame_stack=3")), 3)[-1] == [1, 2, 3]


def test_a_users_class_under_a_stock_id_is_the_one_that_runs(monkeypatch):
    mine = replace(gym.spec("CartPole-v1"), entry_point="toy_envs:Counter")
    monkeypatch.setitem(gym.registry, "CartPole-v1", mine)
    assert episode(batch_of(config().env), 2) == [[1], [2]]


def test_an_exit_fails_its_lane_alone():
    batch = batch_of(odd("Exits"))
    assert len(episode(batch, 3, seed=6)) == 3
    assert list(batch.faults) == [1]
    assert "SystemExit" in batch.faults[1]


@pytest.mark.parametrize(
    "task",
    [
        "env.factory=odd_envs:Curriculum",
        "env.factory=odd_envs:OneCopy",
        "env.factory=toy_envs:GlobalRandom",
        "env.id=Hopper-v5",
        "env.id=Pendulum-v1",
        "env.id=trunclab/QueueOfCars-v0",
    ],
)
def test_a_restored_lane_goes_on_as_the_first_did(task):
    def play(batch, seeds):
        rows = []
        for seed in seeds:
            for t in range(3):
                batch.actions[:] = (
                    np.random.default_rng([seed, t]).random(batch.actions.shape) + 0.4
                )
                batch.step()
                rows.append(batch.next_observation.tolist())
                if t == 1:
                    batch.reset(0, seed)
        return rows

    settings = config("env=gym", task, "env.time_limit=9").env
    first = batch_of(settings, [0])
    first.reset(0, 0)
    play(first, range(3))
    state = {name: np.copy(each) for name, each in first.state(0).items()}
    expected = play(first, range(3, 6))
    first.close()
    second = batch_of(settings, [0])
    assert second.restore(0, state)
    assert play(second, range(3, 6)) == expected
    second.close()
    assert not second.faults


def test_a_task_that_does_not_repeat_itself_is_not_called_restored():
    batch = batch_of(config("env=gym", "env.factory=toy_envs:Unseeded", "env.time_limit=9").env)
    episode(batch, 3)
    assert not batch.restore(0, batch.state(0))


def test_box_actions_are_mapped_onto_their_bounds():
    batch = batch_of(odd("Steered", "env.time_limit=2"))
    batch.actions[:] = [[-0.5, 0.5, -3, -3], [7, -7, 7, 7]]
    episode(batch, 1)
    assert batch.next_observation.tolist() == [[1.5, -2, 0, -3], [3, -8, 8, 7]]


@pytest.mark.parametrize("limit", [2, 3])
def test_a_mask_follows_the_observation_and_may_be_empty_only_at_the_end(limit):
    batch = batch_of(odd("Masked", f"env.time_limit={limit}"))
    batch.actions[:] = 3  # the pair (1, 0)
    rows = episode(batch, 2)
    assert batch.observation[0].tolist() == [0, 1, 0, 1, 1, 0, 1]
    assert rows[0] == [1, 0, 0, 0, 1, 1, 0]
    if limit == 2:
        assert (rows[1], batch.faults) == ([2, 1, 1, 1, 1, 1, 1], {})
    else:
        assert "allows no action" in batch.faults[0]


def test_a_mask_of_another_size_is_refused_unless_a_wrapper_replaced_the_actions():
    assert not describe(odd("renumbered")).spaces.masked
    with pytest.raises(TrunclabError, match="mask has 5 entries, not 4"):
        describe(odd("Mismasked"))


def test_a_picture_in_a_dict_is_found_and_stays_bytes():
    settings = odd("Pictured", "env.time_limit=2")
    spaces = describe(settings).spaces
    assert (spaces.images, spaces.dtype) == (((1, (7, 7, 3)),), "uint8")
    assert episode(batch_of(settings), 1) == [[3] + [200] * 147]


@pytest.mark.parametrize(
    ("task", "is_trusted"),
    [
        ("env.id=Taxi-v4", True),
        ("env.id=Taxi-v4 +env.kwargs.fickle_passenger=true", False),
        ("env.id=FrozenLake-v1", True),
        ("env.factory=odd_envs:slipperier_lake", False),
        ("env.factory=toy_envs:scaled_lake", False),
    ],
)
def test_a_table_is_trusted_only_if_play_agrees(task, is_trusted):
    assert (trusted_table(config("env=gym", *task.split()).env, 0) is not None) == is_trusted


def test_each_seed_has_the_table_of_its_own_map():
    settings = config("env=gym", "env.id=FrozenLake-v1", "+env.kwargs.map_name=null").env
    tables = [trusted_table(settings, seed) for seed in (0, 1)]
    assert not np.array_equal(tables[0].successor, tables[1].successor)
    own = transition_table(make_env(settings, 1))
    np.testing.assert_array_equal(own.successor, tables[1].successor)


def test_the_mazes_shortest_path_has_54_steps():
    table = transition_table(gym.make("trunclab/Maze-v0"))
    assert table.solve(1.0, 200)[table.start.argmax()].max() == -54
