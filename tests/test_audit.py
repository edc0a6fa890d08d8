import sys

import pytest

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
        "FrozenLake8x8-v1",
        "CliffWalking-v1",
        "CliffWalkingSlippery-v1",
        "Taxi-v4",
        "Blackjack-v1",
        "CartPole-v1 env.time_limit=20",
        "trunclab/TwoGoals-v0",
        "trunclab/QueueOfCars-v0",
        "toy_envs:Walk-v0",
        "MountainCar-v0 env.wrappers=[toy_envs:Skip]",
        "FrozenLake-v1 +env.kwargs.is_slippery=false",
        "env.factory=toy_envs:InnerLimit env.time_limit=20",  # as the audit itself advises
        "env.factory=toy_envs:NoisyReward env.time_limit=40",
        "env.factory=toy_envs:Counter env.kwargs.terminate_at=9",  # the clock is in plain sight
    ],
)
def test_sound_tasks_pass(check, arguments):
    status, text = check(*arguments.split(), "--seconds=1")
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
    status, text = check(*f"env.factory=toy_envs:{arguments} --seconds=2".split())
    assert status == 1
    assert f"FAULT {fault}" in text
    assert text.count("FAULT") == 1


def test_it_says_when_random_play_was_too_short(check):
    assert "too short to tell" in check("CartPole-v1", "--seconds=0.3")[1]


@pytest.mark.parametrize("env_id", ["Absent-v0"])
def test_it_exits_with_2_when_it_cannot_run(check, env_id):
    assert check(env_id)[0] == 2
