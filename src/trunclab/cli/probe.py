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
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--seconds", type=float, help="the time limit (600)")
    parser.add_argument(
        "--task", dest="task_id", metavar="ID", help="your real task, for the advice"
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the command that trains")
    options = vars(parser.parse_args())
    words = options.pop("script", [])
    script = words[1:] if words[:1] == ["--"] else words
    for each in signal.Signals:
        if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # so that the script is stopped too
            signal.signal(each, lambda number, _: sys.exit(128 + number))
    with command():
        from trunclab.probe.launch import run_probe

        result = run_probe(script, **options)
        print(result)
        sys.exit(result.exit_status)
