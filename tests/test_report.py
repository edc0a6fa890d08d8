"""Stored studies: loading them, and reporting on complete and incomplete ones."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support import TESTS, config, scalars, toy

import trunclab
from trunclab.analysis import report
from trunclab.analysis.report import write_report

FIXTURE = TESTS / "data" / "format_1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    cells = [config("env.time_limit=20", "seeds=8", truncation=s) for s in ("on", "off")]
    return trunclab.train(cells, tmp_path_factory.mktemp("study"))


@pytest.fixture
def study(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "study")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(report, "MOST_SETTINGS_DRAWN", 0)


def table(study, name):
    return pd.read_csv(study / "report" / f"{name}.csv")


def run_dir(study, mode, seed):
    return next(study.glob(f"*-{mode}-*/seed_{seed}"))


def edit_run(folder, **facts):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | facts))


def test_the_report_agrees_with_the_episodes_and_needs_no_torch(study):
    code = "import sys, trunclab.cli.report as r; r.main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, study], check=True)
    episodes = trunclab.load_study(study).episodes
    final = episodes[episodes.episode > 9].groupby(["truncation_mode", "seed"])["return"].mean()
    summary = table(study, "summary").set_index("truncation_mode")
    assert summary.final_return_mean["terminal"] == pytest.approx(final["terminal"].mean())
    assert summary.final_return_sd["terminal"] == pytest.approx(final["terminal"].std())
    row = table(study, "comparisons").set_index("metric").loc["final_return"]
    assert (row.algo, row.a, row.b, row.seeds) == ("dqn", "bootstrap", "terminal", 8)
    assert row.difference == pytest.approx((final["bootstrap"] - final["terminal"]).mean())
    assert row.ci_low <= row.difference <= row.ci_high

    names = {path.name for path in (study / "report").glob("figure*")}
    assert names == {
        f"figure-{name}.{kind}" for name in ("dqn", "seeds") for kind in ("png", "pdf")
    }
    page = (study / "report" / "index.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 2
    mean = scalars(next(study.glob("report/aggregate/*-terminal-*/mean")))["episode/return"]
    by_episode = (
        episodes[episodes.truncation_mode == "terminal"].groupby("episode")["return"].mean()
    )
    assert dict(mean) == pytest.approx(by_episode.to_dict())


def test_labels_stay_text(tmp_path):
    kwargs = ["<script>alert(1)</script> $\\frac{$", "plain"]
    trunclab.train(
        [
            toy("Breaks", "env.time_limit=5", f"truncation={s}", env={"kwargs": {"how": how}})
            for how in kwargs
            for s in ("on", "off")
        ],
        tmp_path,
    )
    first, second, *_ = sorted(tmp_path.glob("breaks*"))
    first.rename(tmp_path / "=HYPERLINK(1)")
    second.rename(tmp_path / "<script>\x1b[2J")
    assert "\x1b" not in write_report(tmp_path)
    page = (tmp_path / "report" / "index.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "'=HYPERLINK(1)" in set(table(tmp_path, "summary").cell)


def test_modes_are_compared_within_each_setting(study, no_figures):
    cells = [config("env.time_limit=15", "seeds=3", truncation=s) for s in ("on", "off")]
    trunclab.train([*cells, config("env.time_limit=15", "train.lr=0.01")], study)
    text = write_report(study)
    rows = table(study, "comparisons").query("metric == 'final_return'")
    assert dict(zip(rows.setting, rows.seeds, strict=True)) == {
        "env.time_limit=15, train.lr=0.001": 3,
        "env.time_limit=20, train.lr=0.001": 8,
    }
    assert "Only one mode has results for DQN at env.time_limit=15, train.lr=0.01" in text


def test_what_is_missing_is_named(study, no_figures):
    shutil.rmtree(run_dir(study, "terminal", 0))
    edit_run(run_dir(study, "terminal", 1), status="interrupted")
    edit_run(run_dir(study, "terminal", 2), status="failed", error="it broke")
    cut = run_dir(study, "terminal", 3) / "episodes.csv"
    cut.write_text(cut.read_text()[:150])
    (run_dir(study, "terminal", 4) / "run.json").write_text("{")
    text = write_report(study)
    assert "seed 1: unfinished (interrupted)" in text
    assert "seed 2: failed, and left out. it broke" in text
    assert f"{cut} is damaged" in text
    assert "terminal lacks seeds 0, 1, 2, 3, 4 of bootstrap" in text
    assert set(table(study, "comparisons").seeds) == {3}
    assert table(study, "summary")[["seeds", "missing"]].to_numpy().tolist() == [[8, 0], [3, 4]]
    with pytest.warns(UserWarning, match="is damaged"):
        assert list(trunclab.load_study(study).runs.status).count("damaged") == 2


def test_a_diverged_seed_counts_with_the_worst_return(study, no_figures):
    edit_run(run_dir(study, "terminal", 5), status="failed", diverged=True, error="diverged")
    assert "seed 5: diverged" in write_report(study)
    row = table(study, "seeds").query("truncation_mode == 'terminal' and seed == 5")
    assert row.final_return.item() == trunclab.load_study(study).episodes["return"].min()
    assert table(study, "summary")[["seeds", "diverged"]].to_numpy().tolist() == [[8, 0], [8, 1]]


def test_a_study_with_nothing_finished_still_reports(study):
    for folder in study.glob("*/seed_*"):
        edit_run(folder, status="queued", rows={})
    assert "unfinished (queued)" in write_report(study)
    assert table(study, "comparisons").empty


def test_without_timeouts_the_modes_were_the_same_experiment(tmp_path, no_figures):
    trunclab.train([config(truncation=switch) for switch in ("on", "off")], tmp_path)
    assert "the modes were the same experiment" in write_report(tmp_path)
    assert set(table(tmp_path, "comparisons").difference) == {0}


def test_agents_that_never_learned_are_not_called_equivalent(tmp_path, no_figures):
    short = ("env.time_limit=15", "train.warmup=500", "seeds=12")
    trunclab.train([config(*short, truncation=switch) for switch in ("on", "off")], tmp_path)
    assert "No answer: no update ran" in write_report(tmp_path)
    assert set(table(tmp_path, "comparisons").verdict) == {"no answer: no update ran"}


def test_a_threshold_that_no_run_reached_gives_no_verdict(tmp_path, no_figures):
    short = ("env.time_limit=15", "train.rounds=25", "seeds=12")
    trunclab.train([config(*short, truncation=switch) for switch in ("on", "off")], tmp_path)

    def speed_rows(threshold):
        for folder in tmp_path.glob("*/seed_*"):
            edit_run(folder, threshold=threshold)
        assert "Learning speed: no answer" not in write_report(tmp_path)
        rows = table(tmp_path, "comparisons").set_index("metric")
        return rows.loc["episodes_to_threshold"], rows.loc["area_under_curve"]

    out_of_reach, area = speed_rows(threshold=16)
    assert out_of_reach.verdict == "no answer: no run reached the threshold"
    assert pd.isna(out_of_reach.p_holm)
    assert pd.notna(area.p_holm)
    reached_at_once, _ = speed_rows(threshold=1)
    assert reached_at_once.verdict.startswith("equivalent")


def test_a_task_is_labelled_by_its_id_or_its_factory(tmp_path, no_figures):
    trunclab.train([config(), toy("Walk")], tmp_path)
    write_report(tmp_path)
    labels = set(table(tmp_path, "summary").setting)
    assert labels == {"env.id=CartPole-v1", "env.factory=toy_envs:Walk"}


def test_loading_settings_from_a_folder_that_is_no_run_says_so(study):
    with pytest.raises(trunclab.TrunclabError, match="is not a run"):
        trunclab.load_config(study)


def test_one_seed_gives_no_verdict(tmp_path):
    trunclab.train(
        [config("env=two_goals", "seeds=1", "eval.every=4", truncation=s) for s in ("on", "off")],
        tmp_path,
    )
    assert "One seed gives no interval" in write_report(tmp_path)
    assert set(table(tmp_path, "comparisons").verdict) == {"inconclusive, one seed cannot tell"}
    assert {"figure-dqn-values.png", "figure-dqn-error.png"} <= {
        p.name for p in tmp_path.glob("report/*")
    }


def test_files_saved_again_on_windows_read_the_same(study):
    before = trunclab.load_study(study)
    for path in study.glob("*/seed_0/*"):
        if path.suffix in (".csv", ".json", ".yaml"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    for old, new in zip(before, trunclab.load_study(study), strict=True):
        pd.testing.assert_frame_equal(old, new)


def test_loading_imports_nothing_that_files_name(study, tmp_path, monkeypatch, no_figures):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    for path in study.glob("*/seed_*/config.yaml"):
        path.write_text(
            path.read_text()
            .replace("CartPole-v1", "planted:X-v0")
            .replace("trunclab.envs.rewards", "planted")
        )
    write_report(study)
    assert trunclab.load_policy(run_dir(study, "terminal", 0)).act([0, 0, 0, 0]) in (0, 1)
    assert "planted" not in sys.modules


def test_a_damaged_model_is_named(study):
    path = run_dir(study, "terminal", 0) / "model.pt"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(trunclab.TrunclabError, match=r"model\.pt is damaged"):
        trunclab.load_policy(path.parent)


def test_a_newer_format_is_refused(study):
    edit_run(run_dir(study, "terminal", 0), format=3)
    for load, path in (
        (trunclab.load_study, study),
        (trunclab.load_policy, run_dir(study, "terminal", 0)),
    ):
        with pytest.raises(trunclab.TrunclabError, match=r"has format 3.*upgrade trunclab"):
            load(path)


def test_the_stored_study_of_format_1_opens_whole(tmp_path):
    """Never regenerate this fixture: it stands for what users already have."""
    study = shutil.copytree(FIXTURE, tmp_path / "study")
    runs, episodes = trunclab.load_study(study)
    assert list(runs.status) == ["done"] * 4
    assert len(episodes) == 4 * 60
    assert set(episodes["return"]) == {5}
    assert len(trunclab.load_table(study, "values")) == 4
    for run in runs.itertuples():
        expected = 2 if run.truncation_mode == "bootstrap" else 1 / (1 - 0.5 * 0.8)
        assert trunclab.load_policy(run.path).q_values(0) == pytest.approx(expected, abs=0.08)
        assert trunclab.load_config(run.path).cell == run.cell
        assert len(scalars(run.path)["episode/return"]) == 60
    write_report(study)
    assert list(table(study, "summary").final_return_mean) == [5, 5]


def test_when_every_run_diverged_there_is_no_answer(study, no_figures):
    for folder in study.glob("*/seed_*"):
        edit_run(folder, status="failed", diverged=True, error="diverged")
    assert "No answer: every run diverged" in write_report(study)


def test_an_old_episode_is_no_final_score(tmp_path, no_figures):
    trunclab.train(toy("Counter", "env.time_limit=30"), tmp_path)  # 48 steps
    assert "no training episode ended in the last fifth" in write_report(tmp_path)
    summary = table(tmp_path, "summary")
    assert (summary.final_return_mean.isna().item(), summary.eval_return_mean.item()) == (True, 30)


def test_the_order_of_kwargs_does_not_matter(tmp_path, no_figures):
    kwargs = ["+env.kwargs.terminate_at=3", "+env.kwargs.truncate_at=9"]
    trunclab.train(toy("Counter", *kwargs, "seed=0"), tmp_path)
    trunclab.train(toy("Counter", *kwargs[::-1], "seed=1"), tmp_path)
    write_report(tmp_path)
    assert list(table(tmp_path, "summary").seeds) == [2]
