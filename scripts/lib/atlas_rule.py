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


def summary(greedy: pd.DataFrame) -> str:
    settled = greedy.outcome.isin(SETTLED).sum()
    return f"{settled} of {len(greedy)} comparisons on the greedy return are settled."
