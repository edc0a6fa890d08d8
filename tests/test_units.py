"""The defaults do not depend on a task's units, and hide nothing."""

import numpy as np
import pytest
from support import config, train, users

import trunclab
from trunclab.config.presets import CONF
from trunclab.envs.describe import describe

ALGOS = {
    "dqn": "train.rounds=150",
    "ppo": "algo=ppo train.collect=64 train.lr=0.01",
    "sac": "algo=sac train.rounds=300 train.batch_size=32 +env.kwargs.box=true",
}


@pytest.mark.parametrize("algo", ALGOS)
def test_other_units_give_the_very_same_run(tmp_path, algo):
    """Powers of two scale floats exactly, so nothing but a constant with a unit could differ."""
    words = [*ALGOS[algo].split(), "seeds=1", "train.gamma=0.5"]
    found = []
    for money, length in [(1, 1), (2.0**20, 2.0**-30), (2.0**-30, 2.0**20)]:
        out = tmp_path / str(money)
        train(out, users("Guess", *words, env={"kwargs": {"money": money, "length": length}}))
        returns = trunclab.load_study(out).episodes["return"] / money
        found.append((list(returns.round(6)), list(trunclab.load_table(out, "training").loss[-5:])))
    assert found[0] == found[1] == found[2]
    assert np.mean(found[0][0][-5:]) > 6


@pytest.mark.parametrize("task", ["Guess +env.kwargs={origin:2900,length:0.01}", "Codes"])
def test_a_faint_cue_is_learned(tmp_path, task):
    train(tmp_path, users(*task.split(), "train.rounds=150", "seeds=1", "train.gamma=0.5"))
    assert trunclab.load_table(tmp_path, "evaluations")["return"].item() == 10


def test_no_preset_clips_a_gradient_but_the_one_that_follows_published_settings():
    clipped = [
        (path.stem, algo)
        for path in (CONF / "env").glob("*.yaml")
        for algo in ("dqn", "ppo", "sac", "tabular")
        if config(
            f"env={path.stem}", f"algo={algo}", *["env.id=a"] * (path.stem == "gym")
        ).train.grad_clip
    ]
    assert clipped == [("hopper", "ppo")]


def test_the_posts_protocol_keeps_the_name_under_which_it_was_released():
    assert trunclab.make_config().cell == "cartpole-dqn-bootstrap-283b0d5f"


def test_wide_bounds_are_filled_and_said_to_be_unless_a_setting_narrows_them(tmp_path):
    wide = ("Echo", "+env.kwargs={low:-100,high:100}", "algo=ppo", "train.collect=16", "seeds=1")
    for bound, most in (("null", 100), (1, 1)):
        train(tmp_path / str(most), users(*wide, f"env.action_bound={bound}"))
        runs, episodes = trunclab.load_study(tmp_path / str(most))
        assert episodes["return"].abs().max() == most
        assert ("env.action_bound" in str(runs.notes[0])) == (most == 100)


def test_an_integer_box_without_an_upper_bound_has_none():
    spaces = describe(users("Echo", "+env.kwargs={low:0,high:'inf',dtype:int64}").env).spaces
    assert spaces.env_action([[-5], [1], [40]]).tolist() == [[0], [2], [41]]


def test_sac_trains_within_the_bounds_that_clip_action_hides(tmp_path):
    train(tmp_path, users("clipped_actions", "algo=sac", "train.rounds=60", "seeds=1"))
    returns = trunclab.load_study(tmp_path).episodes["return"]
    assert 2 < returns.min() < 2.3 < 3.7 < returns.max() < 4
