from functools import cache

import pytest

from benchmarks.totals import compare_with_summed_quantiles, score_hierarchy_levels
from tests.support import require_shared_path

pytestmark = pytest.mark.long
MIN_GROUP_COVERAGE = 0.7
MAX_GROUP_COVERAGE = 0.9


@cache
def compute_coverage_by_level(dataset):
    return score_hierarchy_levels(dataset, require_shared_path("data")).groupby("dimension").coverage.mean()


def test_m5_totals_beat_summed_quantiles_and_have_nominal_coverage():
    (summed_quantiles_loss, _), (loss, coverage) = compare_with_summed_quantiles(require_shared_path("data")).values()
    assert loss < 0.75 * summed_quantiles_loss
    assert 0.75 <= coverage <= 0.87


@pytest.mark.parametrize(
    ("dataset", "level"), [("m5_store", "store_id,dept_id"), ("walmart_weekly", "store"), ("walmart_weekly", "dept")]
)
def test_group_totals_have_nominal_coverage(dataset, level):
    assert MIN_GROUP_COVERAGE <= compute_coverage_by_level(dataset)[f"totals:{level}"] <= MAX_GROUP_COVERAGE


def test_m5_store_total_coverage_does_not_regress():
    coverage = compute_coverage_by_level("m5_store")["totals:store_id"]
    assert 5 / 8 <= coverage <= MAX_GROUP_COVERAGE  # docs/accuracy.md reports 5 of 8 windows.


# Only pytest.fail is an expected failure: an AssertionError in the backtest is reported.
@pytest.mark.xfail(reason="the interval covers 5 of 8 windows", raises=pytest.fail.Exception, strict=True)
def test_m5_store_total_has_nominal_coverage():
    coverage = compute_coverage_by_level("m5_store")["totals:store_id"]
    if not MIN_GROUP_COVERAGE <= coverage <= MAX_GROUP_COVERAGE:
        pytest.fail(f"the coverage is {coverage:.3f}")
