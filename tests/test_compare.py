"""trunclab-compare, on scripts that know nothing of it."""

import json
import shlex
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest

import trunclab
from trunclab.analysis import report
from trunclab.cli.compare import main
from trunclab.comparison.episodes import played
from trunclab.harness.launch import harness

PYTHON = shlex.quote(Path(sys.executable).as_posix())
SCRIPT = """
import sys, pathlib
import gymnasium as gym
from policy import act
seed = int(sys.argv[1])
env = gym.wrappers.NormalizeReward(gym.make("CartPole-v1", max_episode_steps=60))
observation, _ = env.reset(seed=seed)
env.action_space.seed(seed)
for step in range(1500):
    assert (seed, step) != (1, 99) or "crashes" not in sys.argv, "out of luck"
    action = act(observation) if "steers" in sys.argv else env.action_space.sample()
    observation, _, terminated, truncated, _ = env.step(action)
    if terminated or truncated:
        observation, _ = env.reset()
pathlib.Path("model.txt").write_text(str(seed))
"""
MONITORED = """
import gymnasium as gym
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
def copies(count, folder):
    kind = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    options = {"env_kwargs": {"max_episode_steps": 20}, "monitor_dir": folder}
    return VecNormalize(make_vec_env("CartPole-v1", count, 0, **kind, **options))
watcher = EvalCallback(copies(1, None), n_eval_episodes=30, eval_freq=100)
model = A2C("MlpPolicy", envs := copies(2, "logs"), seed=0).learn(600, watcher)
print(sum(map(len, envs.env_method("get_episode_rewards"))))
evaluate_policy(model, envs, 4)
observations = envs.reset()
for _ in range(40):
    observations = envs.step(model.predict(observations)[0])[0]
"""
COUNTED = """
import json, gymnasium as gym
if __name__ == "__main__":
    envs = gym.make_vec("CartPole-v1", 3, vectorization_mode="MODE")
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs, buffer_length=1000)
    envs.reset(seed=0)
    test_env = gym.make("CartPole-v1")
    test_env.reset()
    for _ in range(200):
        envs.step(envs.action_space.sample())
        for _ in range(9):
            if test_env.step(0)[2]:
                test_env.reset()
    print(json.dumps([float(x) for x in envs.return_queue]))
"""
HOME_MADE = """
import gymnasium as gym
class Walk(gym.Env):
    def reset(self): return 0, {}
    def step(self, action): return 0, 1.0, False, False, {}
class Steep(Walk):
    def step(self, action): return 0, 2 * super().step(action)[1], False, False, {}
env = Steep()
def play(steps):
    env.reset()
    for _ in range(steps): env.step(0)
def evaluate(): play(50)
for steps in (5, 6, 7, 8):
    play(steps), evaluate()
"""


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "MOST_GROUPS_DRAWN", 0)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(SCRIPT)
    Path("policy.py").write_text("def act(x): return int(x[2] + x[3] > 0)")
    Path("model.txt").write_text("mine")


@pytest.fixture
def compare(monkeypatch, capsys):
    def compare(*words, status=0, **arms):
        arms = [f"{name}={PYTHON} train.py {text}" for name, text in arms.items()]
        monkeypatch.setattr(sys, "argv", ["trunclab-compare", "--out", "out", *arms, *words])
        with pytest.raises(SystemExit) as stop:
            sys.exit(main())
        output = "".join(capsys.readouterr())
        assert (stop.value.code or 0) == status, output
        return output

    return compare


def recorded(script):
    def start(monitor):
        return json.loads(monitor.read_text().splitlines()[0][1:])["t_start"]

    Path("script.py").write_text(script)
    with harness({}) as launcher:
        run = launcher.start([sys.executable, "script.py"], {"role": "recording"})
        assert run.process.wait() == 0, run.output
        logs = [
            pd.read_csv(x, skiprows=1).eval(f"t = t + {start(x)}")
            for x in run.folder.rglob("*.monitor.csv")
        ]
        return played(run.read("episodes")), run.output, logs


def test_it_settles_counts_a_crash_and_keeps_each_runs_files(compare):
    text = compare("--claims", "performance", old="{seed}", new="{seed} steers crashes")
    assert "Compared with new, old reaches a lower final return" in text
    assert "new, seed 1: crashed, and left out (1 of 10)" in text
    assert "AssertionError: out of luck" in text
    summary = trunclab.report("out").summary
    assert summary[["cell", "seeds", "missing"]].to_numpy().tolist() == [
        ["CartPole-v1/old", 10, 0],
        ["CartPole-v1/new", 9, 1],
    ]
    assert summary.final_return_mean[1] == 60  # the task's own, though the script normalises it
    assert Path("model.txt").read_text() == "mine"
    assert Path("out/runs/old/seed_7/files/model.txt").read_text() == "7"
    assert list(Path("out/runs/old/seed_7").glob("events.out.tfevents.*"))


def test_it_continues_unless_the_code_or_the_command_was_edited(compare):
    def first_run():
        return Path("out/runs/a/seed_0/outcome.json").stat().st_mtime_ns

    compare("--seeds", "1", a="{seed}", b="{seed} steers")
    was = first_run()
    Path("notes.txt").write_text("no script reads this")
    text = compare("--seeds", "2", a="{seed}", b="{seed}")
    assert first_run() == was
    assert "b starts again, as its command has changed" in text
    assert "runs are identical" in text
    Path("policy.py").write_text("def act(x): return 0")
    assert "a starts again, as policy.py has changed" in compare("--seeds", "1", a="{seed}", b="1")
    assert [x.name for x in Path("out/runs/a").glob("seed_*")] == ["seed_0"]
    assert len(list(Path("out/older/a-1").glob("seed_*"))) == 2


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ({"a": "{seed}", "b": "4"}, "so the script ignores its seed"),
        ({"a": "x", "b": "x"}, "invalid literal for int"),
        ({"a": "{seed}"}, "two arms or more"),
        ({"a": "{seed}", "A": "{seed}"}, "a name of its own"),
    ],
)
def test_what_cannot_be_compared_is_refused(compare, arms, message):
    assert message in compare(status=2, **arms)


def test_recorded_episodes_are_those_of_real_monitors_in_subprocesses():
    found, output, logs = recorded(MONITORED)
    in_training = int(output.split()[-1])  # the Monitors go on to record the evaluations
    theirs = pd.concat(logs).sort_values("t")[["r", "l"]].to_numpy().tolist()[:in_training]
    assert sorted(found.training[["return", "length"]].to_numpy().tolist()) == sorted(theirs)
    assert found.others > 94
    assert 20 in set(found.training.length)


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_vector_environments_count_and_a_test_copy_does_not(mode):
    found, output, _ = recorded(COUNTED.replace("MODE", mode))
    assert sorted(found.training["return"]) == sorted(json.loads(output))
    assert found.others > 100


@pytest.mark.parametrize("sets", [[(1, 0, 100), (2, 0, 2000)], [(1, 1, 2000), (2, 0, 100)]])
def test_two_sets_of_environments_that_cannot_be_told_apart_are_refused(sets):
    lines = (f"{site}\t0\t{named}\t0\tA\t1\t{steps}\t1\t0\n" for site, named, steps in sets)
    with pytest.raises(trunclab.TrunclabError, match="either may be its training"):
        played("".join(lines).encode())


def test_a_short_first_loop_is_a_warm_up_and_a_long_one_may_be_the_training():
    def record(first):
        return f"1\t0\t0\t7\tA\t1\t{first}\t1\t0\n1\t0\t0\t8\tA\t1\t1000\t1\t0\n".encode()

    assert played(record(100)).training.env_steps.tolist() == [100, 1100]
    with pytest.raises(trunclab.TrunclabError, match="either may be its training"):
        played(record(700))


def test_a_class_of_ones_own_whose_episodes_the_script_cuts_and_evaluates():
    found = recorded(HOME_MADE)[0]
    assert found.training.to_numpy().tolist() == [[5, 5, 10], [11, 6, 12], [18, 7, 14], [26, 8, 16]]
    assert found.task == "Steep"
