"""Interrupted, killed and continued studies equal untouched ones."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import users_tasks
from support import ROOT, config, results, scalars, start, toy, train, users
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import trunclab
from trunclab.errors import Abandoned
from trunclab.results.events import EventFile
from trunclab.results.files import study_lock
from trunclab.training.evaluate import Evaluator
from trunclab.training.trainer import Trainer

PPO = ["algo=ppo", "train.envs=2", "train.collect=10", "train.batch_size=5", "ppo.epochs=2"]
SHORT = [
    "train.rounds=30",
    "train.gamma=0.5",
    "env.time_limit=7",
    "eval.every=9",
]


def interrupt(out, settings, after_round, monkeypatch):
    play_round = Trainer.play_round

    def stop_there(trainer):
        metrics = play_round(trainer)
        if trainer.done + 1 == after_round:
            signal.raise_signal(signal.SIGINT)
            trainer.control.stopping = True
        return metrics

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "play_round", stop_there)
        with pytest.raises(KeyboardInterrupt, match="To continue"):
            trunclab.train(settings, out)


def assert_same_study(one, other):
    assert results(one) == results(other)
    for run in one.glob("*/seed_*"):
        assert scalars(run) == scalars(other / run.relative_to(one))
    assert not list(one.glob("*/*/checkpoint*")) + list(other.glob("*/*/checkpoint*"))


@pytest.mark.parametrize(
    "settings",
    [
        config("train.rounds=30", "eval.every=10", "train.gamma=0.5"),
        config(
            "env=acrobot",
            "replay=prioritized",
            "train.n_step=3",
            "train.rounds=30",
            "train.buffer_size=64",
            "env.time_limit=50",
            "train.gamma=0.5",
        ),
        toy(
            "Unpicklable",
            "env.time_limit=25",
            "train.rounds=30",
            "train.warmup=10",
            "truncation_mode=drop",
            "train.gamma=0.5",
        ),
        config(
            "env=lunarlander",
            "train.rounds=30",
            "train.gamma=0.5",
            "eval.time_limit=20",
            "env.time_limit=100",
        ),
        config(
            "env=minatar",
            "train.rounds=30",
            "env.frame_stack=2",
            "train.gamma=0.5",
            "env.time_limit=30",
        ),
        toy("GlobalRandom", "env.time_limit=25", "train.rounds=30", "train.gamma=0.5"),
        users("lives", "train.rounds=30", "eval.every=9"),
        users("own_normalizer", *PPO, *SHORT),
        config("env=pendulum", *PPO, *SHORT),
        toy("Walk", *PPO, *SHORT),
        config(
            "env=pendulum",
            "algo=sac",
            "train.collect=4",
            "train.batch_size=8",
            "train.warmup=9",
            *SHORT,
        ),
        config("env=maze", "algo=tabular", "train.collect=4", "train.buffer_size=64", *SHORT),
    ],
    ids=[
        *("cartpole", "prioritized", "unpicklable", "box2d", "minatar", "global random"),
        *("lives", "own normaliser", "ppo", "ppo through gymnasium", "sac", "tabular"),
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, settings):
    train(tmp_path / "whole", settings)
    interrupt(tmp_path / "cut", settings, 10, monkeypatch)
    assert set(trunclab.load_study(tmp_path / "cut").runs.status) == {"interrupted"}
    # One seed gets ahead, so the two resume from different rounds.
    interrupt(tmp_path / "cut", replace(settings, seeds=(1,)), 21, monkeypatch)
    train(tmp_path / "cut", settings)
    assert_same_study(tmp_path / "whole", tmp_path / "cut")


def test_a_run_that_cannot_be_restored_starts_again(tmp_path, monkeypatch):
    settings = users("NoisyCurriculum", "env.time_limit=5", "train.rounds=20", "seeds=1")
    interrupt(tmp_path, settings, 15, monkeypatch)
    train(tmp_path, settings)
    runs, episodes = trunclab.load_study(tmp_path)
    assert "started again" in runs.notes[0][0]
    assert list(episodes["return"].round()) == [5] * 10 + [10] * 6


@pytest.mark.parametrize(
    ("task", "most"),
    [
        ("Counted", 7),
        ("counted_under_stock_wrappers", 14),
        ("CountedCurriculum", 500),
        ("CurriculumOnItsClass", 500),
    ],
)
def test_a_resume_replays_the_history_only_of_a_task_that_keeps_it(
    tmp_path, monkeypatch, task, most
):
    settings = users(task, "env.time_limit=7", "train.rounds=101", "seeds=1")
    train(tmp_path / "whole", settings)
    interrupt(tmp_path / "cut", settings, 100, monkeypatch)
    restore, replayed = Trainer.restore, []

    def counting(stack):
        users_tasks.STEPS.clear()
        lost = restore(stack)
        replayed.append(len(users_tasks.STEPS))
        return lost

    monkeypatch.setattr(Trainer, "restore", counting)
    train(tmp_path / "cut", settings)
    assert most // 7 <= replayed[0] <= most
    assert_same_study(tmp_path / "whole", tmp_path / "cut")


def test_a_stop_in_the_final_evaluation_loses_nothing(tmp_path, monkeypatch):
    settings = users("own_normalizer", "algo=ppo", "train.collect=40", "train.gamma=0.5")
    train(tmp_path / "whole", settings)

    def stop(evaluator, *_):
        signal.raise_signal(signal.SIGINT)
        raise Abandoned

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "_values", stop)
        with pytest.raises(KeyboardInterrupt):
            trunclab.train(settings, tmp_path / "cut")
    assert list(trunclab.load_study(tmp_path / "cut").runs.rounds) == [12, 12]
    train(tmp_path / "cut", settings)
    assert_same_study(tmp_path / "whole", tmp_path / "cut")


def test_a_damaged_checkpoint_is_named_and_its_run_starts_again(tmp_path, monkeypatch, caplog):
    train(tmp_path / "whole", config())
    interrupt(tmp_path / "cut", config(), 6, monkeypatch)
    path = next(tmp_path.glob("cut/*/seed_1/checkpoint.npz"))
    path.write_bytes(path.read_bytes()[:5000] + bytes(100) + path.read_bytes()[5100:])
    train(tmp_path / "cut", config())
    assert f"{path} is damaged" in caplog.text
    assert_same_study(tmp_path / "whole", tmp_path / "cut")


def test_more_seeds_train_only_the_new_ones_and_other_settings_make_another_cell(tmp_path):
    first = train(tmp_path, config())[0]
    stamps = {path: path.stat().st_mtime_ns for path in first.glob("[!.]*")}
    assert len(train(tmp_path, config("seeds=3", "checkpoint.seconds=5"))) == 3
    assert len(train(tmp_path, config("train.lr=0.002"))) == 5
    assert stamps == {path: path.stat().st_mtime_ns for path in first.glob("[!.]*")}


def test_a_second_command_on_a_folder_is_refused(tmp_path):
    with study_lock(tmp_path), pytest.raises(trunclab.TrunclabError, match="another command"):
        trunclab.train(config(), tmp_path)


def test_a_full_disk_names_the_file_and_loses_nothing(tmp_path, monkeypatch):
    train(tmp_path / "whole", config("seeds=3"))
    train(tmp_path / "full", config("seeds=1"))
    fsync = os.fsync

    def no_room_for_models(descriptor):
        if os.fstat(descriptor).st_size > 15_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_room_for_models)
        with pytest.raises(trunclab.TrunclabError, match=r"seed_1/model\.pt: No space left"):
            train(tmp_path / "full", config("seeds=3"))
    assert list(trunclab.load_study(tmp_path / "full").runs.status) == ["done", "failed", "failed"]
    train(tmp_path / "full", config("seeds=3"))
    assert_same_study(tmp_path / "whole", tmp_path / "full")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def statuses(out):
    return [json.loads(path.read_text())["status"] for path in out.glob("*/seed_*/run.json")]


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_saves_and_stops_every_worker(tmp_path, send, number):
    endless = [
        "train.rounds=1000000",
        "seeds=2",
        "hydra.launcher.n_jobs=2",
        "algo=dqn,ddqn,dueling,d3qn",
    ]
    process = start(*endless, f"out={tmp_path}", start_new_session=True)
    try:
        wait_for(
            lambda: sum(float(p.read_text()) > 0 for p in tmp_path.glob(".live/*.progress")) > 1
        )
    finally:
        send(process.pid, number)
    output, _ = process.communicate(timeout=60)  # ends only once no worker holds the pipe
    assert process.returncode == 128 + number
    assert output.strip().endswith(f"To continue, run the same command with out={tmp_path}")
    assert "Traceback" not in output
    assert sorted(statuses(tmp_path)) == ["interrupted"] * 4 + ["queued"] * 4
    assert len(list(tmp_path.glob("*/seed_*/checkpoint.npz"))) == 4


def test_a_sweep_killed_at_random_moments_ends_the_same():
    script = ROOT / "scripts" / "lib" / "kill_test.py"
    small = ["seeds=2", "train.rounds=150", "algo=dqn", "hydra.launcher.n_jobs=1"]
    done = subprocess.run(
        [sys.executable, script, "--kills=1", *small], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 runs are identical" in done.stdout


def test_a_running_tensorboard_follows_a_resume(tmp_path):
    EventFile(tmp_path).add_scalars(["a"], [1, 2, 3], [[1], [2], [-3]])
    board = EventAccumulator(str(tmp_path), size_guidance={"tensors": 0}).Reload()
    for last in (4, 5):
        steps = range(1, last + 1)
        EventFile(tmp_path).add_scalars(["a"], steps, [[step] for step in steps])
        shown = [(e.step, make_ndarray(e.tensor_proto)) for e in board.Reload().Tensors("a")]
        assert shown == [(step, step) for step in steps]
