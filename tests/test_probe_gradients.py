"""The probe reads planted targets from a PyTorch script that it is not allowed to edit."""

import json
import sys
import time
from contextlib import chdir
from pathlib import Path

import pytest

import trunclab
from trunclab.harness.launch import harness
from trunclab.probe import wording
from trunclab.probe.launch import VARIABLES
from trunclab.probe.result import ProbeResult
from trunclab.probe.rows import Unreadable
from trunclab.probe.twins import Twins

LEARNER = Path(__file__).with_name("torch_learner.py")
TIMEOUT_TARGETS = {
    "bootstrap": "r + 0.97 V(s')",
    "terminal": "r",
    "last_value": "r + 0.97 V(s)",
    "leak": "r + 0.97 V(next episode)",
    "drop": "never learned from",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """All cases are forked from one process, as importing torch takes longer than they do."""
    file = tmp_path_factory.mktemp("settings") / "settings.json"
    folder = tmp_path_factory.mktemp("empty") / "parent/folder"  # each run links its neighbours
    folder.mkdir(parents=True)
    with chdir(folder):
        launching = harness(VARIABLES)
        launcher = launching.__enter__()
    twins = Twins(launcher, [sys.executable, str(LEARNER), str(file)], lambda _: time.sleep(0.01))

    def read(**settings):
        file.write_text(json.dumps(settings))
        return twins.verdict()

    yield read
    launching.__exit__(None, None, None)


def parts(verdict):
    return verdict.timeouts, verdict.terminations, verdict.both_flags


@pytest.mark.parametrize("mode", TIMEOUT_TARGETS)
def test_each_mode_has_its_formula(read, mode):
    found = read(mode=mode, loss="smooth_l1_loss")
    assert (*parts(found), found.discount) == (mode, "right", "right", 0.97)
    assert [*found.targets.values()] == ["r + 0.97 V(s')", TIMEOUT_TARGETS[mode], "r", "r"]
    assert found.faults == found.notes == ()


@pytest.mark.parametrize(
    ("learner", "mode", "ordinary"),
    [
        ("gae", "bootstrap", "r + 0.97 (0.1 V(s') + 0.9 target')"),
        ("gae", "last_value", "r + 0.97 (0.1 V(s') + 0.9 target')"),
        ("reinforce", "terminal", "r + 0.97 target'"),
        ("c51", "bootstrap", "r + gamma V(s')"),
        ("c51", "last_value", "r + gamma V(s')"),
    ],
)
def test_other_kinds_of_learner(read, learner, mode, ordinary):
    found = read(learner=learner, mode=mode)
    assert (*parts(found), found.faults) == (mode, "right", "right", ())
    assert found.targets["ordinary"] == ordinary


@pytest.mark.parametrize(
    ("settings", "expected", "faults"),
    [
        ({"flags": "truncated"}, "bootstrap right fault", ()),
        ({"flags": "unmasked"}, "bootstrap fault fault", ()),
        ({"gamma": 1}, "bootstrap right right", ("no_discount",)),
        ({"gamma": 0.9999}, "bootstrap right right", ()),
        ({"reward": "-r"}, "bootstrap right right", ("flipped",)),
        ({"reward": "previous"}, "bootstrap right right", ("shifted",)),
        ({"gamma": 0}, "terminal right right", ("no_future",)),
        ({"mode": "twice"}, "bootstrap right right", ("twice",)),
        ({"phantom": True}, "leak right right", ("autoreset",)),
        ({"flags": "ignored"}, "ignored right right", ("steps_on",)),
        ({"skips_endings": True}, "drop fault fault", ("final_rewards",)),
    ],
    ids=str,
)
def test_planted_faults(read, settings, expected, faults):
    found = read(**settings)
    assert (" ".join(parts(found)), found.faults) == (expected, faults)
    result = ProbeResult(**vars(found))
    assert bool(result) == (settings == {"gamma": 0.9999})
    assert all(wording.FAULTS[fault][:20] in str(result) for fault in faults)


@pytest.mark.parametrize(
    ("settings", "notes", "termination"),
    [
        ({"detaches": False}, ("through_target",), "r"),
        ({"reward": "(r + 8) / 8"}, ("offset",), "(r + 8)"),
        ({"reward": "-100 if terminated else r", "loss": "huber_loss"}, ("own_reward",), "c"),
        ({"reward": "-1 if terminated else r", "learner": "gae"}, ("own_reward",), "c"),
        ({"detaches": False, "has_target_network": True}, (), "r"),
        ({"reward": "r / 1e5"}, (), "r"),
        ({"reward": "r + after[0]"}, (), "r"),
    ],
    ids=str,
)
def test_oddities_that_are_no_faults(read, settings, notes, termination):
    found = read(**settings)
    assert (*parts(found), found.discount) == ("bootstrap", "right", "right", 0.97)
    assert (found.faults, found.notes, found.targets["termination"]) == ((), notes, termination)


def test_the_rows_of_an_undetached_target_are_not_taken_for_an_autoreset(read):
    found = read(reward="-9 if terminated or truncated else r", detaches=False)
    assert (*parts(found), found.faults) == ("bootstrap", "right", "right", ())


@pytest.mark.parametrize("learner", ["reinforce", "gae"])
def test_standardised_returns_with_a_final_penalty_are_not_taken_for_a_shift(read, learner):
    penalty = "-1 if terminated or truncated else r"
    found = read(learner=learner, mode="terminal", standardises=True, reward=penalty)
    assert (*parts(found), found.faults) == ("terminal", "right", "right", ())
    assert found.discount is None


def test_a_script_that_counts_to_the_real_limit_is_judged_at_it(read):
    found = read(flags="count")
    assert (*parts(found), found.notes) == ("bootstrap", "right", "fault", ("real_limit",))


def test_a_script_with_a_shorter_limit_of_its_own_is_judged_at_that(read):
    found = read(own_limit=20)
    assert (*parts(found), found.notes) == ("bootstrap", "right", "right", ("own_limit",))


def test_it_abstains_where_the_loss_is_flat_or_mixes_rows(read):
    found = read(loss="clipped", reward="-100 if terminated else r")
    assert (*parts(found), found.faults) == ("bootstrap", "unknown", "unknown", ())
    with pytest.raises(Unreadable, match="mixed"):
        read(broadcasts=True)


def test_a_learner_that_only_imports_torch_is_soon_taught_instead(tmp_path, monkeypatch):
    def train(env_id):
        __import__("torch")
        from toy_learners import Learner, gym

        Learner(mode="terminal", epsilon=0.4, lr=0.2, steps=-1).train(gym.make(env_id))

    monkeypatch.chdir(tmp_path)
    result = trunclab.run_probe(train, env="table_env")
    assert (*parts(result), result.unread) == ("terminal", "right", "right", None)


def test_a_function_is_read_and_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pt").write_text("a week's training")
    result = trunclab.run_probe(lambda: __import__("torch_learner").train())
    assert result, result
    assert str(result).splitlines()[2:4] == ["both flags: right", "discount: 0.97"]
    assert result.task_id == "CartPole-v1"
    assert {x.name: x.read_text() for x in tmp_path.iterdir()} == {"model.pt": "a week's training"}
