"""What each comparison of the atlas came to, and how well the cost of `terminal` is forecast."""

from itertools import pairwise

import numpy as np
import pandas as pd
from atlas_design import DESIGN
from scipy import stats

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
    false, td = (
        runs[[f"{x}_{q}" for q in QUARTERS]].to_numpy() for x in ("false_reward", "td_error")
    )
    ratios = pd.DataFrame(false / td, runs.index, [f"quarter {q}" for q in QUARTERS])
    return ratios.assign(
        pooled=np.sqrt((false**2).sum(1) / (td**2).sum(1)),
        mean=ratios.mean(axis=1),
        least=ratios.min(axis=1),
        most=ratios.max(axis=1),
    )


def forecast_cases(greedy: pd.DataFrame, seeds: pd.DataFrame) -> tuple[pd.DataFrame, str, float]:
    """The studies with a `forecast`; the candidate and threshold that suit the `form` tasks best.

    A study's number is the median of its seeds'. Dividing by the root of the limit turns the false
    reward's root mean square into its mean, which weighs its frequency more.
    """
    rows = greedy[(greedy.b == "terminal") & (greedy.part != "shortpole")].set_index("study")
    numbers = candidates(seeds).groupby("study").median().reindex(rows.index).dropna()
    rows = rows.loc[numbers.index]
    by_mean = numbers.div(np.sqrt(rows.time_limit), axis=0).add_suffix(" / root of limit")
    numbers = numbers.join(by_mean)
    is_harmed, is_form = rows.cost > 100 * DESIGN["harm"], rows.role == "form"
    name, threshold = max(
        (
            (name, (low + high) / 2)
            for name in numbers
            for low, high in pairwise(sorted(numbers[name][is_form]))
        ),
        key=lambda each: ((numbers[each[0]] > each[1]) == is_harmed)[is_form].sum(),
    )
    rows = rows.assign(forecast=numbers[name], is_harmed=is_harmed, is_at_risk=is_at_risk(rows))
    return rows, name, threshold


def score(cases: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """For each role and rule, the studies that it got right, missed, or warned of in vain."""
    rules = {"false reward": cases.forecast > threshold, "limit and discount": cases.is_at_risk}
    tables = {
        rule: pd.DataFrame(
            {
                "right": warns == cases.is_harmed,
                "missed": ~warns & cases.is_harmed,
                "false alarm": warns & ~cases.is_harmed,
            }
        )
        .groupby(cases.role)
        .sum()
        for rule, warns in rules.items()
    }
    return pd.concat(tables).swaplevel().sort_index()


def gaits(seeds: pd.DataFrame) -> pd.DataFrame:
    """The design's three tests of CleanRL's PPO."""
    ours, theirs = (
        seeds.last_100[seeds["mode"] == mode].dropna() for mode in DESIGN["modes"]["two"]
    )
    slow = [scores[scores <= DESIGN["fast_gait"]] for scores in (ours, theirs)]
    fast = [len(scores) - len(own) for scores, own in zip((ours, theirs), slow, strict=True)]
    tests = {
        "median": (ours.median(), theirs.median(), stats.mannwhitneyu(ours, theirs).pvalue),
        "fast seeds": (*fast, stats.fisher_exact([fast, list(map(len, slow))]).pvalue),
        "slow mean": (*map(np.mean, slow), stats.ttest_ind(*slow, equal_var=False).pvalue),
    }
    table = pd.DataFrame(tests, [*DESIGN["modes"]["two"], "p"]).T
    holm = (table.p.sort_values() * [3, 2, 1]).cummax().clip(upper=1)
    return table.assign(p_holm=holm, sd=[None, None, [round(each.std()) for each in slow]])


def summary(greedy: pd.DataFrame, seeds: pd.DataFrame) -> str:
    """The tables of docs/atlas.md."""
    counts = pd.crosstab(greedy.b, greedy.outcome[greedy.part == "map"])
    cases, name, threshold = forecast_cases(greedy, seeds)
    pole = seeds.groupby(["study", "mode"], sort=False).agg(
        greedy_return=("greedy_return", "mean"),
        value=("value", "median"),
        off_track=("off_track", "mean"),
        fell=("fell", "mean"),
    )
    tables = {
        "The map": counts.reindex(columns=OUTCOMES, fill_value=0),
        f"The forecast: {name}, over {threshold:.3g}": score(cases, threshold),
        "CleanRL's PPO": gaits(seeds),
        "CartPole cut short": pole.dropna(subset="greedy_return").round(2),
    }
    return "\n\n".join(f"{title}\n{table.to_string()}" for title, table in tables.items())
