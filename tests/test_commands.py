"""The commands."""

import os
import shlex
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import imageio.v2 as imageio
import pandas as pd
import pytest
import submitit
import yaml
from PIL import Image
from support import QUICK, ROOT, SHORT, TESTS, command, config, results, train

import trunclab
from trunclab import analysis
from trunclab.analysis import report
from trunclab.cli import sweep, watch
from trunclab.cli import train as train_command
from trunclab.results.files import read_study


def test_the_grid_runs_in_parallel_and_repeats_exactly(tmp_path):
    grid = ["-m", "algo=dqn,ddqn,dueling,d3qn", "truncation=on,off", "seed=0,1"]
    status, output = command(*grid, *QUICK, cwd=tmp_path)
    assert status == 0, output
    (out,) = tmp_path.glob("outputs/*")
    assert f"tensorboard --logdir outputs/{out.name}" in output
    assert list(pd.read_csv(out / "report" / "summary.csv").seeds) == [2] * 8
    assert len(list(out.glob("report/figure-*.pdf"))) == 2
    cells = [trunclab.load_config(run) for run in out.glob("*/seed_*")]
    assert results(trunclab.train(cells, tmp_path / "again")) == results(out)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command in this process, without its report."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", *QUICK, *arguments])
        monkeypatch.setattr(sweep, "studies", [])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        with pytest.raises(SystemExit) as stop:
            train_command.main()
        return stop.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(report, "write_report", lambda out: "the verdict")
    return run


def test_a_search_skips_what_cannot_run_and_never_ranks_old_code_against_new(cli, tmp_path):
    (tmp_path / "searched.py").write_text("def pay(step): return 1.0")
    search = [
        *("experiment=search", "seeds=2", "hydra.launcher.n_jobs=1", "hydra.sweeper.n_trials=4"),
        *("hydra.sweeper.storage=sqlite:///a/trials.db", "hydra.sweeper.study_name=mine"),
        *("reward.function=searched:pay", "train.buffer_size=choice(10,1000)"),
    ]
    status, output = cli(*search, "out=a")
    assert status == 0, output
    means = trunclab.load_table("a", "evaluations").groupby("cell")["return"].mean()
    best = yaml.safe_load((tmp_path / "a" / "optimization_results.yaml").read_text())
    assert 0 < output.count("Skipped a trial: train.buffer_size=10") == 4 - len(means)
    assert best["best_value"] == pytest.approx(means.max())
    assert f"train.lr={best['best_params']['train.lr']}" in output

    (tmp_path / "searched.py").write_text("def pay(step): return 2.0")
    for again in (["out=b"], ["out=a", "hydra.sweeper.storage=null"]):
        status, output = cli(*search, *again)
        assert (status, "searched has changed" in output) == (2, True)


def test_a_search_tries_the_settings_of_its_algorithm(cli, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "QUICK", SHORT)
    small = ["seeds=1", "hydra.launcher.n_jobs=1", "hydra.sweeper.n_trials=3", "train.collect=16"]
    status, output = cli("experiment=search", "algo=ppo", *small)
    assert (status, "Skipped" in output, "ppo.epochs=" in output) == (0, False, True), output


def test_auto_grows_a_study_that_two_commands_built(cli):
    words = ["env=gym", "env.id=CartPole-v1", "compare=algo", "hydra.launcher.n_jobs=1", "out=a"]
    words += ["train.rounds=60", "train.lr=0.01"]
    assert cli("algo=dqn", "seeds=3", *words)[0] == 0
    assert cli("algo=ddqn", "seeds=auto", "max_seeds=10", *words)[0] == 0
    assert list(trunclab.load_study("a").runs.groupby("algo").size()) == [10, 10]


def test_auto_imports_no_code_that_only_a_stored_cell_names(cli):
    words = ["compare=train.loss", "hydra.launcher.n_jobs=1", "out=a"]
    assert cli("train.loss=own_code:squared", "seeds=3", *words)[0] == 0
    status, output = cli("seeds=auto", "max_seeds=10", *words)
    assert (status, "uses own_code:squared; sweep both in one command" in output) == (2, True)


def test_a_crash_in_the_commands_own_process_is_shown_and_a_rerun_sets_it_apart(tmp_path):
    task = ["env=gym", "env.factory=fragile_envs:Fragile", "env.time_limit=4", *QUICK, "seeds=2"]
    task += ["+env.kwargs={how:segfault,seed:${seed}}", "hydra.launcher.n_jobs=1", "out=a"]
    status, output = command(*task, cwd=tmp_path)
    assert (status, "fragile_envs.py" in output) == (-signal.SIGSEGV, True)
    status, output = command(*task, cwd=tmp_path)
    assert (status, "seed 1: its process died of SIGSEGV" in output) == (1, True)
    assert list(trunclab.load_study(tmp_path / "a").runs.status) == ["done", "failed"]


def test_a_search_in_which_nothing_can_run_is_refused(cli):
    status, output = cli("experiment=search", "hydra.sweeper.n_trials=2", "train.gamma=2")
    assert (status, "train.gamma=2: must be" in output, "Best" in output) == (2, True, False)


def test_jobs_run_the_settings_that_were_checked(cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "x.yaml").write_text("# @package _global_\ntrain: {lr: 0.002}")
    (tmp_path / "editor.py").write_text(
        "def pay(step):\n    open('experiment/x.yaml', 'w').write('broken: [')\n    return 1.0"
    )
    words = ["experiment=x", "reward.function=editor:pay", "truncation=on,off", "seeds=2"]
    assert cli("--config-dir=.", *words, "hydra.launcher.n_jobs=2", "out=a")[0] == 0
    runs = trunclab.load_study("a").runs
    assert list(zip(runs.status, runs["train.lr"], strict=True)) == [("done", 0.002)] * 4


def test_a_clusters_dead_task_is_named_and_no_other_is_sent_again(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [TESTS, ROOT / "src"])))
    task = ["env=gym", "env.factory=fragile_envs:Fragile", "env.time_limit=4"]
    task += ["+env.kwargs={how:segfault,seed:${seed}}"]
    sharded = ["hydra/launcher=submitit_local", "seeds=2", "seeds_per_job=1"]
    status, output = cli(*task, *sharded, "out=far")
    assert (status, "seed 1: its task died" in output) == (1, True), output
    assert len(list(tmp_path.glob("far/.submitit/*/*submitted.pkl"))) == 2
    train(tmp_path / "near", config(*task, "seeds=1"))
    assert results(tmp_path / "near") == results(tmp_path / "far")


def test_without_a_sweeper_it_is_a_study_all_the_same(cli):
    status, output = cli("hydra.mode=RUN", "seeds=1", "hydra.launcher.n_jobs=1", "out=a")
    assert (status, "the verdict" in output) == (0, True)


def test_seeds_are_added_where_they_are_wanted_until_none_are(cli, monkeypatch):
    def wanted_seeds(out, cells, max_seeds):
        asked.append(
            (len(list(out.glob("*/seed_*/model.pt"))), max_seeds, read_study(out)["compare"])
        )
        return {cells[0]: 10, cells[1]: min(10 + len(asked), 12)}

    asked = []
    monkeypatch.setattr(analysis, "wanted_seeds", wanted_seeds, raising=False)
    words = ["algo=dqn,ddqn", "hydra.launcher.n_jobs=1", "train.rounds=2", "out=a b"]
    assert cli("seeds=auto", "max_seeds=40", "compare=algo", "claims=Speed", *words)[0] == 0
    assert asked == [(20, 40, "algo"), (21, 40, "algo"), (22, 40, "algo")]
    assert cli("seeds=3", "margin=4", *words)[0] == 0
    command = shlex.join(["python", "train.py", *QUICK, "margin=4", *words])
    question = {"compare": "algo", "claims": ["speed"], "margin": 4}
    assert read_study(Path("a b")) == question | {"command": command}
    assert "claims=sped: must be stability" in cli("claims=sped", *words)[1]
    assert "compare=algoo: must be a setting" in cli("compare=algoo", *words)[1]


def test_the_wheel_finds_its_configs_and_the_users_module_from_another_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "work" / "conf" / "env").mkdir(parents=True)
    (tmp_path / "work" / "mine.py").write_bytes((ROOT / "tests" / "toy_envs.py").read_bytes())
    (tmp_path / "work" / "conf" / "env" / "walk.yaml").write_text("id: mine:Walk-v0\n")
    script = tmp_path / "script.py"
    script.write_text(
        "from trunclab.cli.train import CONF, main\nassert 'site' in CONF.parts\nmain()"
    )
    arguments = ["--config-dir=conf", "env=walk", "seeds=1", "train.rounds=20", "out=study"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(
        [sys.executable, script, *arguments], cwd=tmp_path / "work", env=environment, check=True
    )
    assert list(trunclab.load_study(tmp_path / "work" / "study").runs["env.id"]) == ["mine:Walk-v0"]


@pytest.mark.parametrize("env", ["cartpole", "two_goals", "minatar"])
def test_watch_records_a_gif_and_a_video(tmp_path, monkeypatch, env):
    run = train(tmp_path, config(f"env={env}", "seeds=1", "env.time_limit=3"))[0]
    for extra in ([], ["-o", str(tmp_path / "film.mp4")]):
        monkeypatch.setattr(sys, "argv", ["trunclab-watch", str(run), "--episodes=2", *extra])
        watch.main()
    with Image.open(run / "policy.gif") as gif:
        assert gif.n_frames > 1
        assert len(gif.convert("RGB").getcolors()) > 2
    with imageio.get_reader(tmp_path / "film.mp4") as video:
        assert video.count_frames() == 8
