"""The quick part of scripts/proving-ground: whole runs at the defaults, on one seed."""

import pytest
from support import ROOT

import trunclab
from trunclab.analysis import report


def test_the_defaults_get_the_right_scores(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "lib")
    monkeypatch.setattr(report, "MOST_GROUPS_DRAWN", 0)
    from proving_ground import prove

    assert prove("wage", "dqn", tmp_path, seeds=1, workers=1)[1] == []


def test_nothing_damps_a_timeouts_error(tmp_path):
    """Double DQN, because the highest of two noisy estimates adds about 10%."""
    words = ("env=gym", "env.id=trunclab/Endless-v0", "env.time_limit=200", "algo=ddqn")
    trunclab.train(trunclab.make_config(*words, "truncation=off", "seeds=1"), tmp_path)
    final = trunclab.load_table(tmp_path, "evaluations").groupby("seed").last()
    assert list(final.value_predicted) == pytest.approx([66.9], rel=0.03)
