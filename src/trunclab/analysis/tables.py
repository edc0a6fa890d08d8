"""summary.csv, seeds.csv and comparisons.csv."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from trunclab.analysis.metrics import METRICS
from trunclab.analysis.settings import ScoredCell, Setting
from trunclab.analysis.statistics import Comparison, compare_family, interquartile_mean
from trunclab.truncation import MODES

SAME_EXPERIMENT = "same experiment: no episode timed out"
ALL_DIVERGED = "no answer: every run diverged"
NO_UPDATES = "no answer: no update ran"
NEVER_REACHED = "no answer: no run reached the threshold"
MEANS = [name for name in METRICS if name not in ("final_return", "seed_spread")] + ["value_error"]
SUMMARY_COLUMNS = [
    *("cell", "algo", "truncation_mode", "setting", "seeds", "diverged", "missing"),
    *("final_return_mean", "final_return_sd", "final_return_iqm", "eval_return_median"),
    *(f"{name}_mean" for name in MEANS),
    *("never_reached_threshold", "timeout_fraction"),
]


def summary_table(settings: list[Setting]) -> pd.DataFrame:
    rows = []
    for setting in settings:
        for cell in setting.cells:
            scores, final = cell.scores, cell.scores.final_return.dropna()
            reached = scores.reached_threshold.dropna()
            rows.append(
                _keys(setting, cell)
                | {
                    "seeds": len(scores),
                    "diverged": int(cell.runs.diverged.sum()),
                    "missing": len(cell.runs) - len(scores),
                    "final_return_mean": final.mean(),
                    "final_return_sd": final.std(),
                    "final_return_iqm": interquartile_mean(final.to_numpy())
                    if len(final)
                    else None,
                    "eval_return_median": scores.eval_return.dropna().median(),
                    "never_reached_threshold": (reached == 0).sum() if len(reached) else None,
                    "timeout_fraction": cell.timeout_fraction,
                }
                | scores[MEANS].mean().add_suffix("_mean").to_dict()
            )
    table = pd.DataFrame(rows, columns=SUMMARY_COLUMNS)
    return table.astype(dict.fromkeys(SUMMARY_COLUMNS[7:], float))


def seed_table(settings: list[Setting]) -> pd.DataFrame:
    parts = [
        cell.scores.drop(columns="seed_spread")
        .reset_index(names="seed")
        .assign(**_keys(each, cell))
        for each in settings
        for cell in each.cells
    ]
    table = pd.concat(parts) if parts else pd.DataFrame()
    return table.reindex(
        columns=list(dict.fromkeys([*SUMMARY_COLUMNS[:4], "seed", *table.columns]))
    )


def pairs(cells: list[ScoredCell]) -> Iterator[tuple[ScoredCell, ScoredCell]]:
    """One algorithm's first mode, which is `bootstrap` if it was run, against each other one."""
    scored = [cell for cell in cells if len(cell.scores)]
    return ((scored[0], other) for other in scored[1:])


def comparison_table(settings: list[Setting], return_scale: float | None = None) -> pd.DataFrame:
    """Every comparison of the report, corrected as one family."""
    rows, tested, differences, margins = [], [], [], []
    for setting in settings:
        scales = _scales(setting, return_scale)
        for algo, cells in setting.algorithms.items():
            for a, b in pairs(cells):
                untestable = _untestable(a, b)
                for name, paired in paired_differences(a.scores, b.scores):
                    metric = METRICS[name]
                    row: dict[str, Any] = {"algo": algo, "a": a.mode, "b": b.mode, "metric": name}
                    row |= {"setting": setting.label, "claim": metric.claim}
                    rows.append(row)
                    if verdict := untestable or _never_reached(name, a, b):
                        row |= {
                            "seeds": len(paired),
                            "difference": paired.mean(),
                            "verdict": verdict,
                        }
                    else:
                        tested.append(row)
                        differences.append(paired)
                        margins.append(metric.margin * scales[metric.scale])
    for row, comparison in zip(tested, compare_family(differences, margins), strict=True):
        row |= asdict(comparison)
    columns = [
        "algo",
        "a",
        "b",
        "setting",
        "claim",
        "metric",
        *(f.name for f in fields(Comparison)),
    ]
    return pd.DataFrame(rows, columns=columns)


def _untestable(a: ScoredCell, b: ScoredCell) -> str | None:
    if all(cell.runs.diverged.sum() == len(cell.scores) for cell in (a, b)):
        return ALL_DIVERGED
    sees_clock = any(cell.mode in MODES and MODES[cell.mode].sees_clock for cell in (a, b))
    is_same = a.timeout_fraction == b.timeout_fraction == 0 and not sees_clock
    if is_same:
        return SAME_EXPERIMENT
    return None if any(cell.runs.updates.gt(0).any() for cell in (a, b)) else NO_UPDATES


def _never_reached(metric: str, a: ScoredCell, b: ScoredCell) -> str | None:
    """Runs that are all charged the whole budget would always come out as equivalent."""
    if not metric.endswith("to_threshold"):
        return None
    return None if any(cell.scores.reached_threshold.any() for cell in (a, b)) else NEVER_REACHED


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + value if is_formula else value

    text = table.select_dtypes(exclude="number").columns
    return table.assign(**{c: table[c].map(inert) for c in text}).to_csv(
        index=False, float_format="%.10g", lineterminator="\n"
    )


def _keys(setting: Setting, cell: ScoredCell) -> dict[str, Any]:
    names = (cell.name, cell.algo, cell.mode, setting.label)
    return dict(zip(SUMMARY_COLUMNS, names, strict=False))


def paired_differences(a: pd.DataFrame, b: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    """For each metric, a minus b on the seeds that both have."""
    shared = a.index.intersection(b.index)
    sides = []
    for scores in (a.loc[shared], b.loc[shared]):
        # Brown and Forsythe's device: a difference in spread becomes a difference in means.
        spread = (scores.final_return - scores.final_return.dropna().median()).abs()
        sides.append(scores.assign(seed_spread=spread if len(shared) > 2 else np.nan))
    for name in METRICS:
        if len(paired := (sides[0][name] - sides[1][name]).dropna().to_numpy()):
            yield name, paired


def _scales(setting: Setting, return_scale: float | None) -> dict[str, float]:
    """What margins are shares of. None of these depends on which mode is which."""
    pooled = pd.concat([cell.scores for cell in setting.cells]).abs().mean()
    has_threshold = abs(setting.threshold) > 0
    own_scale = abs(setting.threshold) if has_threshold else pooled.fillna(0).eval_return
    return {
        "return": return_scale or own_scale or 1.0,
        "budget": setting.budget,
        "value": pooled.value_obtained or 1.0,
    }
