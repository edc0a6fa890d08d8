"""What each comparison of the atlas came to, and how well the cost of `terminal` is forecast."""

import numpy as np
import pandas as pd
from atlas_design import DESIGN

OUTCOMES = ["worse", "better", "same", "open", "no answer"]
QUARTERS = range(1, 5)


def outcomes(table: pd.DataFrame) -> pd.DataFrame:
    """The rows on the greedy return. `cost` and `radius` are percentages of the task's span.

    A difference that is shown to be inside the margin is the `same`, even if it is real.
    """
    rows = table[table.metric == "eval_return"]
    cases = {
        "same": rows.is_equivalent.eq(True),
        "worse": rows.verdict == "higher",
        "better": rows.verdict == "lower",
        "open": rows.verdict.str.startswith("inconclusive"),
    }
    return rows.assign(
        outcome=np.select(list(cases.values()), list(cases), "no answer"),
        cost=100 * rows.difference / rows.span,
        radius=100 * (rows.ci_high - rows.difference) / rows.span,
    )


def is_at_risk(rows: pd.DataFrame) -> pd.Series:
    """The rule of limit and discount: most episodes time out, within ten horizons."""
    horizons = (rows.time_limit * (1 - rows.gamma)).round(6)
    return (rows.timeout_fraction_b > 0.5) & (horizons < 10)


def candidates(seeds: pd.DataFrame) -> pd.DataFrame:
    """For each run of `bootstrap`, the ways to set its false reward against its TD errors."""
    runs = seeds.dropna(subset="td_error_4").set_index(["study", "seed"])
    false, td = (runs[[f"{x}_{q}" for q in QUARTERS]].to_numpy() for x in ("false_reward", "td_error"))
    ratios = pd.DataFrame(false / td, runs.index, [f"quarter {q}" for q in QUARTERS])
    return ratios.assign(
        pooled=np.sqrt((false**2).sum(1) / (td**2).sum(1)),
        mean=ratios.mean(axis=1),
        least=ratios.min(axis=1),
        most=ratios.max(axis=1),
    )


def forecast_cases(greedy: pd.DataFrame, seeds: pd.DataFrame) -> pd.DataFrame:
    """The studies that have a forecast, with each candidate's median over their seeds."""
    rows = greedy[(greedy.b == "terminal") & (greedy.role != "none") & (greedy.part != "shortpole")]
    rows = rows.assign(is_harmed=rows.cost > 100 * DESIGN["harm"], is_at_risk=is_at_risk(rows))
    return rows.join(candidates(seeds).groupby("study").median(), on="study", how="inner")
