"""trunclab-probe: find how a training script of your own treats the ends of episodes."""

import argparse
import signal
import sys

from trunclab.cli.common import command


def main() -> None:
    parser = argparse.ArgumentParser(
        "trunclab-probe",
        usage="%(prog)s [options] -- python my_ppo.py --env-id {env}",
        description="Find how a training script treats timeouts, from its actions alone. {env} "
        "becomes the id of an environment with two discrete actions, {box_env} of one with "
        "continuous actions, and {table_env} of one with Discrete observations too.",
        epilog="Exits with 0 if every ending is handled rightly, 1 on a fault, and 2 if it cannot "
        "run or cannot tell.",
    )
    parser.add_argument("--seconds", type=float, default=600.0, help="the time limit (600)")
    parser.add_argument(
        "--task", default="YOUR_ENV_ID", metavar="ID", help="your real task, for the advice"
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the command that trains")
    arguments = parser.parse_args()
    script = arguments.script[arguments.script[:1] == ["--"] :]
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the script is stopped too
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with command():
        from trunclab.probe.launch import run_probe

        result = run_probe(script, seconds=arguments.seconds, task_id=arguments.task)
        print(result)
        sys.exit(result.exit_status)
