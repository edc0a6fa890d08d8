import sys

import pytest

import trunclab
from trunclab.cli.check import main


@pytest.fixture
def check(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["trunclab-check", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "FrozenLake-v1",
        "Pendulum-v1",
        "CliffWalkingSlippery-v1",
        "Taxi-v4",
        "Blackjack-v1",
        "CartPole-v1 env.time_limit=20",
        "trunclab/TwoGoals-v0",
        "trunclab/QueueOfCars-v0",
        "toy_envs:Walk-v0",
        "env.factory=odd_envs:Masked env.time_limit=2",
        "env.factory=odd_envs:OneCopy",
        "MountainCar-v0 env.wrappers=[toy_envs:Skip]",
        "FrozenLake-v1 +env.kwargs.is_slippery=false",
        "env.factory=toy_envs:InnerLimit env.time_limit=20",  # as the audit itself advises
        "env.factory=toy_envs:NoisyReward env.time_limit=40",
        "env.factory=toy_envs:Counter env.kwargs.terminate_at=9",  # the clock is in plain sight
    ],
)
def test_sound_tasks_pass(check, arguments):
    status, text = check(*arguments.split(), "--seconds=0.3")
    assert (status, "FAULT" in text) == (0, False), text
    assert "trunclab-train -m env=gym" in text


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("Disguised", "A timeout is reported as termination"),
        ("Disguised env.time_limit=30", "A timeout is reported as termination"),
        ("Disguised env.time_limit=100", "A timeout is reported as termination"),
        ("double_limit", "Nested limits"),
        ("InnerLimit env.time_limit=50", "Nested limits"),
        ("registered_inner_limit", "Nested limits"),
        ("NeverEnds", "A missing limit"),
        ("BothFlags env.time_limit=50", "Both flags"),
        ("ClockReward env.time_limit=50", "Rewards depend on a hidden clock"),
        ("GridClockReward env.time_limit=50", "Rewards depend on a hidden clock"),
        ("Unseeded env.time_limit=50", "Seeds do not reproduce"),
        ("GlobalRandom env.time_limit=50", "Seeds do not reproduce side by side"),
        ("Bonus env.time_limit=50", "Rewards depend on a hidden clock"),
        ("Hurry env.time_limit=50", "Rewards depend on a hidden clock"),
        ("WrongShape", "Playing it failed"),
    ],
)
def test_each_planted_fault_is_found_and_no_other(check, arguments, fault):
    seconds = 3 if arguments == "NeverEnds" else 0.8
    status, text = check(*f"env.factory=toy_envs:{arguments} --seconds={seconds}".split())
    assert status == 1
    assert f"FAULT {fault}" in text
    assert text.count("FAULT") == 1


def test_it_says_when_random_play_was_too_short(check):
    assert "too short to tell" in check("CartPole-v1", "--seconds=0.3")[1]


@pytest.mark.parametrize(
    ("env_id", "advice"),
    [("Absent-v0", "doesn't exist"), ("toy_envs:Sloppy", "use env.factory=toy_envs:Sloppy")],
)
def test_it_exits_with_2_when_it_cannot_run(check, env_id, advice):
    status, text = check(env_id)
    assert (status, advice in text) == (2, True), text


@pytest.mark.parametrize(
    ("task", "setting"),
    [
        ("toy_envs:Disguised", "env.timeout_at=30"),
        ("toy_envs:Disguised env.time_limit=100", "env.timeout_at=30"),
        ("toy_envs:InnerLimit env.time_limit=50", "env.time_limit=20"),
        ("toy_envs:Walk", "env.time_limit="),
        ("odd_envs:Steered env.time_limit=5", "algo=ppo"),
    ],
)
def test_the_advised_sweep_has_timeouts_and_no_fault(task, setting):
    command = trunclab.check(*f"env.factory={task}".split(), seconds=0.3).command
    assert setting in command
    again = trunclab.check(*[w for w in command.split() if w.startswith("env")], seconds=0.3)
    assert (again.faults, "timed out" in again.audit.endings) == ([], True)


def test_a_truncation_beyond_random_play_is_found(check):
    text = check("env.factory=odd_envs:FarLimit", "--seconds=0.2")[1]
    assert "truncates by itself at step 200" in text
    assert "env.time_limit=200" in text


@pytest.mark.parametrize(("one_in", "said"), [(7, "FAULT Rewards depend"), (10**6, "too few to")])
def test_a_rare_prize_is_judged_only_if_it_was_seen(check, one_in, said):
    task = f"env.factory=odd_envs:RarePrize +env.kwargs.one_in={one_in} env.time_limit=50"
    text = check(*task.split(), "--seconds=0.2")[1]
    assert said in text
    assert "No fault found" not in text


def test_in_a_notebook_a_tasks_words_stay_text():
    task = ("env.factory=toy_envs:Breaks", "+env.kwargs.how='<i>'", "env.time_limit=5")
    page = trunclab.check(*task, seconds=0.1)._repr_html_()
    assert ("&lt;i&gt;" in page, "<i>" in page) == (True, False)
