"""Send SIGKILL to a sweep at random moments, and compare its end with an untouched sweep's."""

import argparse
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

TRAIN = Path(__file__).parents[2] / "train.py"
SWEEP = ["-m", "algo=dqn,ddqn,dueling,d3qn", "truncation=on,off", "checkpoint.seconds=0.2"]


def start(out: Path, overrides: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, TRAIN, *SWEEP, *overrides, f"out={out}"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)


def results(out: Path) -> dict[Path, bytes]:
    paths = [*out.glob("*/seed_*/*.csv"), *out.glob("*/seed_*/model.pt")]
    return {path.relative_to(out): path.read_bytes() for path in paths}


def kill_once(out: Path, overrides: list[str], delay: float, whole_group: bool) -> bool:
    """Kill `delay` seconds after training has begun. False if the sweep finished first."""
    earlier = set(out.glob("*/seed_*/events.*"))
    process = start(out, overrides)
    while process.poll() is None and set(out.glob("*/seed_*/events.*")) <= earlier:
        time.sleep(0.02)
    time.sleep(delay)
    if process.poll() is not None:
        return False
    (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
    process.wait()
    return True


def main() -> None:
    parser = argparse.ArgumentParser("scripts/kill-test", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="added to the 4 x 2 grid")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    arguments = parser.parse_intermixed_args()
    rng = random.Random(arguments.seed)
    with TemporaryDirectory() as folder:
        untouched, killed = Path(folder, "untouched"), Path(folder, "killed")
        started = time.monotonic()
        if start(untouched, arguments.overrides).wait():
            sys.exit("The untouched sweep failed.")
        # Short enough that the kills are spread over the sweep, and seldom outlast it.
        longest = min((time.monotonic() - started) / (arguments.kills + 10), 5.0)
        kills = sum(
            kill_once(killed, arguments.overrides, rng.uniform(0, longest), kill % 2 == 0)
            for kill in range(arguments.kills)
        )
        if start(killed, arguments.overrides).wait() or results(killed) != results(untouched):
            sys.exit(f"After {kills} kills the results DIFFER.")
        runs = len(list(killed.glob("*/seed_*")))
        print(f"After {kills} kills, the tables and weights of all {runs} runs are identical.")


if __name__ == "__main__":
    main()
