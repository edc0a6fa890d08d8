"""Paired permutation tests, their intervals, and verdicts. The unit is the seed.

One matrix product gives a comparison's test, its interval and its equivalence test. The tests
hold these to `scipy.stats.permutation_test`, which would need a search to give the interval.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]
ALPHA = 0.05
POWER = 0.8
RESAMPLES = 2**14
MOST_RESAMPLES = 2**18


@dataclass(frozen=True)
class Comparison:
    seeds: int
    difference: float
    ci_low: float
    ci_high: float
    p: float
    p_holm: float
    margin: float
    is_equivalent: bool
    verdict: str


def compare_family(differences: Sequence[Array], margins: Sequence[float]) -> list[Comparison]:
    """Judge each array of per-seed differences, with Holm's correction over all of them."""
    family = len(differences)
    # Enough resamples that the smallest possible p-value survives the correction.
    resamples = min(max(RESAMPLES, int(10 * family / ALPHA)), MOST_RESAMPLES)
    tests = [sign_flip_test(d, m, resamples) for d, m in zip(differences, margins, strict=True)]
    p_holm = holm(np.array([test[2] for test in tests]))
    p_equivalent = holm(np.array([test[3] for test in tests]))
    comparisons = []
    for i, (values, margin, (low, high, p, _)) in enumerate(
        zip(differences, margins, tests, strict=True)
    ):
        mean = float(values.mean())
        is_equivalent = bool(p_equivalent[i] <= ALPHA and -margin < low and high < margin)
        if p_holm[i] <= ALPHA:
            verdict = "higher" if mean > 0 else "lower"
        elif is_equivalent:
            verdict = f"equivalent within {margin:.3g}"
        elif len(values) < 2:
            verdict = "inconclusive, one seed cannot tell"
        else:
            verdict = (
                f"inconclusive, about {seeds_needed(values, margin, family)} seeds would settle it"
            )
        comparisons.append(
            Comparison(len(values), mean, low, high, p, p_holm[i], margin, is_equivalent, verdict)
        )
    return comparisons


def sign_flip_test(
    differences: Array, margin: float, resamples: int = RESAMPLES
) -> tuple[float, float, float, float]:
    """The 95% interval of the mean, the p-value of "it is 0", and that of "it is past the margin".

    Flipping the signs of some differences lowers their sum exactly when those have a positive
    mean. So the test of any shift counts the subset means on each side of it, and the shifts that
    it keeps lie between two of their quantiles (Hartigan, 1969).
    """
    subsets = _subsets(len(differences), resamples)
    means = np.sort(subsets @ differences / subsets.sum(axis=1))
    patterns = len(means) + 1  # flipping nothing counts on both sides
    tie = 1e-12 * np.abs(differences).max()

    def share_at_most(shift: float) -> float:
        return float(1 + np.searchsorted(means, shift + tie, side="right")) / patterns

    def share_at_least(shift: float) -> float:
        return float(patterns - np.searchsorted(means, shift - tie, side="left")) / patterns

    tail = int(patterns * ALPHA / 2)
    low, high = (means[tail - 1], means[-tail]) if tail else (-math.inf, math.inf)
    p = min(1.0, 2 * min(share_at_most(0.0), share_at_least(0.0)))
    return float(low), float(high), p, max(share_at_most(-margin), share_at_least(margin))


def holm(p_values: Array) -> Array:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)[np.argsort(order)]


def seeds_needed(differences: Array, margin: float, family: int) -> int:
    """Seeds for an 80% chance of a verdict either way, if the effect and noise are as seen."""
    z = NormalDist().inv_cdf(1 - ALPHA / 2 / family) + NormalDist().inv_cdf(POWER)
    effect = abs(float(differences.mean()))
    distance = max(effect, margin - effect)
    needed = (z * differences.std(ddof=1) / distance) ** 2 if distance else 0.0
    fewest = math.log2(2 * family / ALPHA)  # below this, no pattern of signs is rare enough
    seeds = math.ceil(max(needed, fewest, len(differences) * 1.25))
    step = 10 ** max(len(str(seeds)) - 2, 0)
    return -(-seeds // step) * step


def interquartile_mean(values: Array) -> float:
    cut = len(values) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())


def mean_and_band(curves: Array) -> tuple[Array, Array, Array]:
    """The mean over seeds (the rows) and its pointwise 95% t interval. One seed gives no band."""
    seeds, mean = len(curves), curves.mean(axis=0)
    if seeds < 2:
        return mean, mean * np.nan, mean * np.nan
    radius = stdtrit(seeds - 1, 1 - ALPHA / 2) * curves.std(axis=0, ddof=1) / math.sqrt(seeds)
    return mean, mean - radius, mean + radius


@lru_cache(maxsize=2)
def _subsets(size: int, resamples: int) -> Array:
    """Non-empty subsets as rows of 0 and 1: all of them if they are few, else a fixed sample."""
    if size <= math.log2(resamples):
        return (np.arange(1, 2**size)[:, None] >> np.arange(size) & 1).astype(float)
    rows = min(resamples, 2**25 // size) - 1
    chosen = np.random.default_rng(0).integers(0, 2, (rows, size), dtype=np.uint8)
    return chosen[chosen.any(axis=1)].astype(float)
