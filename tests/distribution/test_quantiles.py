import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from chronos_dist.distribution.counts import forecast_counts
from chronos_dist.distribution.quantiles import QuantileFunction, RawForecast
from chronos_dist.limits import DECILES

KNOT_VALUES = st.lists(st.floats(-100, 100), min_size=9, max_size=9)


def make_quantile_function(values, is_floored):
    return QuantileFunction(RawForecast(DECILES, np.reshape(values, (1, 1, 1, -1))), np.array([[is_floored]]))


@given(KNOT_VALUES, st.booleans(), st.lists(st.floats(1e-6, 1 - 1e-6), min_size=2, max_size=12))
def test_quantiles_are_finite_sorted_and_floored_at_any_levels(values, is_floored, levels):
    quantiles = make_quantile_function(values, is_floored).compute_quantiles(sorted(levels))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    assert not is_floored or quantiles.min() >= 0


@given(KNOT_VALUES, st.booleans())
def test_mean_equals_integral_of_quantile_function(values, is_floored):
    quantile_function = make_quantile_function(values, is_floored)
    integral = quantile_function.compute_quantiles((np.arange(4000) + 0.5) / 4000).mean()
    assert quantile_function.compute_mean().item() == pytest.approx(integral, abs=0.05)


def test_exponential_upper_tail_is_exact():
    quantile_function = make_quantile_function(stats.expon.ppf(DECILES), True)
    np.testing.assert_allclose(
        quantile_function.compute_quantiles([0.99, 0.999]).ravel(), stats.expon.ppf([0.99, 0.999])
    )


@given(st.integers(1, 5000))
def test_single_observation_gives_geometric_distribution(units):
    quantiles, mean = forecast_counts(np.array([[np.nan, units]]), np.array([True]), [0.13, 0.51, 0.993])
    np.testing.assert_array_equal(quantiles[0], stats.geom.ppf([0.13, 0.51, 0.993], 1 / (1 + units)) - 1)
    assert mean[0] == units
