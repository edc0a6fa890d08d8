"""Stored files: what was added later, and what was damaged."""

import json
import shutil

import numpy as np
import own_code
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import TESTS, config

import trunclab
from trunclab.results import files


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(TESTS / "data" / "format_1", tmp_path / "study")


def first_run(study):
    return min(study.glob("*/seed_0"))


@settings(max_examples=20)
@given(arrays(float, (3, 3), elements=st.sampled_from([np.nan, -np.inf, 0.0, -1.5e-9, 123.25])))
def test_a_table_reads_back_and_every_cut_is_seen(tmp_path_factory, measured):
    folder = tmp_path_factory.mktemp("run")
    rows = np.hstack([np.ones((3, 3)), np.zeros((3, 6)), measured])
    table = files.Table((*files.TABLES["training"], "mine", "a, b", "Nan"), rows)
    record = {"rows": {"training": 3}}
    record["bytes"] = {"training": files.write_table(folder, "training", table)}
    whole = (folder / "training.csv").read_bytes()
    for saved in (whole, whole[:-1], b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n\r\n")):
        (folder / "training.csv").write_bytes(saved)
        read = files.read_table(folder, "training", record)
        assert read.columns == table.columns
        np.testing.assert_array_equal(read.rows, rows)
    for size in range(len(whole) - 40, len(whole) - 1):
        (folder / "training.csv").write_bytes(whole[:size])
        with pytest.raises(files.DamagedFile):
            files.read_table(folder, "training", record)


@pytest.mark.parametrize("name", ["evaluations.csv", "training.csv", "episodes.csv"])
def test_a_cut_table_is_named_whichever_is_asked_for(old, name):
    path = first_run(old) / name
    path.write_bytes(path.read_bytes().rpartition(b",")[0][:-1])
    with pytest.warns(UserWarning, match=f"{path} is damaged"):
        assert list(trunclab.load_study(old).runs.status) == ["damaged", "done", "done", "done"]


@pytest.mark.parametrize("kept", [None, 1000])
def test_a_lost_model_is_named_and_its_tables_still_count(old, kept):
    path = first_run(old) / "model.pt"
    path.write_bytes(path.read_bytes()[:kept]) if kept else path.unlink()
    with pytest.warns(UserWarning, match=f"{path} is missing or damaged"):
        assert set(trunclab.load_study(old).runs.status) == {"done"}


def test_metrics_that_only_some_runs_have_are_empty_in_the_others(old):
    path = first_run(old) / "training.csv"
    path.write_text("round,env_steps,updates,loss,entropy\n1,5,0,0.5,0.25\n")
    record = json.loads((path.parent / "run.json").read_text())
    record["rows"]["training"] = 1
    (path.parent / "run.json").write_text(json.dumps(record))
    table = trunclab.load_table(old, "training")
    assert list(table.loc[0, ["round", "loss", "entropy"]]) == [1, 0.5, 0.25]
    assert list(table.entropy.notna()) == list(table.epsilon.isna()) == [True] + [False] * 180


def test_old_runs_have_later_settings_at_their_defaults(old):
    stored = trunclab.load_config(first_run(old))
    assert (stored.cell, stored.train.envs) == (first_run(old).parent.name, 1)
    trunclab.train(config("seeds=1", "allow_source_change=true"), old)
    runs = trunclab.load_study(old).runs
    for key, default in {"train.envs": 1, "algo.agent": "dqn", "fast": True}.items():
        assert list(runs[key]) == [default] * 5


def test_the_stored_study_of_format_2_opens_whole():
    """Never regenerate this fixture: it stands for what users already have."""
    stored = TESTS / "data" / "format_2"
    runs, episodes = trunclab.load_study(stored)
    assert list(runs.status) == ["done"] * 3
    assert episodes.groupby("algo").size().to_dict() == {"dqn": 60, "ppo": 60, "sac": 6}
    assert {"kl", "temperature"} <= set(trunclab.load_table(stored, "training"))
    assert [trunclab.load_config(path).cell for path in runs.path] == list(runs.cell)
    dqn, ppo, sac = map(trunclab.load_policy, runs.path)
    assert [dqn.value(0), ppo.value(0)] == pytest.approx([2, 2], abs=1e-3)
    assert [sac.value([1, 0, 0.5]), *sac.act([1, 0, 0.5])] == pytest.approx([-0.396, 0.921], 1e-3)


def test_format_2s_own_layers_convolutions_and_joint_actions_answer_as_they_did():
    """The values are those that the release gave."""
    own, joint = sorted((TESTS / "data" / "format_2_layouts").glob("*/seed_0"))
    policy = trunclab.load_policy(own, network=own_code.Regularised)
    assert policy.value(0) == pytest.approx(0.660727, 1e-5)
    picture = np.random.default_rng(0).integers(256, size=(12, 12, 3)).astype("u1")
    policy = trunclab.load_policy(joint)
    assert [policy.value(picture), *policy.act(picture)] == pytest.approx([0.827824, 1, 2], 1e-5)


def test_the_stored_study_of_format_3_opens_whole():
    runs, episodes = trunclab.load_study(TESTS / "data" / "format_3")
    assert list(runs.status) == ["done"] * 3
    assert episodes.groupby("algo").size().to_dict() == {"dqn": 19, "ppo": 4, "td3": 2}
    assert [trunclab.load_config(path).cell for path in runs.path] == list(runs.cell)
    dqn, ppo, td3 = map(trunclab.load_policy, runs.path)
    found = [dqn.value(0), *ppo.act([1, 0, 0.5]), td3.value([1, 0, 0.5]), *td3.act([1, 0, 0.5])]
    assert found == pytest.approx([0.539728, 0.074771, -4.434118, 0.908174], 1e-4)
