"""Train the atlas's studies, or continue them, and gather their comparisons."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd
import yaml
from atlas_design import DESIGN, TASKS, Study, studies
from atlas_figures import map_figure, sweep_figure
from atlas_rule import outcomes, summary
from joblib import cpu_count

from trunclab.analysis.tables import as_csv

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "outputs/atlas"


def train(study: Study, out: Path) -> bool:
    """On one core, as a queue of studies keeps the cores busier than one study's rounds do."""
    words = [*study.overrides, "hydra.launcher.n_jobs=1", f"out='{study.name}'"]
    cells = out / study.name / "report/summary.csv"
    cells.unlink(missing_ok=True)
    with (out / f"{study.name}.log").open("w") as log:
        command = [sys.executable, ROOT / "train.py", "-m", *words]
        subprocess.run(command, cwd=out, stdout=log, stderr=log)
    # The exit status would not do: a seed that diverged fails the command, and is a result.
    is_whole = cells.exists() and not pd.read_csv(cells).missing.any()
    print(f"{study.name}: {'done' if is_whole else f'not finished; see {log.name}'}", flush=True)
    return is_whole


def comparisons(study: Study, out: Path) -> pd.DataFrame:
    """The rows of its report, and what they are of."""
    report = out / study.name / "report"
    rows = pd.read_csv(report / "comparisons.csv")
    cells = pd.read_csv(report / "summary.csv", index_col="truncation_mode")
    if sorted(cells.index) != sorted(DESIGN["modes"][study.modes]):
        sys.exit(f"error: {report.parent} also holds runs of another design; use another --out")
    settings = yaml.safe_load(
        (report.parent / cells.cell.iloc[0] / "seed_0/config.yaml").read_text()
    )
    task = TASKS[study.task]
    return rows.assign(
        setting=study.change,
        env=settings["env"]["id"],
        time_limit=study.limit,
        eval_time_limit=settings["eval"]["time_limit"],
        **{key: settings["train"][key] for key in ("gamma", "buffer_size", "loss")},
        timeout_fraction_a=rows.a.map(cells.timeout_fraction),
        timeout_fraction_b=rows.b.map(cells.timeout_fraction),
        span=study.span,
        kind=task["kind"],
        role=task["role"],
        task=study.task,
        study=study.name,
    )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/atlas", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these studies, as in 'pendulum-sac-*'")
    parser.add_argument("--quick", action="store_true", help="only a few cheap ones")
    parser.add_argument("--list", action="store_true", help="print each study's own command")
    parser.add_argument("--out", type=Path, default=HOME, help="in place of outputs/atlas")
    arguments = parser.parse_args()
    out, every = arguments.out.absolute(), studies()
    patterns = arguments.names + DESIGN["quick"] * arguments.quick or ["*"]
    for pattern in patterns:
        if not any(fnmatch(study.name, pattern) for study in every):
            parser.error(f"no study is named {pattern}; --list shows them")
    chosen = [study for study in every if any(fnmatch(study.name, p) for p in patterns)]
    if arguments.list:
        for study in chosen:
            print(f"# {study.name}\npython train.py -m", *study.overrides)
        return

    out.mkdir(parents=True, exist_ok=True)
    print(f"{len(chosen)} studies, each with a log and a report in {out}", flush=True)
    with ThreadPoolExecutor(cpu_count()) as pool:
        if not all(list(pool.map(lambda study: train(study, out), chosen))):
            sys.exit("error: some studies are not finished; the same command continues them")

    table = pd.concat([comparisons(study, out) for study in chosen], ignore_index=True)
    greedy = outcomes(table)
    # A slice must not replace the whole.
    data, figures = (ROOT / "docs/data", ROOT / "docs/figures") if chosen == every else (out, out)
    (data / "atlas.csv").write_text(as_csv(table))
    map_figure(greedy).savefig(figures / "atlas.png", dpi=130)
    if chosen == every:
        sweep_figure(greedy).savefig(figures / "atlas-sweeps.png", dpi=130)
    print(f"\n{summary(greedy)}\n\nTable:  {data / 'atlas.csv'}\nFigure: {figures / 'atlas.png'}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command continues.")
