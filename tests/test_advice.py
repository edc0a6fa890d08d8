"""The report's diagnoses, on made-up studies, and every command that it prints, run for real."""

import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from made_up import EPISODES, noisy, store

import trunclab
from trunclab.analysis import report
from trunclab.cli import sweep
from trunclab.probe.result import ProbeResult
from trunclab.results.files import write_study

ON, OFF = "truncation=on", "truncation=off"
GRID = "trunclab-train -m truncation=on,off train.updates=1"
OUT = Path("my study")
CHANCE = {"random_return": 5.0, "random_training_return": 5.0}
SHORTER = "train.rounds=2 eval.episodes=1 eval.value_episodes=0 max_seeds=2 hydra.launcher.n_jobs=1"


@pytest.fixture(autouse=True)
def in_a_folder_without_figures(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "MOST_GROUPS_DRAWN", 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a printed command, but with little training."""

    def run(line):
        program, *words = shlex.split(line)
        if program == "trunclab-train":
            words += [*SHORTER.split(), *["seeds=1"] * ("seeds=auto" not in words)]
        monkeypatch.setattr(sys, "argv", [program, *words])
        monkeypatch.setattr(sweep, "studies", [])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        with pytest.raises(SystemExit) as stop:
            sys.exit(import_module(program.replace("-", ".cli.")).main())
        output = "".join(capsys.readouterr())
        assert not stop.value.code, output
        return output

    return run


def advised(command=GRID, **question):
    write_study(OUT, question | {"command": command})
    text = trunclab.report(OUT).text
    return text, re.findall(r"(?m)^  (trunclab-.*)", text)


def both(on, off, words="", **facts):
    store(OUT, f"{ON} {words}", on, **facts)
    store(OUT, f"{OFF} {words}", off, **facts)


def test_an_unsettled_study_recommends_neither_arm(run):
    both(noisy(8, 100, 30, 9), noisy(8, 105, 30, 0, seed=1))
    text, (command,) = advised()
    assert "is less stable" in text
    assert not re.search("[Pp]refer|wins|keep", text)
    assert "seeds=auto" in command
    run(command)


def test_a_sweep_is_advised_to_settle_its_overall_verdicts(run):
    for algo in ("dqn", "ddqn"):
        both(noisy(3, 100, 30), noisy(3, 105, 30, seed=1), f"algo={algo}")
    (command,) = advised(f"{GRID} algo=dqn,ddqn")[1]
    assert "seeds=auto settle=overall" in command
    run(command)


def test_if_terminal_wins_at_a_limit_that_is_scored_a_deadline_is_named(run):
    both(noisy(10, 50), noisy(10, 100, seed=1))
    text, commands = advised(claims=["performance"])
    assert "100% of episodes reach it, so it may act as a deadline" in text
    assert "Prefer" not in text
    assert "time_aware" in run(*commands)


@pytest.mark.parametrize(("scored", "cure"), [(500, "env.time_limit=500"), (40, "algo=ddqn")])
def test_if_terminal_wins_overshoot_is_named_and_a_short_limit_comes_first(run, scored, cure):
    limits = f"env.time_limit=50 eval.time_limit={scored}"
    store(OUT, f"{ON} {limits}", noisy(10, 50), greedy=126, bias=np.repeat([486, 1e9], [6, 4]))
    store(OUT, f"{OFF} {limits}", noisy(10, 50), greedy=477)
    text, (command,) = advised(claims=["performance"])
    assert "4 of its 10 runs diverged and it predicts 536 where it obtains 50" in text
    assert "deadline" not in text
    assert cure in command
    run(command)


@pytest.mark.parametrize(
    ("level", "facts", "words"),
    [
        (5, {}, "DQN did not clearly beat a random policy"),
        (5, {"timeouts": False}, "DQN did not clearly beat a random policy"),
        (20, {"threshold": 195}, "DQN hardly learned: it scores 20 against a random policy's 5"),
    ],
)
def test_an_agent_that_hardly_learns_comes_first(level, facts, words):
    both([level] * 10, [level] * 10, **CHANCE | facts)
    text, (command,) = advised()
    assert text.startswith(words)
    assert not re.search("time_limit|[Pp]refer|keep", text)
    assert command == "trunclab-train -m truncation=on,off seeds=10 algo=ppo"


def test_an_agent_that_still_fails_early_has_hardly_learned(run):
    lengths = np.linspace(50, 80, EPISODES).round()
    both([lengths / 5] * 10, [lengths / 5] * 10, lengths=list(lengths), timeouts=False, **CHANCE)
    text, commands = advised()
    assert "its episodes still end early" in text.splitlines()[0]
    assert "PPO" in run(*commands)


def test_ppo_that_does_not_learn_gets_more_steps(run):
    words = "env=gym env.id=CartPole-v1 algo=ppo train.collect=8"
    both([5] * 5, [5] * 5, words, **CHANCE)
    (command,) = advised(f"trunclab-train -m {words} train.rounds=50 truncation=on,off")[1]
    assert command.endswith("train.collect=8 truncation=on,off seeds=5 train.steps=1600")
    run(command.replace("=1600", "=16"))


def test_an_algorithm_that_lags_far_behind_another_is_named():
    both(noisy(10, 9), noisy(10, 9, seed=1), "algo=dqn", **CHANCE)
    both(noisy(10, 100), noisy(10, 50), "algo=ddqn", **CHANCE)
    text, _ = advised()
    assert re.match("DQN hardly learned.* and Double DQN reaches 100", text)
    assert "For DQN, get the agent to learn" in text


def test_without_timeouts_a_limit_is_advised(run):
    both(noisy(5), noisy(5), timeouts=False)
    (command,) = advised()[1]
    assert command.endswith("env.time_limit=10")
    run(command)


def test_one_mode_is_advised_to_add_another(run):
    store(OUT, OFF, noisy(2))
    (command,) = advised("trunclab-train truncation=off")[1]
    assert "bootstrap (truncation=on) and terminal" in run(command)


def test_another_swept_key_is_offered_for_comparison(run):
    for algo in ("dqn", "ddqn"):
        store(OUT, f"algo={algo}", noisy(2))
    assert "DQN and Double DQN" in run(*advised()[1])


def test_the_audits_command_runs_with_its_flag_anywhere(run):
    program, flag, *words = shlex.split(trunclab.check("CartPole-v1", seconds=0.1).command)
    assert "time_aware" in run(shlex.join([program, *words, flag]))


def test_the_probes_commands_run(run):
    result = ProbeResult("terminal", "fault", "ok", task_id="CartPole-v1")
    sweep_line, check_line = re.findall(r"(?m)^  (trunclab-.*)", repr(result))
    run(sweep_line)
    assert sorted(x.name.split("-")[-2] for x in Path().glob("outputs/*/*-ppo-*")) == [
        "bootstrap",
        "terminal",
    ]
    assert "No fault" in run(f"{check_line} --seconds 0.5")


def test_many_arms_are_ranked_and_only_the_best_is_bold():
    for index, level in enumerate([20, 40, 90, 60, 50, 4]):
        store(OUT, f"train.batch_size={8 + index}", noisy(10, level, 1, seed=index), **CHANCE)
    text, _ = advised(compare="train.batch_size")
    assert re.match(r"By their .* rank train.batch_size=10 \(\S+\), train.batch_size=11 ", text)
    assert "A random policy scores 5." in text
    assert "Of these train.batch_size=10 has the highest mean" in text
    assert (OUT / "report/table.tex").read_text().count("bfseries") == 1


def test_opposite_effects_do_not_lead_as_no_effect():
    both(noisy(20, 100, 1), noisy(20, 80, 1, seed=1), "algo=dqn")
    both(noisy(20, 80, 1, seed=2), noisy(20, 100, 1, seed=3), "algo=ddqn")
    text, _ = advised()
    assert text.startswith("The effect differs from case to case.")
    assert re.search(r"For Double DQN, however, .*: its return .* a difference of -(19|20)", text)


def test_a_finding_is_not_rounded_away():
    both(noisy(20, 0.9994, 1e-5, 0), noisy(20, 0.9991, 1e-5, 0, seed=1))
    assert "0.9994 against 0.9991" in advised()[0]
    assert "0.9994" in (OUT / "report/table.tex").read_text()


def test_one_lucky_seed_does_not_hide_that_the_best_arm_is_below_random(run):
    levels = np.array([[30.0]] + [[-50.0]] * 5) + noisy(6, 0)
    both(levels, levels - 5 + noisy(6, 0, seed=1))
    assert "DQN did not clearly beat a random policy: it scores -36" in advised()[0]
