import random
from array import array
from itertools import product
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relevo.sim.compare.stats import beta_cdf, between_means, between_shares, of_mean, of_share, t_critical

samples = st.lists(st.integers(0, 10**6).map(float), min_size=8, max_size=40, unique=True)


@pytest.fixture(scope="module")
def stats():
    return pytest.importorskip("scipy.stats", reason="the intervals are checked against SciPy")


def paired(wins, losses, size):
    rest = size - wins - losses
    return [1] * wins + [0] * losses + [1] * rest, [0] * wins + [1] * losses + [1] * rest


@pytest.mark.parametrize("degrees", [1, 2, 5, 29, 199, 10**4, 10**7])
def test_critical_values_match_scipy(stats, degrees):
    assert t_critical(0.95, degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-6)


@given(x=st.floats(0, 1), a=st.floats(0.5, 5000), b=st.floats(0.5, 5000))
def test_the_beta_distribution_matches_scipy(stats, x, a, b):
    assert beta_cdf(x, a, b) == pytest.approx(stats.beta.cdf(x, a, b), abs=1e-9)


@given(values=samples)
def test_a_means_interval_matches_scipy_and_stays_above_zero(stats, values):
    ours, theirs = of_mean(values), stats.ttest_1samp(values, 0).confidence_interval()
    assert (ours.low, ours.high) == pytest.approx((max(theirs.low, 0), theirs.high), abs=1e-3)


def test_a_paired_difference_matches_scipy(stats):
    draw = random.Random(0).random
    for shift in (-0.5, 0, 0.05, 0.5):
        first = array("d", (100 * draw() for _ in range(30)))
        second = array("d", (value + shift + draw() - 0.5 for value in first))
        ours, theirs = between_means(first, second), stats.ttest_rel(first, second)
        assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval()))
        assert ours.clear == (theirs.pvalue < 0.05)


@pytest.mark.parametrize(("hits", "size"), [(0, 1), (1, 1), (0, 200), (200, 200), (1, 3), (93, 100), (7, 100_000)])
def test_a_shares_interval_matches_scipy(stats, hits, size):
    ours = of_share([1] * hits + [0] * (size - hits))
    assert (ours.low, ours.high) == pytest.approx(tuple(stats.binomtest(hits, size).proportion_ci()), abs=1e-9)


def test_shares_differ_clearly_only_when_scipys_exact_test_agrees(stats):
    for wins, losses in product(range(14), range(1, 14)):
        is_significant = stats.binomtest(wins, wins + losses).pvalue < 0.05
        assert between_shares(*paired(wins, losses, 40)).clear == is_significant


@pytest.mark.parametrize(
    ("size", "win", "loss"), [(4, 0.5, 0.5), (10, 0.3, 0.05), (30, 0.02, 0), (30, 0.2, 0.2), (30, 0.6, 0.1)]
)
def test_the_interval_between_shares_covers_the_truth(size, win, loss):
    covered = 0
    for wins in range(size + 1):
        for losses in range(size + 1 - wins):
            interval = between_shares(*paired(wins, losses, size))
            chance = comb(size, wins) * comb(size - wins, losses) * win**wins * loss**losses
            covered += (
                (interval.low <= win - loss <= interval.high) * chance * (1 - win - loss) ** (size - wins - losses)
            )
    assert covered >= 0.94


def test_a_share_of_all_or_none_is_still_uncertain():
    assert of_share([1] * 10).low < 0.7
    assert of_share([0] * 10).high > 0.3
    same = between_shares([1] * 10, [1] * 10)
    assert same.low < 0 < same.high


def test_one_run_bounds_no_mean():
    assert of_mean([3]).model_dump() == {"mean": 3, "low": None, "high": None, "rough": True}
    assert not between_means([3], [1]).clear


@pytest.mark.parametrize(("size", "clear"), [(2, False), (5, False), (6, True)])
def test_a_few_seeds_that_agree_prove_nothing(size, clear):
    assert between_means([2] * size, [1] * size).clear == clear
    assert between_shares([1] * size, [0] * size).clear == clear


def test_a_constant_is_its_own_interval():
    interval = of_mean([0.1] * 3)
    assert interval.low == interval.mean == interval.high == 0.1


def test_an_interval_from_few_or_lopsided_runs_is_called_rough():
    assert of_mean(range(10)).rough
    assert not of_mean(range(60)).rough
    assert of_mean([0] * 196 + [5] * 4).rough
    assert not of_mean([0] * 1960 + [5] * 40).rough
