"""The atlas's two tables: each study's comparisons, and its seeds of `bootstrap` and `terminal`."""

import sys
from pathlib import Path

import pandas as pd
from atlas_cartpole import endings
from atlas_design import DESIGN, TASKS, Study

import trunclab
from trunclab.analysis.tables import as_csv

COMPARISONS, SEEDS = "atlas.csv", "atlas-seeds.csv"


def store(study: Study, out: Path, folder: Path, design: list[Study]) -> None:
    """Put its rows in place of any older ones. Only studies of the design stay, in its order."""
    order = {each.name: index for index, each in enumerate(design)}
    for name, rows in {COMPARISONS: comparisons(study, out), SEEDS: seeds(study, out)}.items():
        if (folder / name).exists():
            stored = pd.read_csv(folder / name)
            others = stored[stored.study.isin(order) & (stored.study != study.name)]
            rows = pd.concat([others, rows])
        rows = rows.sort_values("study", key=lambda names: names.map(order), kind="stable")
        (folder / name).write_text(as_csv(rows))


def comparisons(study: Study, out: Path) -> pd.DataFrame:
    """The rows of its report, and what they are of."""
    report = out / study.name / "report"
    rows = pd.read_csv(report / "comparisons.csv")
    cells = pd.read_csv(report / "summary.csv", index_col="truncation_mode")
    if sorted(cells.index) != sorted(DESIGN["modes"][study.modes]):
        sys.exit(f"error: {report.parent} also holds runs of another design; use another --out")
    config = trunclab.load_config(report.parent / cells.cell.iloc[0] / "seed_0")
    train, task = config.train, TASKS[study.task]
    return rows.assign(
        setting=study.change,
        env=config.env.name,
        time_limit=study.limit,
        eval_time_limit=config.eval.time_limit,
        steps=None if train.collect == "episode" else train.rounds * train.collect,
        reward_offset=config.reward.kwargs.get("offset", 0),
        gamma=train.gamma,
        buffer_size=train.buffer_size,
        loss=train.loss,
        timeout_fraction_a=rows.a.map(cells.timeout_fraction),
        timeout_fraction_b=rows.b.map(cells.timeout_fraction),
        span=study.span,
        kind=task["kind"],
        role=task["role"],
        task=study.task,
        part=study.part,
        study=study.name,
    )


def seeds(study: Study, out: Path) -> pd.DataFrame:
    """`greedy_return` is what was played, even by a seed that the report counts as a failure."""
    rows = []
    for run in pd.read_csv(out / study.name / "report/seeds.csv").itertuples():
        if run.truncation_mode not in DESIGN["modes"]["two"]:
            continue
        folder = out / study.name / run.cell / f"seed_{run.seed}"
        row = {"final_return": run.final_return, "eval_return": run.eval_return}
        if (folder / "model.pt").exists():
            row |= _measures(study, folder, run.truncation_mode)
        rounded = {key: float(f"{value:.5g}") for key, value in row.items()}
        rows.append({"study": study.name, "mode": run.truncation_mode, "seed": run.seed} | rounded)
    return pd.DataFrame(rows)


def _measures(study: Study, run: Path, mode: str) -> dict[str, float]:
    evaluations = pd.read_csv(run / "evaluations.csv")
    if study.part == "cleanrl":
        return {"last_100": pd.read_csv(run / "episodes.csv")["return"].tail(100).mean()}
    if study.part == "shortpole":
        final = evaluations.iloc[-1]
        return {"greedy_return": final["return"], "value": final.value_predicted} | endings(run)
    return {
        f"{column}_{quarter}": value
        for column in evaluations.columns.intersection(["false_reward", "td_error"])
        for quarter, value in enumerate(evaluations[column], 1)
        if mode == "bootstrap" and len(evaluations) == 4
    }
