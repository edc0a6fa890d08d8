"""The atlas's design, its command, and the table that it stored."""

import importlib
import sys

import pandas as pd
import pytest
from support import ROOT

import trunclab

TUNING_SEEDS_START = 100


@pytest.fixture
def atlas(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/lib")
    return importlib.import_module("atlas")


def test_the_stored_table_has_every_comparison_of_the_design_as_designed(atlas):
    rows = atlas.outcomes(pd.read_csv(ROOT / "docs/data/atlas.csv")).set_index(["study", "b"])
    designed = []
    for study in atlas.studies():
        config = trunclab.make_config(*(word.partition(",")[0] for word in study.overrides))
        assert (study.max_seeds or study.seeds) <= TUNING_SEEDS_START
        for mode in atlas.DESIGN["modes"][study.modes][1:]:
            designed.append((study.name, mode))
            row = rows.loc[study.name, mode]
            assert (row.env, row.time_limit, row.gamma, row.loss, row.buffer_size) == (
                *(config.env.name, config.env.time_limit),
                *(config.train.gamma, config.train.loss, config.train.buffer_size),
            )
            assert row.reward_offset == config.reward.kwargs.get("offset", 0)
            assert row.seeds <= config.max_seeds if config.auto_seeds else row.seeds == study.seeds
            assert row.outcome == "no answer" or row.margin == pytest.approx(config.margin)
    assert sorted(rows.index) == sorted(designed)


def test_the_stored_tables_are_drawn_and_summed_up(atlas, tmp_path, capsys):
    atlas.draw(ROOT / "docs/data", tmp_path)
    drawn = {each.name for each in tmp_path.iterdir()}
    assert drawn == {each.name for each in (ROOT / "docs/figures").glob("atlas*")}
    assert "The forecast" in capsys.readouterr().out


def test_outcomes_by_hand(atlas):
    verdicts = ["higher", "higher", "lower", "inconclusive, about", "no answer: nothing"]
    table = pd.DataFrame({"verdict": verdicts, "is_equivalent": [False, True, False, False, None]})
    greedy = atlas.outcomes(table.assign(metric="eval_return", difference=30, ci_high=40, span=200))
    assert (greedy.cost[0], greedy.radius[0]) == (15, 5)
    assert greedy.outcome.tolist() == ["worse", "same", "better", "open", "no answer"]


def test_the_forecast_is_chosen_on_some_tasks_and_scored_on_the_others(atlas):
    # Only the second quarter separates the `form` studies. The `test` ones would prefer the third.
    cases = [
        ("form", 50, 0.99, [1, 8, 1, 1]),
        ("form", 0, 0.99, [9, 2, 9, 9]),
        ("test", 50, 0.95, [1, 4, 9, 1]),  # ten horizons, which the rule calls safe
        ("test", 0, 0.99, [1, 6, 1, 1]),
        ("test", 0, 0.95, [1, 7, 1, 1]),
    ]
    greedy = pd.DataFrame(cases, columns=["role", "cost", "gamma", "ratios"]).assign(
        study=[*"abcde"], b="terminal", part="map", time_limit=200, timeout_fraction_b=1
    )
    seeds = greedy[["study"]].assign(seed=0)
    for quarter in range(4):
        seeds[f"false_reward_{quarter + 1}"] = [2 * each[quarter] for each in greedy.ratios]
        seeds[f"td_error_{quarter + 1}"] = 2
    rows, name, threshold = atlas.forecast_cases(greedy, seeds)
    assert (name, threshold) == ("quarter 2", 5)
    score = importlib.import_module("atlas_rule").score(rows, threshold)
    assert list(score) == ["right", "missed", "false alarm"]
    assert score.to_numpy().tolist() == [[2, 0, 0], [1, 0, 1], [0, 1, 2], [1, 1, 1]]


def test_the_tests_of_two_gaits_by_hand(atlas):
    scores = {"bootstrap": [1700, 1800, 1900], "terminal": [1400, 1500, 1600]}
    seeds = pd.DataFrame(scores).melt(var_name="mode", value_name="last_100")
    table = importlib.import_module("atlas_rule").gaits(seeds)
    # 2 of the 20 ways to split six seeds are as extreme. t = 3.674 has 4 degrees of freedom.
    assert table.p.tolist() == pytest.approx([0.1, 1, 0.0213], abs=1e-4)
    assert table.p_holm.tolist() == pytest.approx([0.2, 1, 0.0639], abs=1e-4)


def test_a_study_replaces_only_its_own_rows(atlas, tmp_path, monkeypatch):
    words = "train.rounds=4 eval.episodes=2 +reward.kwargs.offset=3"
    tiny = atlas.Study("map", "cartpole", "ppo", 125, seeds=2, words=words)
    other = atlas.Study("offsets", "maze", "tabular", 1)
    stored = pd.DataFrame({"study": [other.name, tiny.name, "dropped"], "metric": "old"})
    stored.to_csv(tmp_path / "atlas.csv", index=False)
    monkeypatch.setattr(atlas, "studies", lambda: [tiny, other])
    monkeypatch.setattr(sys, "argv", ["atlas", "map", "--out", str(tmp_path)])
    atlas.main()
    rows = pd.read_csv(tmp_path / "atlas.csv").set_index("metric")
    assert rows.study["old"] == other.name
    row = rows.loc["eval_return"]
    assert (row.env, row.time_limit, row.eval_time_limit, row.seeds) == ("CartPole-v1", 125, 500, 2)
    assert (row.steps, row.reward_offset) == (4096, 3)
    seeds = pd.read_csv(tmp_path / "atlas-seeds.csv").groupby("mode")
    assert seeds.eval_return.mean().tolist() == pytest.approx([row.mean_a, row.mean_b])
    assert seeds.td_error_4.count().tolist() == [2, 0]
