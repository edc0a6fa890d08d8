"""Find the critic among a script's heads, and which step each row of its gradient belongs to.

Twins are runs that differ in one nudged datum. A row belongs to the step whose observation, when
nudged, moves its output.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Rows = NDArray[np.bool_]
Gradients = Mapping[str, Array]  # by head: [rows, the columns below]
CALL, PASS, OUTPUT, SUM, MIXTURE = range(5)
BASE = "base"
ORDINARY, TIMEOUT, TERMINATION, BOTH = STEPS = ("ordinary", "timeout", "termination", "both")
ENDINGS, FINAL = STEPS[1:], "final"
OBSERVATION_TWINS = ("timed_out", "terminated", "earlier", "final", "reset")
REWARD_TWINS = ("last_reward", "earlier_reward", "first_reward")


class Unreadable(Exception):
    """Its argument names an obstacle."""


class Head:
    """A last linear layer. Its gradient is summed over outputs, unless a softmax cancels that."""

    def __init__(self, name: str, twins: Mapping[str, Gradients], is_smooth: bool) -> None:
        self.name, self._twins, self._base = name, twins, twins[BASE][name]
        sums, mixtures = np.abs(self._base[:, [SUM, MIXTURE]]).sum(axis=0)
        self.column = SUM if sums > 1e-3 * mixtures else MIXTURE
        self.gradient = self._base[:, self.column]
        moves = {
            x: self.change(x, OUTPUT) for x in (*OBSERVATION_TWINS, *REWARD_TWINS) if x in twins
        }
        # Prioritised replay may draw another transition in a twin, whose output is far off.
        far = 0.1 * self._base[:, OUTPUT].std() if is_smooth else np.inf
        self.is_aligned = np.all([np.abs(x) <= far for x in moves.values()], axis=0)
        is_padding = ~np.any([self.gradient, *map(self.change, moves)], axis=0)
        kept = self.is_aligned & ~is_padding
        self.steps = self._label({x: move * kept for x, move in moves.items()})
        # A critic's rows all answer a nudge one way. A policy's signs depend on its actions.
        ends = np.any([self.steps[step] for step in ENDINGS], axis=0)
        paid = {"last_reward": ends, "earlier_reward": self.steps[ORDINARY]}
        by_reward = agreement(
            np.hstack([[], *(self.change(x)[paid[x]] for x in paid if x in twins)])
        )
        # A reward may reach other steps' rows alone: if it is shifted, or in a target network.
        by_any = agreement(self.change("earlier_reward")) if "earlier_reward" in twins else 0.0
        by_state = agreement((self.change("timed_out") * moves["timed_out"])[ends])
        self.may_be_value = self.column == SUM and max(by_reward or by_any, by_state) > 0.8
        feels_rewards = any(self.change(x).any() for x in REWARD_TWINS if x in twins)
        self.rank = feels_rewards, self.may_be_value, self.column == SUM, by_reward > 0.9, by_state

    def distinct(self, rows: Rows) -> int:
        """Replay draws a step many times."""
        return len(np.unique(self._base[rows, OUTPUT].round(5)))

    def is_like(self, critic: Head) -> bool:
        return self is critic or (self.may_be_value and self.rank[:-1] == critic.rank[:-1])

    def change(self, twin: str, column: int | None = None) -> Array:
        """Of each row's gradient, from the base run to that twin."""
        rows = self._twins[twin].get(self.name, self._base[:0])
        rows = rows[np.isin(rows[:, CALL], self._base[:, CALL])]
        if not np.array_equal(rows[:, :OUTPUT], self._base[:, :OUTPUT]):
            raise Unreadable("unrepeatable")
        return (rows - self._base)[:, self.column if column is None else column]

    def _label(self, moves: dict[str, Array]) -> dict[str, Rows]:
        nothing = np.zeros(len(self._base))
        timed_out, terminated, earlier, final, reset = (
            np.abs(moves.get(twin, nothing)) for twin in OBSERVATION_TWINS
        )
        either = np.maximum(timed_out, terminated)
        # Running statistics move every output a little, so a move must be of the nudged ones' size.
        usual = np.sqrt((either**4).sum() / ((either**2).sum() or 1))
        least = usual * (0.15 if np.median(either) else 0.01)
        # A memory carries a nudge on to later rows, so the latest observation names a row.
        is_final = (final > least) & (reset < 0.3 * final)
        is_end = (either > least) & (np.maximum(final, reset) < 0.3 * either)
        return {
            ORDINARY: (earlier > least) & (np.max([either, final, reset], axis=0) < 0.3 * earlier),
            TIMEOUT: is_end & (terminated < 0.3 * either),
            TERMINATION: is_end & (timed_out < 0.3 * either),
            BOTH: is_end & (np.minimum(timed_out, terminated) > 0.7 * either),
            FINAL: is_final,
        }


def ranked_heads(twins: Mapping[str, Gradients], is_smooth: bool) -> list[Head]:
    """The likeliest critic is first."""
    heads = [Head(name, twins, is_smooth) for name, rows in twins[BASE].items() if len(rows)]
    if not all(np.isfinite(rows).all() for each in twins.values() for rows in each.values()):
        raise Unreadable("not_finite")
    return sorted(heads, key=lambda head: head.rank, reverse=True)


def agreement(changes: Array) -> float:
    """1 if all have one sign, and near 0 if the signs are random or the changes too few to tell."""
    signs = np.sign(changes[np.abs(changes) > 1e-3 * np.abs(changes).max(initial=0)])
    return float(abs(signs.mean())) if len(signs) > 1 else 0.0


def size(changes: Array) -> float:
    return float(np.median(np.abs(changes))) if len(changes) else 0.0
