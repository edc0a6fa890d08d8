"""trunclab-report: write DIR/report/ from the stored runs."""

import argparse
from pathlib import Path

from trunclab.cli.common import command


def main() -> None:
    parser = argparse.ArgumentParser("trunclab-report", description="Write DIR/report/.")
    parser.add_argument(
        "dir",
        type=Path,
        metavar="DIR",
        help="the `out` of a sweep, or Stable-Baselines3 Monitor files as DIR/ARM/RUN/monitor.csv",
    )
    parser.add_argument(
        "--compare", metavar="KEY", help="the swept key to test (default: the study's own)"
    )
    parser.add_argument(
        "--scale",
        type=float,
        help="the return that margins are shares of (default: the task's threshold)",
    )
    parser.add_argument("--title", help="of the page and the figures")
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="what to call a mode, algorithm, key, metric or axis; may be repeated",
    )
    arguments = parser.parse_args()
    if any("=" not in label for label in arguments.label):
        parser.error("--label takes NAME=TEXT, such as bootstrap=Ours")
    labels = dict(label.split("=", 1) for label in arguments.label)
    with command():
        from trunclab.analysis.report import report

        print(report(arguments.dir, arguments.compare, arguments.scale, arguments.title, labels))
