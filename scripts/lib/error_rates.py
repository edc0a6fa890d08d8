"""Simulate reports whose truth is known, with a look at the verdicts whenever seeds are added.

A report counts as wrong if any of its tests is wrong at any look, so no way of choosing when to
stop can do worse. The claims' metrics and the groups are independent, which is the hardest case.
Several groups are taken for different tasks, and their overall verdicts count too.

It looks at every count from 3 to 40 seeds, and then at every tenth. For findings the two arms are
alike. For equivalences one arm alone has the shape, and falls short by exactly the margin; a
verdict that met no collapse and stated a rate above the true one is right.
"""

import argparse

import numpy as np

from trunclab.analysis import statistics
from trunclab.analysis.cells import PILOT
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


BEST = 25  # the best score, where a random policy's is 0


def with_overall(arms, weights):
    """Scores [reports, groups, metrics, seeds] as [reports, tests, seeds], and the tests' weights.

    Overall tests come last. As in a report, the first seeds give each task its normaliser.
    """
    groups, weights = arms[0].shape[1], np.asarray(weights)
    tests = [each.reshape(len(each), -1, each.shape[-1]) for each in arms]
    if groups == 1:
        return tests, weights
    best = np.maximum(*(each[:, :, :1, :PILOT].mean(axis=-1, keepdims=True) for each in arms))
    pooled = ((each / best).mean(axis=1) * BEST for each in arms)
    tests = [np.concatenate(two, axis=1) for two in zip(tests, pooled, strict=True)]
    return tests, np.append(np.tile(weights, groups), groups * weights)


def false_findings(shape, groups, reports, looks=LOOKS, unpaired_ratio=0):
    """Both arms are alike. If unpaired, the second has `unpaired_ratio` times the seeds."""
    rng, size, ratio = np.random.default_rng(0), (reports, groups, len(CLAIMS)), unpaired_ratio or 1
    a, b = (BEST - SHAPES[shape](rng, (*size, looks[-1] * n)) for n in (1, ratio))
    is_wrong = np.zeros(reports, bool)
    for seeds in looks:
        arms = [
            np.concatenate([x, distance_from_median(x[:, :, :1])], axis=2)
            for x in (a[..., :seeds], b[..., : seeds * ratio])
        ]
        (x, y), weights = with_overall(arms, [1] * len(CLAIMS) + [SIDE_WEIGHT])
        family = statistics.unpaired(x, y) if unpaired_ratio else statistics.paired(x - y)
        is_wrong |= statistics.decide(family, 1.0, weights).is_found.any(axis=-1)
    return is_wrong.mean()


def false_equivalences(shape, groups, reports, looks=LOOKS):
    """One arm alone falls short, in every claim and group by exactly the margin on average.

    A verdict is right if it met no collapse, and said that one of that rate could be missed.
    """
    rng, size = np.random.default_rng(1), (reports, groups, len(CLAIMS), looks[-1])
    whole, short = np.full(size, float(BEST)), BEST - SHAPES[shape](rng, size)
    (a, b), weights = with_overall([whole, short], np.ones(len(CLAIMS)))
    differences, collapses = b - a + rng.normal(0, 0.1, a.shape), b < a - 1e-9
    is_wrong = np.zeros(reports, bool)
    for seeds in looks:
        family = statistics.paired(differences[..., :seeds])
        claimed = statistics.decide(family, 1.0, weights).is_equivalent
        stated = statistics.unseen_collapse_rate(seeds, weights.sum() / weights)
        is_excused = (COLLAPSE_RATES.get(shape, 1) < stated) & ~collapses[..., :seeds].any(axis=-1)
        is_wrong |= (claimed & ~is_excused).any(axis=-1)
    return is_wrong.mean()


def seeds_to_settle(effect, margin, groups, reports):
    """Where `seeds=auto` stops for one claim, while others stay open. In standard deviations."""
    # The overall tests weigh as much as all the others.
    rng, tests = np.random.default_rng(2), groups * len(CLAIMS) * min(groups, 2)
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
    print("% of reports wrong at any look, with 1 group / 4 groups and their overall verdicts")
    print("| seeds' scores | false finding | the same, unpaired | false equivalence |")
    for shape in SHAPES:
        rates = [
            [false_findings(shape, groups, reports) for groups in (1, 4)],
            [false_findings(shape, groups, reports, LOOKS[:44], 2) for groups in (1, 4)],
            [false_equivalences(shape, groups, reports) for groups in (1, 4)],
        ]
        texts = (" / ".join(f"{100 * rate:.1f}" for rate in each) for each in rates)
        print("|", shape, "|", " | ".join(texts), "|", flush=True)
    print("\nSeeds at which half (four fifths) have settled")
    print("| effect | margin | 1 group | 4 groups |")
    for effect, margin in [(3, 0), (2, 0), (1, 0), (0.5, 0), (0, 2), (0, 1), (0, 0.5)]:
        counts = (seeds_to_settle(effect, margin, groups, reports) for groups in (1, 4))
        texts = (f"{half:.0f} ({most:.0f})" for half, most in counts)
        print(f"| {effect} | {margin} |", " | ".join(texts), "|", flush=True)


if __name__ == "__main__":
    main()
