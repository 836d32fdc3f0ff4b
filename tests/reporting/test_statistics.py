import numpy as np
import pytest
import scipy.stats

from fastfocus.reporting import statistics
from fastfocus.reporting.sheet import Sheet


def test_mean_by_hand():
    # s = sqrt(5/3), and t(3) = 3.182446.
    reach = 3.182446 * np.sqrt(5 / 3) / 2
    assert statistics.mean([1, 2, 3, 4]) == pytest.approx((2.5, 2.5 - reach, 2.5 + reach))


def test_one_seed_has_no_interval():
    assert statistics.mean([0.4]).within(0, 1).text() == "0.40"


def test_pairs_are_matched_by_seed():
    estimate = statistics.paired({0: 0.5, 1: 0.2, 2: 0.9, 7: 1.0}, {2: 0.7, 1: 0.3, 0: 0.1})
    interval = scipy.stats.ttest_rel([0.5, 0.2, 0.9], [0.1, 0.3, 0.7]).confidence_interval()
    assert estimate == pytest.approx((0.5 / 3, *interval))


def test_interquartile_mean_against_scipy():
    values = np.random.default_rng(0).exponential(size=11)
    assert statistics.interquartile_mean(values).value == pytest.approx(
        scipy.stats.trim_mean(values, 0.25)
    )
    yuen = scipy.stats.ttest_ind(values, np.zeros(11), equal_var=False, trim=0.25)
    assert statistics.interquartile_mean(values)[1:] == pytest.approx(
        tuple(yuen.confidence_interval())
    )


@pytest.mark.parametrize("seeds", [4, 16])
@pytest.mark.parametrize("estimator", [statistics.mean, statistics.interquartile_mean])
def test_intervals_cover_the_truth_95_times_in_100(estimator, seeds):
    samples = np.random.default_rng(seeds).normal(0.6, 0.1, (4000, seeds))
    assert np.mean([low < 0.6 < high for _, low, high in map(estimator, samples)]) == pytest.approx(
        0.95, abs=0.02
    )


def test_table_two_by_hand():
    result = statistics.transfer([5, 10, 20, 25, 30, 35], [0, 0, 0.5, 18 / 20, 1, 0.8], burn_in=20)
    assert result == pytest.approx((0.8, np.sqrt((0.09 + 0.01 + 0.04) / 4), 0.5, 0.8))


def test_text_stays_text(tmp_path):
    sheet = Sheet(
        "a",
        "A",
        [{"run": "=1+1", "x": statistics.Estimate(-1.0, -2.0, 0.5)}, {"run": r"\b_5%", "x": None}],
    )
    sheet.write_csv(tmp_path / "a.csv")
    assert (
        tmp_path / "a.csv"
    ).read_text() == "run,x,x low,x high\n'=1+1,-1.0,-2.0,0.5\n\\b_5%,,,\n"
    assert r"\textbackslash{}b\_5\% &  \\" in sheet.latex()
