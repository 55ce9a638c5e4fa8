import numpy as np
import pytest

from chronos_dist import Forecaster, InputError, forecast
from tests.support import make_job, make_sales, read_output_table

WEEKLY_PATTERN = np.array([20.0, 22, 24, 30, 45, 60, 10])


def test_naive_forecasts_repeat_the_last_value_or_season_despite_a_missing_value():
    values = np.r_[WEEKLY_PATTERN, WEEKLY_PATTERN + 1]
    values[-3] = np.nan
    seasonal_means = Forecaster("seasonal-naive").predict([values, [3, 4]], 8, season=7).mean
    assert seasonal_means.tolist() == [[21, 23, 25, 31, 45, 61, 11, 21], [4] * 8]
    assert Forecaster("naive").predict([values], 2, season=7).mean.tolist() == [[11, 11]]


@pytest.mark.parametrize(
    "model_name",
    ["naive", "seasonal-naive"]
    + [pytest.param(name, marks=pytest.mark.compat) for name in ("auto-ets", "auto-arima", "auto-theta", "croston")],
)
def test_80_percent_intervals_have_near_nominal_coverage(model_name):
    rng = np.random.default_rng(0)
    random_walks = 100 + rng.normal(size=(300, 77)).cumsum(axis=1)
    intermittent_series = rng.gamma(2, 3, (40, 77)) * (rng.random((40, 77)) < 0.95)
    seasonal_series = np.tile(WEEKLY_PATTERN, 11) + rng.normal(0, 2, (16, 77))
    series = {"naive": random_walks, "croston": intermittent_series}.get(model_name, seasonal_series)
    quantiles = Forecaster(model_name).predict(list(series[:, :70]), 7, [0.1, 0.9], season=7).quantiles
    is_covered = (quantiles[..., 0] <= series[:, 70:]) & (series[:, 70:] <= quantiles[..., 1])
    assert 0.65 < is_covered.mean() < 0.92


@pytest.mark.compat
def test_failed_fit_records_the_fallback_model(tmp_path):
    frame = make_sales(freq="MS")
    job = make_job(tmp_path, frame[(frame.item != "i0") | (frame.date > "2024-01-01")], signed=True)
    forecast(job, model={"name": "auto-ets"})
    assert read_output_table(job).groupby("item").model.first().tolist() == ["seasonal-naive", "auto-ets", "auto-ets"]


def test_misspelled_baseline_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'seasonal-naive'"):
        Forecaster("seasonal_naive")
