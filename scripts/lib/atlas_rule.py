"""What each comparison of the atlas came to, and how the practitioner's rule fares."""

import numpy as np
import pandas as pd

SETTLED = ("worse", "better", "same")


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
    """The rule, from what a user of that mode can see. It was formed on the `form` tasks alone."""
    horizons = (rows.time_limit * (1 - rows.gamma)).round(6)
    return rows.b.isin(["terminal", "leak"]) & (rows.timeout_fraction_b > 0.5) & (horizons < 10)


def score(greedy: pd.DataFrame) -> pd.DataFrame:
    """How many comparisons came to each outcome. Deadlines and clocks are not the rule's matter."""
    rows = greedy[(greedy.kind != "deadline") & (greedy.b != "time_aware")]
    says = is_at_risk(rows).map({True: "at risk", False: "safe"}).rename("the rule says")
    counts = pd.crosstab([rows.role, says], rows.outcome)
    return counts.reindex(columns=[*SETTLED, "open", "no answer"], fill_value=0)


def summary(greedy: pd.DataFrame) -> str:
    settled, counts = greedy.outcome.isin(SETTLED).sum(), score(greedy)
    text = f"{settled} of {len(greedy)} comparisons on the greedy return are settled."
    return f"{text}\n\n{counts.to_string()}" if len(counts) else text
