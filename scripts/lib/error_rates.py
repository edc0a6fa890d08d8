"""Simulate reports whose truth is known, with a look at the verdicts whenever seeds are added.

A report counts as wrong if any of its tests is wrong at any look, so no way of choosing when to
stop can do worse. The claims' metrics are independent, which is the hardest case.
"""

import argparse

import numpy as np

from trunclab.analysis import statistics
from trunclab.analysis.comparisons import CLAIMS, SIDE_WEIGHT
from trunclab.analysis.metrics import distance_from_median
from trunclab.analysis.sequential import FEWEST_TO_STOP_ON_EQUIVALENCE, STEP, next_count

LOOKS = [*range(3, 40), *range(40, 301, 10)]
# How far a seed falls short of the best score. Each has a mean of 1.
SHAPES = {
    "normal": lambda rng, size: rng.normal(1, 1, size),
    "skewed (exponential)": lambda rng, size: rng.exponential(1, size),
    "very skewed (log-normal)": lambda rng, size: rng.lognormal(-0.5, 1, size),
    "70% tied at a ceiling": lambda rng, size: (rng.random(size) < 0.3) * rng.gamma(4, 5 / 6, size),
    "half succeed, half fail": lambda rng, size: 2.0 * (rng.random(size) < 0.5),
    "1 in 20 collapses": lambda rng, size: 20.0 * (rng.random(size) < 0.05),
}
COLLAPSE_RATES = {
    "70% tied at a ceiling": 0.3,
    "half succeed, half fail": 0.5,
    "1 in 20 collapses": 0.05,
}


def joined(*differences):
    return statistics.Difference(*np.concatenate(differences, axis=-1))


def false_findings(shape, pairs, reports, looks=LOOKS, unpaired_ratio=0):
    """Both arms are alike. If unpaired, the second has `unpaired_ratio` times the seeds."""
    rng, size = np.random.default_rng(0), (reports, pairs * len(CLAIMS))
    a = SHAPES[shape](rng, (*size, looks[-1]))
    b = SHAPES[shape](rng, (*size, looks[-1] * max(unpaired_ratio, 1)))
    weights = np.repeat([1, SIDE_WEIGHT], [size[1], pairs])
    is_wrong = np.zeros(reports, bool)
    for seeds in looks:
        scores = a[..., :seeds], b[..., : seeds * max(unpaired_ratio, 1)]
        spreads = [distance_from_median(each[:, :pairs]) for each in scores]
        family = joined(
            *(
                statistics.unpaired(x, y) if unpaired_ratio else statistics.paired(x - y)
                for x, y in (scores, spreads)
            )
        )
        is_wrong |= statistics.decide(family, 1.0, weights).is_found.any(axis=-1)
    return is_wrong.mean()


def false_equivalences(shape, pairs, reports, looks=LOOKS):
    """One arm alone falls short, in every claim by exactly the margin on average.

    A verdict is right if it met no collapse, and said that one of that rate could be missed.
    """
    rng, size = np.random.default_rng(1), (reports, pairs * len(CLAIMS), looks[-1])
    shortfalls = SHAPES[shape](rng, size)
    differences = rng.normal(0, 0.1, size) - shortfalls
    is_wrong = np.zeros(reports, bool)
    for seeds in looks:
        family = statistics.paired(differences[..., :seeds])
        claimed = statistics.decide(family, 1.0, np.ones(size[1])).is_equivalent
        if COLLAPSE_RATES.get(shape, 1) < statistics.unseen_collapse_rate(seeds, size[1]):
            claimed &= shortfalls[..., :seeds].any(axis=-1)
        is_wrong |= claimed.any(axis=-1)
    return is_wrong.mean()


def seeds_to_settle(effect, margin, pairs, reports):
    """Where `seeds=auto` stops for one claim, while others stay open. In standard deviations."""
    rng, tests = np.random.default_rng(2), pairs * len(CLAIMS)
    differences = rng.normal(0, 1, (reports, tests, LOOKS[-1]))
    differences[:, 0] += effect
    margins, weights = np.append(margin, np.zeros(tests - 1)), np.ones(tests)
    counts = np.full(reports, STEP)
    for seeds in range(STEP, LOOKS[-1], STEP):
        if (now := counts == seeds).any():
            family = statistics.paired(differences[now, :, :seeds])
            decision = statistics.decide(family, margins, weights)
            is_settled = decision.is_found | (
                decision.is_equivalent & (seeds >= FEWEST_TO_STOP_ON_EQUIVALENCE)
            )
            needed = statistics.seeds_needed(family, margins, weights)[:, 0]
            counts[now] = np.where(is_settled[:, 0], seeds, next_count(seeds, needed))
    return np.percentile(counts, [50, 80])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=2000, help="for each figure")
    reports = parser.parse_args().reports
    print("% of reports wrong at any look, with 1 pair / 4 pairs")
    print("| seeds' scores | false finding | the same, unpaired | false equivalence |")
    for shape in SHAPES:
        rates = [
            [false_findings(shape, pairs, reports) for pairs in (1, 4)],
            [false_findings(shape, pairs, reports, LOOKS[:44], 2) for pairs in (1, 4)],
            [false_equivalences(shape, pairs, reports) for pairs in (1, 4)],
        ]
        texts = (" / ".join(f"{100 * rate:.1f}" for rate in each) for each in rates)
        print("|", shape, "|", " | ".join(texts), "|", flush=True)
    print("\nSeeds at which half (four fifths) have settled")
    print("| effect | margin | 1 pair | 4 pairs |")
    for effect, margin in [(3, 0), (2, 0), (1, 0), (0.5, 0), (0, 2), (0, 1), (0, 0.5)]:
        counts = (seeds_to_settle(effect, margin, pairs, reports) for pairs in (1, 4))
        texts = (f"{half:.0f} ({most:.0f})" for half, most in counts)
        print(f"| {effect} | {margin} |", " | ".join(texts), "|", flush=True)


if __name__ == "__main__":
    main()
