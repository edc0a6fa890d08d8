"""The tests against SciPy, and the verdicts against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from trunclab.analysis import metrics
from trunclab.analysis.statistics import (
    compare_family,
    holm,
    interquartile_mean,
    mean_and_band,
    sign_flip_test,
)
from trunclab.analysis.tables import paired_differences


def scipy_p(differences, alternative="two-sided"):
    return stats.permutation_test(
        (differences,), np.mean, permutation_type="samples", alternative=alternative
    ).pvalue


@pytest.mark.parametrize("seed", range(6))
def test_p_values_and_intervals_equal_scipys_exact_test(seed):
    rng = np.random.default_rng(seed)
    differences = (rng.normal(0.5, 1, 10) * (rng.random(10) < 0.8)).round(1)  # with ties
    low, high, p, p_equivalent = sign_flip_test(differences, margin=1.2)
    assert p == pytest.approx(scipy_p(differences))
    one_sided = (scipy_p(differences + 1.2, "greater"), scipy_p(differences - 1.2, "less"))
    assert p_equivalent == pytest.approx(max(one_sided))
    for edge, outwards in ((low, -1e-6), (high, 1e-6)):
        assert scipy_p(differences - edge - outwards) <= 0.05 < scipy_p(differences - edge)


def test_sampled_intervals_are_near_the_t_interval_on_normal_data():
    values = np.random.default_rng(0).normal(1, 2, 60)
    expected = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert sign_flip_test(values, 1)[:2] == pytest.approx(expected, abs=0.02)
    assert np.ravel(mean_and_band(values[:, None])[1:]) == pytest.approx(expected)
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_holm_by_hand():
    assert holm(np.array([0.04, 0.01, 0.5, 0.03])) == pytest.approx([0.09, 0.04, 0.5, 0.09])


def test_each_kind_of_verdict():
    noise = np.tile([-1.0, 1.0], 10)
    cases = [noise + 5, noise - 5, noise / 10, 20 * noise, np.array([3.0]), np.full(5, 9.0)]
    verdicts = [each.verdict for each in compare_family(cases, [2.0] * 6)]
    assert verdicts[:3] == ["higher", "lower", "equivalent within 2"]
    # (2.638 + 0.842)^2 * (20.52 / 2)^2 = 1275 seeds
    assert verdicts[3] == "inconclusive, about 1300 seeds would settle it"
    assert verdicts[4] == "inconclusive, one seed cannot tell"
    assert verdicts[5] == "inconclusive, about 8 seeds would settle it"  # 2 / 2^8 * 6 < 0.05


def normal_runs(rng, seeds, mean=100.0, spread=5.0):
    return rng.normal(mean, spread, (seeds, 1)) + rng.normal(0, 5, (seeds, 50))


def ceiling_runs(rng, seeds):
    """Most seeds sit on the ceiling, and a few fall far now and then."""
    shaky = rng.random((seeds, 1)) < 0.3
    return 200 - shaky * (rng.random((seeds, 50)) < 0.15) * rng.exponential(40, (seeds, 50))


def family(*pairs_of_runs):
    """The verdicts that the report would give, by metric, for each pair of cells."""
    names, differences = [], []
    for pair in pairs_of_runs:
        sides = []
        for runs in pair:
            rows = [metrics.training_metrics(np.arange(1, 51), run, 50, np.nan) for run in runs]
            scores = pd.DataFrame(rows).assign(area_under_curve=runs.mean(axis=1))
            sides.append(scores.reindex(columns=list(metrics.METRICS)))
        for name, paired in paired_differences(*sides):
            names.append(name)
            differences.append(paired)
    results = compare_family(differences, [1.0] * len(differences))
    return list(zip(names, (each.verdict for each in results), strict=True))


@pytest.mark.parametrize("runs", [normal_runs, ceiling_runs])
def test_without_an_effect_the_family_is_wrong_at_most_5_percent_of_the_time(runs):
    rng, trials = np.random.default_rng(0), 300
    wrong = 0
    for _ in range(trials):
        verdicts = family(*((runs(rng, 20), runs(rng, 20)) for _ in range(2)))
        wrong += any(verdict in ("higher", "lower") for _, verdict in verdicts)
    assert wrong <= stats.binom.ppf(0.95, trials, 0.05)


def test_a_difference_as_large_as_the_margin_is_seldom_called_equivalent():
    rng = np.random.default_rng(0)
    families = (compare_family(list(rng.normal(1, 1, (4, 12))), [1.0] * 4) for _ in range(400))
    assert sum(any(each.is_equivalent for each in family) for family in families) <= 0.05 * 400


def test_planted_differences_in_mean_and_in_spread_are_found():
    rng = np.random.default_rng(0)
    found_mean = found_spread = 0
    for _ in range(20):
        verdicts = dict(family((normal_runs(rng, 50, mean=106), normal_runs(rng, 50))))
        found_mean += verdicts["final_return"] == "higher"
        verdicts = dict(family((normal_runs(rng, 50), normal_runs(rng, 50, spread=14))))
        found_spread += verdicts["seed_spread"] == "lower"
    assert min(found_mean, found_spread) >= 18


def test_metrics_by_hand():
    returns = np.concatenate([np.zeros(10), np.full(22, 10.0), [4, 10, 10, 10, 10, 10, 10, 8]])
    found = metrics.training_metrics(np.arange(1, 41), returns, 40, threshold=9)
    assert found["final_return"] == 9
    assert found["final_sd"] == pytest.approx(np.sqrt((25 + 6 + 1) / 7))
    assert found["drawdown"] == (6 + 2) / 2
    assert found["to_threshold"] == 28  # 18 tens in a window of 20
    never = metrics.training_metrics(np.arange(1, 41), returns, 40, threshold=11)
    assert (never["reached_threshold"], never["to_threshold"]) == (False, 40)


def test_a_curve_in_steps_weighs_episodes_by_their_length():
    curve = metrics.learning_curve(np.array([3, 150.0]), np.array([10, 20.0]), 200, after=0)
    assert curve[[0, 1, 2, 74, 75]].tolist() == [10, 15, 20, 20, 0]
