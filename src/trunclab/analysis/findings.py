"""The report's answers in plain words: what was found, how large it is, and what to do."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trunclab.analysis import comparisons
from trunclab.analysis.comparisons import Comparison, Judged, Pair
from trunclab.analysis.groups import Names, sheets, titles
from trunclab.analysis.metrics import METRICS
from trunclab.analysis.sequential import is_settled
from trunclab.analysis.tables import interval, meaning, number

# Each claim's heading, and how to say that an arm did better or worse on it.
CLAIMS = {
    "stability": ("Stability", "is more stable", "is less stable"),
    "speed": ("Learning speed", "learns faster", "learns more slowly"),
    "performance": ("Final performance", "ends better", "ends worse"),
    "values": ("Value estimates", "is more accurate", "is less accurate"),
}
# For each verdict that leaves a whole pair without an answer, the reason and what to do.
UNANSWERED = {
    comparisons.ALL_DIVERGED: ("every run diverged", "Try a lower train.lr, or train.grad_clip."),
    comparisons.NO_UPDATES: ("no update ran, so nothing was learned", "Try more train.rounds."),
    comparisons.NOTHING_LEARNED: (
        "nothing was learned, as neither clearly beats a random policy's return",
        "Train for longer (train.rounds), or try another train.lr or algo; if the task needs "
        "memory, env.frame_stack may help.",
    ),
    comparisons.SAME_EXPERIMENT: (
        "no episode timed out, so the modes were the same experiment",
        "Set an env.time_limit that episodes reach.",
    ),
    comparisons.SAME_RUNS: (
        "their runs are identical, so the setting had no effect here",
        "Check that this algorithm and task use the setting.",
    ),
    comparisons.NO_SHARED_SEEDS: ("they have no seed in common", "Run the same seeds in both."),
}
ONLY_VALUES = (
    "no answer, as neither clearly beats a random policy",
    "If actions matter on this task, train for longer before you compare returns.",
)
MOST_LISTED = 12


class Line(NamedTuple):
    heading: str
    sentence: str
    measure: str = ""  # what the sizes are
    sizes: list[list[str]] | None = None  # a heading, and a row a group


class Answer(NamedTuple):
    title: str
    lines: list[Line]
    advice: str


def answers(judged: Judged, names: Names) -> Iterator[Answer]:
    """One for each pair of arms on each sheet."""
    pairs_of = defaultdict(list)
    for pair in judged.pairs:
        pairs_of[pair.group].append(pair)
    for sheet in sheets(judged.groups) if judged.pairs else []:
        title, labels = titles(sheet, names)
        by_arms: dict[tuple[str, str], dict[str, Pair]] = defaultdict(dict)
        for group in sheet:
            for pair in pairs_of[group]:
                by_arms[pair.a, pair.b][labels[group]] = pair
        for arms, pairs in by_arms.items():
            a, b = (names.of(judged.key, arm) for arm in arms)
            heading = f"{a} against {b}" + (f" ({title})" if title else "")
            yield Answer(heading, list(_lines(a, b, pairs, names)), _advice(a, b, pairs))


def is_unsettled(judged: Judged) -> bool:
    return not all(is_settled(row) for pair in judged.pairs for row in pair.claims)


def _lines(a: str, b: str, pairs: dict[str, Pair], names: Names) -> Iterator[Line]:
    reasons = {label: _why_unanswered(pair) for label, pair in pairs.items()}
    claims = list(CLAIMS)
    if all(reasons.values()):
        heading = "Returns" if any(map(_values_differ, pairs.values())) else "No answer"
        yield Line(heading, _joined({k: why[0] for k, why in reasons.items() if why}))
        claims = ["values"] if heading == "Returns" else []
    for claim in claims:
        rows = {label: pair.main[claim] for label, pair in pairs.items() if claim in pair.main}
        if not rows:
            continue
        sentence = _joined({label: _finding(a, pairs[label], row) for label, row in rows.items()})
        if rates := [row.unseen_collapse_rate for row in rows.values() if row.is_equivalent]:
            sentence += f" A collapse that strikes under {max(rates):.0%} of seeds could be hidden."
        metric = next(iter(rows.values())).metric
        metric = "value_bias" if claim == "values" else metric
        measure = meaning(metric, names)
        margins = {number(row.margin) for row in rows.values()}
        if len(margins) == 1 and claim != "values":
            measure += f"; a difference matters from {margins.pop()}"
        if len(rows) > MOST_LISTED:
            measure += f" (the first {MOST_LISTED}; comparisons.csv has all)"
        head = ["", a, b, "difference" + " in size" * (claim == "values"), "95% interval"]
        sizes = [[k, *_size(pairs[k], row)] for k, row in rows.items() if not np.isnan(row.p)]
        yield Line(
            CLAIMS[claim][0], sentence, measure, [head, *sizes[:MOST_LISTED]] if sizes else None
        )


def _why_unanswered(pair: Pair) -> tuple[str, str] | None:
    why = UNANSWERED.get(pair.claims[0].verdict) if pair.claims else None
    return ONLY_VALUES if why and _values_differ(pair) else why


def _values_differ(pair: Pair) -> bool:
    return any(row.is_found and row.claim == "values" for row in pair.rows.values())


def _finding(a: str, pair: Pair, main: Comparison) -> str:
    """One group's verdict on one claim, in a phrase."""
    if main.is_found:
        phrase = f"{a} {CLAIMS[main.claim][1 if main.favours_a else 2]}"
        end = pair.main.get("performance")
        if main.is_equivalent:
            phrase += ", but by too little to matter"
        elif (
            main.claim == "stability" and end and _matters(end) and end.favours_a != main.favours_a
        ):
            phrase += f", but at a {'lower' if main.favours_a else 'higher'} return"
    elif main.is_equivalent:
        phrase = "no difference that matters" + " so far" * (not is_settled(main))
    elif main.is_open:
        phrase = "no clear difference" if main.claim == "values" else "too few seeds to tell"
    else:
        phrase = main.verdict.replace("same experiment", "no answer").replace(":", ", as", 1)
    others = [row for row in pair.rows.values() if row.claim == main.claim and _matters(row)]
    if main.claim == "values":
        return phrase + ", though their biases differ" * bool(others and not main.is_found)
    for row in others:
        if not (_matters(main) and row.favours_a == main.favours_a):
            how = "better" if row.favours_a else "worse"
            phrase += f", though {a} does {how} on the {METRICS[row.metric].meaning}"
    return phrase


def _matters(row: Comparison) -> bool:
    return row.is_found and not row.is_equivalent


def _size(pair: Pair, row: Comparison) -> list[str]:
    means = pair.rows["value_bias"] if row.claim == "values" else row
    sizes = map(number, (means.mean_a, means.mean_b, row.difference))
    return [*sizes, interval(row.ci_low, row.ci_high)]


def _advice(a: str, b: str, pairs: dict[str, Pair]) -> str:
    def advise(pair: Pair) -> str:
        values = pair.main.get("values")
        accurate = values and _matters(values) and (a if values.favours_a else b)
        if why := _why_unanswered(pair):
            advice = why[1].removesuffix(".")
            return f"For values, prefer {accurate}. {advice}" if accurate else advice
        # Being steady or quick is no merit in the arm that ends worse.
        found = [row for row in pair.claims if _matters(row)]
        deciding = [row for row in found if row.claim == "performance"] or found
        winners = {a if row.favours_a else b for row in deciding}
        if len(winners) == 2:
            return "Choose between speed and stability"
        if winners:
            is_early = any(row.is_open and row.claim == "performance" for row in pair.claims)
            return f"Prefer {winners.pop()}" + " so far, but add seeds" * is_early
        if not all(map(is_settled, pair.claims)):
            return "Add seeds before you choose"
        return f"For values, prefer {accurate}; for returns, either" if accurate else "Use either"

    return _joined({label: advise(pair) for label, pair in pairs.items()}, ". ")


def _joined(phrases: dict[str, str], between: str = "; ") -> str:
    """Each phrase once, with the groups that it holds for unless it holds for all."""
    groups = defaultdict(list)
    for label, phrase in phrases.items():
        groups[phrase].append(label)
    parts = []
    for phrase, labels in groups.items():
        more = f" and {len(labels) - MOST_LISTED} more" * (len(labels) > MOST_LISTED)
        listed = ("; " if any("," in label for label in labels) else ", ").join(
            labels[:MOST_LISTED]
        )
        parts.append(f"{phrase} ({listed}{more})" if len(groups) > 1 else phrase)
    return between.join(parts) + "."
