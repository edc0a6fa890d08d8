"""trunclab-watch: record a trained policy as a GIF or a video."""

import argparse
import os
from pathlib import Path

from trunclab.cli.common import command


def main() -> None:
    parser = argparse.ArgumentParser(
        "trunclab-watch",
        description="Record a trained policy. This builds the run's environment, and so imports "
        "the modules that its config.yaml names: watch only runs that you trust.",
    )
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR", help="<out>/<cell>/seed_<k>")
    parser.add_argument("-o", "--output", type=Path, help="a .gif or .mp4 (RUN_DIR/policy.gif)")
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first episode")
    parser.add_argument("--steps", type=int, default=1000, help="at most, in all (1000)")
    arguments = parser.parse_args()
    if arguments.episodes < 1 or arguments.seed < 0 or not 1 <= arguments.steps <= 100_000:
        parser.error("--episodes must be at least 1, --seed at least 0 and --steps 1 to 100000")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with command():
        from trunclab.training.recording import record

        output = arguments.output or arguments.run_dir / "policy.gif"
        returns = record(
            arguments.run_dir, output, arguments.episodes, arguments.seed, arguments.steps
        )
        print(f"Wrote {output}. Return: {', '.join(f'{each:g}' for each in returns)}")
