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
        assert config.max_seeds <= TUNING_SEEDS_START
        for mode in atlas.DESIGN["modes"][study.modes][1:]:
            designed.append((study.name, mode))
            row = rows.loc[study.name, mode]
            assert (row.env, row.time_limit, row.gamma, row.loss, row.buffer_size) == (
                *(config.env.id, config.env.time_limit),
                *(config.train.gamma, config.train.loss, config.train.buffer_size),
            )
            assert row.seeds <= config.max_seeds
            assert row.outcome == "no answer" or row.margin == pytest.approx(config.margin)
    assert sorted(rows.index) == sorted(designed)


def test_outcomes_and_the_rule_by_hand(atlas):
    columns = ["b", "timeout_fraction_b", "gamma", "verdict", "is_equivalent", "kind"]
    cases = [
        ("terminal", 0.9, 0.99, "higher", False, "goal"),  # at risk, and worse
        ("leak", 0.9, 0.99, "higher", True, "goal"),  # at risk, but by too little
        ("terminal", 0.9, 0.95, "lower", False, "goal"),  # ten horizons
        ("terminal", 0.4, 0.99, "inconclusive, about", False, "goal"),
        ("drop", 0.9, 0.99, "no answer: nothing was learned", None, "goal"),
        ("time_aware", 0.9, 0.99, "higher", False, "goal"),
        ("terminal", 0.9, 0.99, "lower", False, "deadline"),
    ]
    table = pd.DataFrame(cases, columns=columns).assign(
        metric="eval_return", role="test", time_limit=200, difference=30, ci_high=40, span=200
    )
    greedy = atlas.outcomes(table)
    assert (greedy.cost[0], greedy.radius[0]) == (15, 5)
    score = importlib.import_module("atlas_rule").score(greedy)
    assert list(score) == ["worse", "better", "same", "open", "no answer"]
    assert score.to_numpy().tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 1, 1]]
    assert atlas.summary(greedy).startswith("5 of 7 ")


def test_a_slice_trains_and_draws_in_its_own_folder(atlas, tmp_path, monkeypatch):
    tiny = atlas.Study("cartpole", "ppo", 125, "two", max_seeds=2, words="train.rounds=2")
    monkeypatch.setattr(atlas, "studies", lambda: [tiny, atlas.Study("maze", "", 1, "two", 2)])
    monkeypatch.setattr(sys, "argv", ["atlas", "cartpole-*", "--out", str(tmp_path)])
    atlas.main()
    rows = pd.read_csv(tmp_path / "atlas.csv").set_index("metric")
    row = rows.loc["eval_return"]
    assert (row.env, row.time_limit, row.eval_time_limit, row.seeds) == ("CartPole-v1", 125, 500, 2)
    assert set(pd.read_csv(tmp_path / tiny.name / "report/comparisons.csv")) < {*rows, "metric"}
    assert (tmp_path / "atlas.png").exists()
