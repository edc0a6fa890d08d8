"""trunclab-report: write DIR/report/ from the stored runs."""

import argparse
import math
from pathlib import Path

from trunclab.cli.common import command


def main() -> None:
    parser = argparse.ArgumentParser("trunclab-report", description="Write DIR/report/.")
    parser.add_argument("dir", type=Path, metavar="DIR", help="a study: the `out` of a sweep")
    parser.add_argument(
        "--scale",
        type=float,
        help="the return that margins are shares of (default: the task's threshold)",
    )
    arguments = parser.parse_args()
    if arguments.scale is not None and not 0 < arguments.scale < math.inf:
        parser.error("--scale must be a positive number")
    with command():
        from trunclab.analysis.report import write_report

        print(write_report(arguments.dir, arguments.scale))
        print(f"\nReport: {arguments.dir / 'report' / 'index.html'}")
