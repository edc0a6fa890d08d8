"""Train the atlas's studies, or continue them, and gather their comparisons."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd
from atlas_design import DESIGN, Study, studies
from atlas_figures import forecast_figure, map_figure, offset_figure
from atlas_rule import forecast_cases, outcomes, summary
from atlas_tables import COMPARISONS, SEEDS, store
from joblib import cpu_count

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "outputs/atlas"


def train(study: Study, out: Path) -> bool:
    """On one core, as a queue of studies keeps the cores busier than one study's rounds do."""
    words = [*study.overrides, "hydra.launcher.n_jobs=1", f"out='{study.name}'"]
    cells = out / study.name / "report/summary.csv"
    cells.unlink(missing_ok=True)
    with (out / f"{study.name}.log").open("w") as log:
        command = [sys.executable, ROOT / "train.py", "-m", *words]
        paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])  # for atlas_cartpole
        subprocess.run(
            command, cwd=out, env=os.environ | {"PYTHONPATH": paths}, stdout=log, stderr=log
        )
    # The exit status would not do: a seed that diverged fails the command, and is a result.
    is_whole = cells.exists() and not pd.read_csv(cells).missing.any()
    print(f"{study.name}: {'done' if is_whole else f'not finished; see {log.name}'}", flush=True)
    return is_whole


def draw(data: Path, figures: Path) -> None:
    greedy, seeds = outcomes(pd.read_csv(data / COMPARISONS)), pd.read_csv(data / SEEDS)
    drawn = {
        "atlas": map_figure(greedy),
        "atlas-offsets": offset_figure(greedy),
        "atlas-forecast": forecast_figure(*forecast_cases(greedy, seeds)),
    }
    for name, figure in drawn.items():
        figure.savefig(figures / f"{name}.png", dpi=130)
    print(f"{summary(greedy, seeds)}\n\nFigures: {figures}")


def is_named(study: Study, pattern: str) -> bool:
    return study.part == pattern or fnmatch(study.name, pattern)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/atlas", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these parts or studies, as in 'pendulum-*'")
    parser.add_argument("--quick", action="store_true", help="only a few cheap ones")
    parser.add_argument("--list", action="store_true", help="print each study's own command")
    parser.add_argument("--draw", action="store_true", help="only redraw from the stored tables")
    parser.add_argument("--out", type=Path, default=HOME, help="in place of outputs/atlas")
    parser.add_argument("--jobs", type=int, default=cpu_count(), help="studies at a time")
    arguments = parser.parse_args()
    out, every = arguments.out.absolute(), studies()
    patterns = arguments.names + DESIGN["quick"] * arguments.quick or ["*"]
    for pattern in patterns:
        if not any(is_named(study, pattern) for study in every):
            parser.error(f"no study is named {pattern}; --list shows them")
    chosen = [study for study in every if any(is_named(study, each) for each in patterns)]
    if arguments.list:
        for study in chosen:
            print(f"# {study.name}\npython train.py -m", *study.overrides)
        return

    data, figures = (ROOT / "docs/data", ROOT / "docs/figures") if out == HOME else (out, out)
    if arguments.draw:
        return draw(data, figures)

    out.mkdir(parents=True, exist_ok=True)
    print(f"{len(chosen)} studies, each with a log and a report in {out}", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        stored = 0
        for study in filter(None, pool.map(lambda each: train(each, out) and each, chosen)):
            store(study, out, data, every)
            stored += 1
    if stored < len(chosen):
        sys.exit("error: some studies are not finished; the same command continues them")
    print(f"Tables: {data}")
    if chosen == every:
        draw(data, figures)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command continues.")
