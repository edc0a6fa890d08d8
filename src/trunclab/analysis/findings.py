"""The report's plain words: the answers, and what is missing from the study."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from trunclab.analysis.metrics import METRICS
from trunclab.analysis.settings import ALGORITHMS, Setting
from trunclab.analysis.tables import ALL_DIVERGED, NO_UPDATES, SAME_EXPERIMENT, pairs

# Each claim's heading, and how to say that a mode did better or worse on it.
CLAIMS = {
    "stability": ("Stability", "is more stable", "is less stable"),
    "speed": ("Learning speed", "learns faster", "learns more slowly"),
    "performance": ("Final performance", "ends better", "ends worse"),
    "values": ("Value bias", "is more optimistic", "is more pessimistic"),
}
# For each verdict that is no answer, the reason and any advice.
UNANSWERED = {
    ALL_DIVERGED: ("every run diverged", "try a lower train.lr"),
    NO_UPDATES: ("no update ran, so nothing was learned", "try more train.rounds"),
    SAME_EXPERIMENT: ("no episode timed out, so the modes were the same experiment",),
}


class Answer(NamedTuple):
    title: str
    lines: list[tuple[str, str]]  # heading and sentence


def answers(comparisons: pd.DataFrame) -> list[Answer]:
    found = []
    for (setting, a, b), rows in comparisons.groupby(["setting", "a", "b"], sort=False):
        title = f"{a} against {b}" + (f" ({setting})" if setting else "")
        if why := _why_unanswered(rows):
            lines = [("No answer", "; ".join(why) + ".")]
        else:
            lines = [
                (words[0], _sentence(a, own, words[1:]))
                for claim, words in CLAIMS.items()
                if len(own := rows[rows.claim == claim])
            ]
        found.append(Answer(title, lines))
    return found


def _why_unanswered(rows: pd.DataFrame) -> tuple[str, ...] | None:
    return UNANSWERED.get(rows.verdict.iloc[0]) if rows.verdict.nunique() == 1 else None


def _sentence(mode: str, rows: pd.DataFrame, words: tuple[str, ...]) -> str:
    algorithms = defaultdict(list)
    for algo, own in rows.groupby("algo", sort=False):
        algorithms[_finding(mode, own, words)].append(ALGORITHMS.get(algo, algo))
    return (
        "; ".join(f"{finding} ({', '.join(names)})" for finding, names in algorithms.items()) + "."
    )


def _finding(mode: str, rows: pd.DataFrame, words: tuple[str, ...]) -> str:
    """One algorithm's verdicts on the metrics of one claim, in a phrase."""
    if why := _why_unanswered(rows):
        return f"no answer, as {why[0]}"
    found = rows[rows.verdict.isin(["higher", "lower"])]
    is_good = {
        (row.difference > 0) == (METRICS[row.metric].better >= 0) for row in found.itertuples()
    }
    if len(is_good) == 2:
        return "the metrics disagree"
    if is_good:
        how_much = ", but by less than the margin" if found.is_equivalent.all() else ""
        return f"{mode} {words[0] if is_good.pop() else words[1]}{how_much}"
    return "no difference that matters" if rows.is_equivalent.all() else "too few seeds to tell"


def caveats(runs: pd.DataFrame, settings: list[Setting]) -> list[str]:
    notes = [*_unscored(runs)]
    if len({cell.mode for setting in settings for cell in setting.cells}) == 1:
        notes.append(
            "Only one mode was run, so there is nothing to compare; add truncation=on,off."
        )
        notes += [note for setting in settings for note in _without_curves(setting)]
    else:
        for setting in settings:
            notes += [*_gaps(setting), *_without_curves(setting)]
    for cell, own in runs.groupby("cell"):
        seeds = defaultdict(list)
        for seed, texts in own.set_index("seed").notes.dropna().items():
            for text in texts:
                seeds[text].append(seed)
        notes += [f"{cell}, {_seeds(own)}: {text}." for text, own in seeds.items()]
    sources = {
        item for history in runs.sources.dropna() for each in history for item in each.items()
    }
    if len(sources) > len(dict(sources)):
        notes.append(
            "The source code changed during this study; each run.json has its fingerprints."
        )
    return notes


def _unscored(runs: pd.DataFrame) -> Iterator[str]:
    for cell, own in runs[runs.status != "done"].groupby("cell"):
        if own.diverged.any():
            yield f"{cell}, {_seeds(own.seed[own.diverged])}: diverged; scored as the worst."
        rest = own[~own.diverged]
        for status, seeds in rest.groupby("status"):
            what = "failed" if status in ("failed", "damaged") else f"unfinished ({status})"
            why = "".join(f" {error}" for error in seeds.error.dropna()[:1])
            yield f"{cell}, {_seeds(seeds.seed)}: {what}, and left out.{why}"


def _gaps(setting: Setting) -> Iterator[str]:
    where = f" at {setting.label}" if setting.label else ""
    alone = []
    for algo, cells in setting.algorithms.items():
        name = ALGORITHMS.get(algo, algo)
        if sum(len(cell.scores) > 0 for cell in cells) == 1:
            alone.append(name)
        for a, b in pairs(cells):
            for has, lacks in ((a, b), (b, a)):
                if len(unpaired := has.scores.index.difference(lacks.scores.index)):
                    yield (
                        f"{name}{where}: {lacks.mode} lacks {_seeds(unpaired)} of {has.mode}, "
                        "so their comparison uses only the seeds that both have."
                    )
    if alone:
        yield (
            f"Only one mode has results for {', '.join(alone)}{where}, so there is nothing to "
            "compare; add -m truncation=on,off."
        )
    if all(cell.timeout_fraction == 0 for cell in setting.cells):
        yield (
            f"No episode timed out{where}. If {setting.task} has a deadline, it may report it as "
            "a termination; trunclab-check can tell."
        )
    if max(len(cell.scores) for cell in setting.cells) == 1:
        yield f"One seed{where} gives no interval and no verdict; raise seeds."


def _without_curves(setting: Setting) -> Iterator[str]:
    for cell in setting.cells:
        if len(silent := cell.scores.index.difference(cell.curves.index)):
            yield (
                f"{cell.name}, {_seeds(silent)}: no training episode ended in the last fifth, so "
                "only the final evaluation counts; raise train.rounds, or set env.time_limit."
            )


def _seeds(seeds: Iterable[int]) -> str:
    listed = [str(seed) for seed in seeds]
    more = f" and {len(listed) - 10} more" if len(listed) > 10 else ""
    return f"seed{'s' * (len(listed) > 1)} {', '.join(listed[:10])}{more}"
