"""The commands, as whole processes."""

import os
import subprocess
import sys
import zipfile

import imageio.v2 as imageio
import pandas as pd
import pytest
import yaml
from PIL import Image
from support import QUICK, ROOT, command, config, results, train

import trunclab
from trunclab.cli import watch


def test_the_grid_runs_in_parallel_and_repeats_exactly(tmp_path):
    grid = ["-m", "algo=dqn,ddqn,dueling,d3qn", "truncation=on,off", "seed=0,1"]
    status, output = command(*grid, *QUICK, cwd=tmp_path)
    assert status == 0, output
    (out,) = tmp_path.glob("outputs/*")
    assert f"tensorboard --logdir outputs/{out.name}" in output
    assert list(pd.read_csv(out / "report" / "summary.csv").seeds) == [2] * 8
    assert len(list(out.glob("report/figure-*.pdf"))) == 6
    cells = [trunclab.load_config(run) for run in out.glob("*/seed_*")]
    assert results(trunclab.train(cells, tmp_path / "again")) == results(out)


def test_optuna_maximises_the_mean_over_seeds(tmp_path):
    search = [
        "experiment=search",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.n_jobs=1",
        "hydra.launcher.n_jobs=1",
    ]
    status, output = command(*search, *QUICK, f"out={tmp_path}")
    assert status == 0, output
    means = trunclab.load_table(tmp_path, "evaluations").groupby("cell")["return"].mean()
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    assert len(means) == 3
    assert best["best_value"] == pytest.approx(means.max())
    assert f"train.lr={best['best_params']['train.lr']}" in output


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
