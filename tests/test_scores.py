"""Scores are the task's own, and carry their error."""

import numpy as np
import pytest
from made_up import noisy, store
from support import config, scalars, toy, train, users

import trunclab
from trunclab.analysis import report


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(report, "MOST_GROUPS_DRAWN", 0)


def scores(table):
    return set(zip(table["return"], table.length, strict=True))


@pytest.mark.parametrize(
    ("task", "score"),
    [
        ("lives", (120, 12)),
        ("lives env.time_limit=2", (120, 12)),
        ("lives_under_own_monitor", (120, 12)),
        ("clipped_over_own_monitor env.time_limit=8", (80, 8)),
        ("strictly_monitored", (20, 20)),
        ("subclassed_normalizer", (20, 20)),
    ],
)
def test_the_score_is_taken_beneath_what_reshapes_it(tmp_path, task, score):
    train(tmp_path, users(*task.split(), "train.rounds=27", "eval.every=13"))
    runs, episodes = trunclab.load_study(tmp_path)
    assert scores(episodes[episodes.episode > 2]) == {score}
    assert scores(trunclab.load_table(tmp_path, "evaluations")) == {score}
    assert set(runs.random_return) == {score[0]}


def test_a_monitor_scores_an_episode_that_an_outer_limit_ends(tmp_path):
    inside = [
        "gymnasium.wrappers:RecordEpisodeStatistics",
        {"function": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.25}},
        {"function": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 4}},
    ]
    train(tmp_path, toy("Counter", env={"wrappers": inside}))
    episodes = trunclab.load_study(tmp_path).episodes
    assert (scores(episodes), set(episodes.shaped_return)) == ({(4, 4)}, {1})


def test_success_and_chosen_info_are_logged_and_reported(tmp_path):
    words = ("env.log_info=[side,absent]", "train.rounds=200", "train.gamma=0", "seeds=1")
    run = train(tmp_path, users("Guess", *words))[0]
    runs, episodes = trunclab.load_study(tmp_path)
    assert set(episodes.side) == set(episodes.success) == {0, 1}
    assert [value for _, value in scalars(run)["episode/side"]] == list(episodes.side)
    assert scalars(run)["eval/success"] == [(800, 1)]
    assert "absent, which no episode's last info had" in str(runs.notes[0])
    assert trunclab.report(tmp_path).summary.success.item() == 1
    with pytest.raises(trunclab.TrunclabError, match=r'info\["word"\] must be one number'):
        train(tmp_path, users("Guess", "env.log_info=word"))


def test_a_noisy_task_gets_the_episodes_that_a_share_of_the_run_affords(tmp_path):
    train(tmp_path, users("Coin", "eval.episodes=auto", "train.rounds=1000", "train.updates=0"))
    runs, final = trunclab.load_study(tmp_path).runs, trunclab.load_table(tmp_path, "evaluations")
    assert list(final.episodes) == [0.15 * 4000] * 2
    assert list(final.return_se) == pytest.approx([0.4 / 600**0.5] * 2, rel=0.1)
    assert list(runs.random_return_se) == pytest.approx([0.4 / 200**0.5] * 2, rel=0.1)
    assert [*final["return"], *runs.random_return] == pytest.approx([0.8] * 4, abs=0.06)
    assert list(final.success) == pytest.approx(list(final["return"]))
    written = trunclab.report(tmp_path)
    assert written.summary.eval_return_se.item() >= 0.3 / 1200**0.5
    assert " ± 0.0" in written.text


@pytest.mark.parametrize(("limit", "episodes"), [(2, 50), (30, 20), (1000, 5)])
def test_a_task_without_noise_gets_few(tmp_path, limit, episodes):
    words = ("eval.episodes=auto", "train.rounds=1000", "train.updates=0", "seeds=1")
    train(
        tmp_path, config("env=gym", "env.id=trunclab/Endless-v0", f"env.time_limit={limit}", *words)
    )
    assert trunclab.load_table(tmp_path, "evaluations").episodes.item() == episodes


def test_held_out_kwargs_serve_evaluation_alone(tmp_path):
    words = ("+env.kwargs.heads=1", "+eval.kwargs.heads=0", "eval.every=6")
    train(tmp_path, users("Coin", *words))
    runs, episodes = trunclab.load_study(tmp_path)
    evaluations = trunclab.load_table(tmp_path, "evaluations")
    assert set(episodes["return"]) == set(runs.random_training_return) == {1}
    assert set(evaluations["return"]) == set(runs.random_return) == {0}
    assert set(evaluations.value_obtained) == {1}


@pytest.mark.parametrize(
    ("word", "message"),
    [("box=true", "eval.kwargs changes the task's"), ("typo=1", "unexpected keyword argument")],
)
def test_held_out_kwargs_that_cannot_work_are_refused_at_once(tmp_path, word, message):
    with pytest.raises(trunclab.TrunclabError, match=message):
        train(tmp_path / "out", users("Guess", f"+eval.kwargs.{word}"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("greedy", "main"), [(-100, "final_return"), (None, "eval_return")])
def test_a_greedy_return_far_below_trainings_does_not_decide(tmp_path, greedy, main):
    chance = {"random_return": -36.0, "random_training_return": -36.0}
    for lr, level in (("1e-6", -36), ("1e-3", -12)):
        store(tmp_path, f"train.lr={lr}", noisy(10, level), greedy, **chance)
    written = trunclab.report(tmp_path, compare="train.lr")
    row = written.comparisons.query("claim == 'performance' and is_main").squeeze()
    assert (row.metric, row.verdict) == (main, "lower")
    assert ("is far below its -12" in written.text) == bool(greedy)


def test_a_mean_of_only_some_seeds_says_so(tmp_path):
    train(tmp_path, toy("Walk", "seeds=8", "train.rounds=40", "train.gamma=0"))
    ends = trunclab.load_study(tmp_path).episodes.groupby("seed").env_steps.max()
    trunclab.report(tmp_path)
    marked = f"({np.sum(ends > 0.8 * 160)} of 8 seeds)"
    assert marked in (tmp_path / "report" / "summary.tex").read_text()


@pytest.mark.parametrize("money", [1e-12, 1, 1e12])
def test_a_verdict_does_not_depend_on_the_rewards_unit(tmp_path, money):
    for mode, level in (("on", 100), ("off", 99.9)):
        words = f"truncation={mode} train.normalize_rewards=true"
        store(tmp_path, words, money * noisy(20, level, seed=len(mode)), bias=np.nan)
    rows = trunclab.report(tmp_path).comparisons.set_index("metric")
    assert rows.is_equivalent["final_return"]
    assert rows.margin["final_return"] == pytest.approx(2.5 * money, rel=0.01)


def test_a_run_that_is_never_paid_has_not_diverged(tmp_path):
    train(tmp_path, users("Guess", "+env.kwargs.money=0", "env.time_limit=5"))
    assert trunclab.report(tmp_path).summary.diverged.item() == 0


def test_a_setting_without_effect_is_not_called_equivalent(tmp_path):
    for scaled in ("true", "false"):  # running statistics take its place
        train(tmp_path, toy("Walk", "env.time_limit=9", f"env.normalize={scaled}"))
    verdicts = trunclab.report(tmp_path, compare="env.normalize").comparisons.verdict
    assert set(verdicts) == {"same experiment: the runs are identical"}
