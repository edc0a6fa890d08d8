"""Judge each pair of arms on each metric. All the tests of a report are one family."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from trunclab.analysis import statistics
from trunclab.analysis.cells import MODE, PILOT, RANDOM, Cell
from trunclab.analysis.groups import Group, grouped, in_order, mark_swept, resolve
from trunclab.analysis.metrics import METRICS, curve_edges, distance_from_median
from trunclab.analysis.statistics import Array, Difference
from trunclab.config.schema import Claim
from trunclab.truncation import MODES

CLAIMS = get_args(Claim)  # those that a study has to settle, unless it names fewer
ROUNDING = 1e-9  # relative, so that no verdict depends on the reward's unit
FAR_BELOW = 0.25  # of what training gained on a random policy
SIDE_WEIGHT = 0.1  # of any test but a claim's main one, in sharing out the error rate
SAME_EXPERIMENT = "same experiment: no episode timed out"
SAME_RUNS = "same experiment: the runs are identical"
ALL_DIVERGED = "no answer: every run diverged"
NO_UPDATES = "no answer: no update ran"
NOTHING_LEARNED = "no answer: nothing was learned"
NEVER_REACHED = "no answer: no run reached the threshold"
OTHER_BUDGETS = "no answer: one budget is in episodes and the other in steps"
OTHER_VALUES = "no answer: the values are of different rewards or discounts"
OTHER_LIMITS = "no answer: training episodes have different limits"
OTHER_THRESHOLDS = "no answer: the thresholds differ"
NO_SHARED_SEEDS = "no answer: the two have no seed in common"


@dataclass
class Comparison:
    """A row of comparisons.csv, after the names of what it compares."""

    claim: str
    metric: str
    seeds: int
    difference: float
    ci_low: float = np.nan
    ci_high: float = np.nan
    p: float = np.nan
    p_holm: float = np.nan
    margin: float = np.nan
    is_equivalent: bool | None = None
    verdict: str = ""
    is_main: bool = False
    mean_a: float = np.nan
    mean_b: float = np.nan
    unseen_collapse_rate: float = np.nan
    seeds_needed: float = np.nan

    @property
    def is_found(self) -> bool:
        return self.verdict in ("higher", "lower")

    @property
    def is_open(self) -> bool:
        return self.verdict.startswith("inconclusive")

    @property
    def favours_a(self) -> bool:
        return self.difference * METRICS[self.metric].better > 0


@dataclass(eq=False)
class Pair:
    group: Group
    a: str
    b: str
    asked: Sequence[str] = CLAIMS
    rows: dict[str, Comparison] = field(default_factory=dict)  # by metric

    @property
    def cells(self) -> tuple[Cell, Cell]:
        return self.group.arms[self.a], self.group.arms[self.b]

    @property
    def main(self) -> dict[str, Comparison]:
        return {row.claim: row for row in self.rows.values() if row.is_main}

    @property
    def claims(self) -> list[Comparison]:
        return [row for claim, row in self.main.items() if claim in self.asked]


class Judged(NamedTuple):
    cells: list[Cell]
    key: str
    groups: list[Group]
    pairs: list[Pair]
    rivals: list[Pair]  # algorithm against algorithm, for the ranking


class _Test(NamedTuple):
    row: Comparison
    difference: Difference
    weight: float
    otherwise: str | None  # the verdict if it finds no difference


def judge_study(
    cells: list[Cell], study: Mapping[str, Any], key: str | None = None, scale: float | None = None
) -> Judged:
    """On the question that its folder remembers, except for a `key` or `scale` given here."""
    scale = scale or study.get("margin", 0) / METRICS["eval_return"].margin
    return judge(cells, key or study.get("compare"), scale, study.get("claims", CLAIMS))


def judge(
    cells: list[Cell], key: str | None, scale: float | None = None, claims: Sequence[str] = CLAIMS
) -> Judged:
    key = resolve(key, cells)
    mark_swept(cells, key)
    groups = grouped(cells, key)
    pairs = rivals = [Pair(group, *arms, claims) for group in groups for arms in group.pairs]
    tests = [test for pair in pairs for test in _tests(pair, scale)]
    if key != "algo" and cells:
        mode = min((cell.keys[MODE] for cell in cells), key=lambda name: in_order([name]))
        ranked = grouped([cell for cell in cells if cell.keys[MODE] == mode], "algo")
        rivals = [Pair(group, *arms) for group in ranked for arms in group.pairs]
        tests += [
            test._replace(weight=SIDE_WEIGHT)
            for pair in rivals
            for test in _tests(pair, scale)
            if test.weight > SIDE_WEIGHT
        ]
    if tests:
        _decide(tests)
    return Judged(cells, key, groups, pairs, rivals)


def _decide(tests: list[_Test]) -> None:
    family = Difference(*np.array([test.difference for test in tests]).T)
    margins = np.array([test.row.margin for test in tests])
    weights = np.array([test.weight for test in tests])
    decision = statistics.decide(family, margins, weights)
    radii, needed = statistics.radius(family), statistics.seeds_needed(family, margins, weights)
    for i, (row, _, _, otherwise) in enumerate(tests):
        row.ci_low, row.ci_high = row.difference - radii[i], row.difference + radii[i]
        row.p, row.p_holm = decision.p[i], decision.p_holm[i]
        row.is_equivalent = bool(decision.is_equivalent[i]) and not otherwise
        if row.is_equivalent:
            row.unseen_collapse_rate = statistics.unseen_collapse_rate(
                row.seeds, max(weights.sum(), 1)
            )
        if decision.is_found[i]:
            row.verdict = "higher" if row.difference > 0 else "lower"
        elif otherwise or row.is_equivalent:
            row.verdict = otherwise or f"equivalent within {row.margin:.3g}"
        elif row.seeds < 2:
            row.verdict = "inconclusive, one seed cannot tell"
        else:
            row.seeds_needed = needed[i]
            about = "about" if needed[i] < statistics.MOST_SEEDS else "no fewer than"
            row.verdict = f"inconclusive, {about} {needed[i]:.0f} seeds would settle it"


def _tests(pair: Pair, scale: float | None) -> Iterator[_Test]:
    """Fill in the pair's rows, and yield those that can be tested."""
    a, b = pair.cells
    samples = dict(_samples(a, b))
    if not samples:
        pair.rows["final_return"] = Comparison(
            "performance", "final_return", 0, np.nan, verdict=NO_SHARED_SEEDS, is_main=True
        )
        return
    # Exploration and the training limit colour the training return, unless both arms share them.
    prefers_greedy = pair.group.key != MODE or a.has_own_evaluation_limit or a.is_held_out
    prefers_greedy = prefers_greedy and not greedy_failures(pair)
    order = sorted(samples, key=lambda name: not (prefers_greedy and name == "eval_return"))
    main = {METRICS[name].claim: name for name in reversed(order)}
    scales, untestable = _scales(a, b, scale), _untestable(pair)
    for name, (first, second) in samples.items():
        metric = METRICS[name]
        difference = (
            statistics.paired(first - second) if a.is_paired else statistics.unpaired(first, second)
        )
        row = Comparison(metric.claim, name, int(difference.seeds), float(difference.mean))
        row.is_main, row.mean_a, row.mean_b = name in main.values(), first.mean(), second.mean()
        pair.rows[name] = row
        # Values can differ where returns cannot, as on a task with one action.
        may_differ = untestable == NOTHING_LEARNED and metric.claim == "values"
        row.verdict = (not may_differ and untestable) or _incomparable(name, a, b) or ""
        if not row.verdict:
            row.margin = metric.margin * scales[metric.scale]
            weight = 1.0 if row.is_main and row.claim in pair.asked else SIDE_WEIGHT
            yield _Test(row, difference, weight, untestable)


def greedy_failures(pair: Pair) -> list[str]:
    """The arms whose policy scores far less without its randomness than with it.

    Their greedy return says little of what they learned. Like a margin, this rests on the first
    seeds, so adding more does not change which metric decides.
    """
    span, failures = _size(pair.cells, "final_return"), []
    for arm, cell in zip((pair.a, pair.b), pair.cells, strict=True):
        pilot = cell.scores[:PILOT]
        if cell.evaluates_as_it_trains:
            falls = pilot.final_return - pilot.eval_return
        elif (
            not cell.is_held_out and (pilot.final_return > cell.random("final_return").mean()).any()
        ):
            falls = cell.random("eval_return").reindex(pilot.index) - pilot.eval_return
        else:
            continue
        noise = np.nan_to_num((pilot.eval_return_se**2).mean() / max(len(pilot), 1)) ** 0.5
        if falls.mean() > max(FAR_BELOW * span, 3 * noise):
            failures.append(arm)
    return failures


def _samples(a: Cell, b: Cell) -> Iterator[tuple[str, tuple[Array, Array]]]:
    """For each metric that both have, their seeds' scores."""
    shared = a.scores.index.intersection(b.scores.index)
    sides = []
    for cell in (a, b):
        scores = scores_beside(cell, (a, b))
        scores = scores.loc[shared] if a.is_paired else scores
        side = dict(zip(scores.columns, scores.to_numpy().T, strict=True))
        sides.append(
            side
            | {"seed_spread": side["final_return"], "absolute_value_bias": abs(side["value_bias"])}
        )
    for name in METRICS:
        first, second = sides[0][name], sides[1][name]
        if a.is_paired:
            first, second = first + 0 * second, second + 0 * first  # a gap in either is one in both
        first, second = first[~np.isnan(first)], second[~np.isnan(second)]
        if name == "seed_spread":
            if min(len(first), len(second)) > 2:
                yield name, (distance_from_median(first), distance_from_median(second))
        elif len(first) and len(second):
            yield name, (first, second)


def scores_beside(cell: Cell, arms: Iterable[Cell]) -> pd.DataFrame:
    """Its scores, with speed measured only as far as the arm with the smallest budget went."""
    budget = min(arm.budget for arm in arms if arm.unit == cell.unit)
    if budget == cell.budget or not len(cell.curves):
        return cell.scores
    widths = np.diff(np.minimum(curve_edges(cell.budget), budget))
    time = f"{cell.unit}_to_threshold"
    cut = {
        "area_under_curve": cell.curves @ widths / budget,
        time: cell.scores[time].clip(0, budget),
    }
    return cell.scores.assign(**cut)


def _untestable(pair: Pair) -> str | None:
    a, b = cells = pair.cells
    if all(cell.runs.diverged.sum() == len(cell.scores) for cell in cells):
        return ALL_DIVERGED
    if pair.group.key == MODE and a.timeout_fraction == b.timeout_fraction == 0:
        is_blind = all(arm in MODES and not MODES[arm].sees_clock for arm in (pair.a, pair.b))
        if is_blind or a.scores.equals(b.scores):  # a user's mode is not imported to ask it
            return SAME_EXPERIMENT
    if pair.group.key != MODE and _are_identical(a, b):
        return SAME_RUNS
    if all("updates" in cell.runs and not cell.runs.updates.gt(0).any() for cell in cells):
        return NO_UPDATES
    # Modes train alike, so one that learns shows that the others had their chance.
    witnesses = list(pair.group.arms.values()) if pair.group.key == MODE else cells
    has_learned = any(beats_random(cell) is not False for cell in witnesses) or any(
        _beats(*two) for two in permutations(witnesses, 2)
    )
    return None if has_learned else NOTHING_LEARNED


def _are_identical(a: Cell, b: Cell) -> bool:
    """To the last digit of their predicted values, which any effect on learning would move."""
    has_values = len(a.evaluations) > 0 and a.evaluations.value_predicted.notna().all()
    tables = ((a.evaluations, b.evaluations), (a.episodes, b.episodes))
    return has_values and all(np.array_equal(x, y, equal_nan=True) for x, y in tables)


def _beats(a: Cell, b: Cell) -> bool:
    """Greedy returns can show what a random policy's few episodes are too noisy to."""
    gains = (a.scores.eval_return - b.scores.eval_return).dropna().to_numpy()
    gains = gains - ROUNDING * a.scores.eval_return.abs().max()
    return a.game == b.game and len(gains) > 1 and statistics.is_clearly_positive(gains)


def beats_random(cell: Cell) -> bool | None:
    """On the whole, or in one seed beyond doubt. None if no random policy's score is known."""
    verdict = None
    for metric in RANDOM:
        random = cell.random(metric)
        if len(gains := (cell.scores[metric] - random).dropna()):
            # A random policy's score may be a mean of as few as ten episodes.
            noise = np.sqrt(np.nan_to_num(random.var()) + cell.scores.final_sd**2 / 10)
            rounding = ROUNDING * random.abs().max()
            stands_out = metric == "final_return" and (gains - 4 * noise > rounding).any()
            gains = gains.to_numpy() - rounding
            is_alone_above = len(gains) == 1 and gains[0] > 0
            if stands_out or is_alone_above or statistics.is_clearly_positive(gains):
                return True
            verdict = False
    return verdict


def _incomparable(name: str, a: Cell, b: Cell) -> str | None:
    claim, keys = METRICS[name].claim, differing(a, b)
    is_of_training = METRICS[name].scale in ("training", "budget")
    if is_of_training and "env.time_limit" in keys and a.has_own_evaluation_limit:
        return OTHER_LIMITS
    if claim == "speed" and a.unit != b.unit:
        return OTHER_BUDGETS
    if claim == "values" and any(k.startswith(("reward.", "train.gamma")) for k in keys):
        return OTHER_VALUES
    if name.endswith("to_threshold") and a.threshold != b.threshold:
        return OTHER_THRESHOLDS
    if name.endswith("to_threshold"):  # runs that are all charged the budget would be "equivalent"
        soonest = min(cell.scores[name].min() for cell in (a, b))
        return None if soonest < min(a.budget, b.budget) else NEVER_REACHED
    return None


def differing(a: Cell, b: Cell) -> list[str]:
    return [key for key, text in a.keys.items() if b.keys.get(key, text) != text]


def _scales(a: Cell, b: Cell, chosen: float | None) -> dict[str, float]:
    """What margins are shares of. They rest on the first seeds, and not on which arm is which."""
    returns = np.concatenate([a.pilot_returns, b.pilot_returns])
    holds = a.threshold == b.threshold and 0 < np.sum(returns >= a.threshold) < len(returns)
    threshold = abs(a.threshold) if holds else 0.0
    is_own = a.has_own_evaluation_limit and a.keys["eval.time_limit"] != a.keys["env.time_limit"]
    is_other = is_own or a.is_held_out
    return {
        "training": (0 if is_own else chosen) or threshold or _size((a, b), "final_return"),
        "greedy": chosen or (0 if is_other else threshold) or _size((a, b), "eval_return"),
        "budget": min(a.budget, b.budget),
        "value": _size((a, b), "value_obtained"),
    }


def _size(cells: Iterable[Cell], metric: str) -> float:
    """The most that an arm gained on a random policy or, if that is unknown, on zero."""
    gains, levels = [], []
    for cell in cells:
        pilot = cell.scores[metric][:PILOT]
        gains.append(abs((pilot - cell.random(metric).reindex(pilot.index)).mean()))
        levels.append(pilot.abs().mean())
    gain, level = (float(np.fmax.reduce(each, initial=0)) for each in (gains, levels))
    return gain if gain > ROUNDING * level else level or 1.0
