"""Train the atlas's studies, or continue them, and gather their comparisons."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from atlas_design import DESIGN, Study, studies
from joblib import cpu_count

ROOT = Path(__file__).resolve().parents[2]


def train(study: Study, out: Path) -> bool:
    """On one core, as a queue of studies keeps the cores busier than one study's rounds do."""
    words = [*study.overrides, "hydra.launcher.n_jobs=1", f"out='{study.name}'"]
    with (out / f"{study.name}.log").open("w") as log:
        command = [sys.executable, ROOT / "train.py", "-m", *words]
        status = subprocess.run(command, cwd=out, stdout=log, stderr=log).returncode
    print(f"{study.name}: {f'stopped; see {log.name}' if status else 'done'}", flush=True)
    return status == 0


def main() -> None:
    parser = argparse.ArgumentParser("scripts/atlas", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these studies, as in 'pendulum-sac-*'")
    parser.add_argument("--quick", action="store_true", help="only a few cheap ones")
    parser.add_argument("--out", type=Path, default=ROOT / "outputs/atlas")
    arguments = parser.parse_args()
    patterns = arguments.names + DESIGN["quick"] * arguments.quick or ["*"]
    chosen = [study for study in studies() if any(fnmatch(study.name, p) for p in patterns)]
    arguments.out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(cpu_count()) as pool:
        if not all(list(pool.map(lambda study: train(study, arguments.out), chosen))):
            sys.exit(1)


if __name__ == "__main__":
    main()
