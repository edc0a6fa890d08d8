"""The quick part of scripts/proving-ground: whole runs at the defaults, on one seed."""

import pytest
from support import ROOT

import trunclab
from trunclab.analysis import report


@pytest.mark.parametrize(
    ("task", "algo"),
    [("wage", "dqn"), ("wage_in_mills", "ppo"), ("toll", "sac")],
)
def test_the_defaults_get_the_right_scores(tmp_path, monkeypatch, task, algo):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "lib")
    monkeypatch.setattr(report, "MOST_GROUPS_DRAWN", 0)
    from proving_ground import prove

    assert prove(task, algo, tmp_path, seeds=1, workers=1)[1] == []


def test_nothing_damps_a_timeouts_error(tmp_path):
    """Double DQN, because the highest of two noisy estimates adds about 10%."""
    words = ("env=gym", "env.id=trunclab/Endless-v0", "env.time_limit=200", "algo=ddqn")
    trunclab.train(trunclab.make_config(*words, "truncation=off", "seeds=2"), tmp_path)
    final = trunclab.load_table(tmp_path, "evaluations").groupby("seed").last()
    assert list(final.value_predicted) == pytest.approx([66.9] * 2, rel=0.03)
