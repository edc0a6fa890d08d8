"""trunclab-check: audit how an environment ends its episodes."""

import argparse
import sys

from trunclab.cli.common import command


def main() -> None:
    parser = argparse.ArgumentParser(
        "trunclab-check",
        description="Audit how an environment ends its episodes.",
        epilog="Exits with 0 if no fault was found, 1 on a fault, and 2 if it could not run.",
    )
    parser.add_argument(
        "env_id", metavar="ENV_ID", help="an id, module:Id, or env.factory=module:f"
    )
    parser.add_argument("settings", nargs="*", help="as in training, such as env.time_limit=100")
    parser.add_argument("--seconds", type=float, default=4.0, help="of random play, at most (4)")
    arguments = parser.parse_intermixed_args()
    with command():
        from trunclab.audit.summary import check

        summary = check(arguments.env_id, *arguments.settings, seconds=arguments.seconds)
        print(summary)
        sys.exit(bool(summary.faults))
