"""The scales of a task's returns: for equivalence margins, and for normalised scores.

They rest on each cell's first seeds and not on which arm is which, so adding seeds moves nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trunclab.analysis.cells import PILOT, ROUNDING, Cell

CHOSEN = "the margin or scale that you gave"
MOST_OF_OWN_RETURN = 2  # so a margin of 2.5% is at most 5% of the arms' own returns


class Scale(NamedTuple):
    size: float
    origin: str


class Normaliser(NamedTuple):
    """A normalised score is (return - zero) / unit."""

    zero: float = 0.0
    unit: float = 1.0


def margin_scale(score: str, a: Cell, b: Cell, chosen: float | None) -> Scale:
    """What the margins that follow that score are shares of."""
    if score == "budget":
        return Scale(min(a.budget, b.budget), "the budget")
    level = _largest(cell.scores[score].iloc[:PILOT].abs().mean() for cell in (a, b))
    if score == "value_obtained":
        return Scale(level or 1.0, "the obtained value")
    is_greedy = score == "eval_return"
    is_own = a.has_own_evaluation_limit and a.keys["eval.time_limit"] != a.keys["env.time_limit"]
    if chosen and (is_greedy or not is_own):
        return Scale(chosen, CHOSEN)
    returns = np.concatenate([a.pilot_returns, b.pilot_returns])
    holds = a.threshold == b.threshold and 0 < np.sum(returns >= a.threshold) < len(returns)
    if holds and a.threshold and not (is_greedy and (is_own or a.is_held_out)):
        scale = Scale(abs(a.threshold), "the task's reward threshold")
    else:
        scale = gain_on_random((a, b), "eval_return" if is_greedy else "final_return")
    # Where random play is ruinous, a share of the gain on it would dwarf the returns themselves.
    return min(scale, Scale(MOST_OF_OWN_RETURN * level or np.inf, "twice the arms' own return"))


def gain_on_random(cells: Iterable[Cell], metric: str) -> Scale:
    cells = list(cells)
    gain = _largest(abs(cell.pilot_mean(metric) - cell.pilot_random(metric)) for cell in cells)
    level = _largest(cell.scores[metric].iloc[:PILOT].abs().mean() for cell in cells)
    if gain > ROUNDING * level:
        return Scale(gain, "the larger distance from a random policy")
    return Scale(level or 1.0, "the arms' own return")


def normaliser(cells: list[Cell], metric: str) -> Normaliser:
    """0 is a random policy, and 1 the task's best cell.

    If none beats a known random policy, returns are divided by the largest in size.
    """
    zero = float(np.fmin.reduce([cell.pilot_random(metric) for cell in cells]))
    gain = _largest(cell.pilot_mean(metric) - zero for cell in cells)
    if gain > ROUNDING * abs(zero):
        return Normaliser(zero, gain)
    return Normaliser(0.0, _largest(abs(cell.pilot_mean(metric)) for cell in cells) or 1.0)


def _largest(values: Iterable[float]) -> float:
    """Or 0, if none is known or positive."""
    return float(np.fmax.reduce(list(values), initial=0))
