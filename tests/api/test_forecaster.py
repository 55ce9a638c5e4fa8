"""The output rules of `Forecaster`, on inputs that upstream Chronos forecasts badly."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from chronos_dist import Forecaster, InputError
from tests.support import COLUMNS, LEVELS, make_ragged_series, make_sales, require_shared_path


@pytest.fixture(scope="module")
def t5_nano():
    return Forecaster(require_shared_path("models/t5-nano"), precision="float32")


@pytest.fixture(params=["bolt", "chronos2", "t5_nano"])
def model(request):
    return request.getfixturevalue(request.param)


def make_weekly_wave(length, start=0):
    return np.sin(2 * np.pi * np.arange(start, start + length) / 7)


@pytest.mark.parametrize("model", ["bolt", "chronos2"], indirect=True)
def test_mean_of_intermittent_sales_is_the_rate_although_the_median_is_zero(model):
    series = list(np.random.default_rng(0).poisson(0.3, (16, 256)))
    result = model.predict(series, 14, [0.5])
    assert result.mean.mean() == pytest.approx(0.3, abs=0.09)
    assert result.quantiles.max() == 0


def test_quantiles_of_counts_are_sorted_non_negative_integers(model):
    series = list(np.random.default_rng(1).poisson([[0.2], [3], [40]], (3, 70)))
    result = model.predict(series, 10, [0.001, 0.3, 0.999])
    assert (np.diff(result.quantiles) >= 0).all()
    assert result.quantiles.min() == 0
    np.testing.assert_array_equal(result.quantiles, np.rint(result.quantiles))
    assert (result.mean != np.rint(result.mean)).any()


def test_bolt_quantiles_are_extrapolated_beyond_its_highest_level(bolt):
    values = np.random.default_rng(2).gamma(4, 25, (200, 228))
    quantiles = bolt.predict(list(values[:, :200]), 28, [0.9, 0.95, 0.99]).quantiles
    assert (np.diff(quantiles) > 0).all()
    assert (values[:, 200:] <= quantiles[..., 2]).mean() > 0.975


def test_empty_series_is_skipped_and_infinity_is_masked(model):
    with_infinity = make_ragged_series([60])[0]
    with_nan = with_infinity.copy()
    with_infinity[5] = np.inf
    with_nan[5] = np.nan
    result = model.predict([[np.nan] * 9, with_infinity, with_nan, []], 5)
    assert result.skipped.tolist() == [True, False, False, True]
    np.testing.assert_allclose(result.mean[1], result.mean[2], rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("model", ["bolt", "chronos2"], indirect=True)
def test_small_amplitude_is_preserved_at_a_large_offset(model):
    result = model.predict([1e9 + 10 * make_weekly_wave(210)], 14, [0.5])
    assert np.abs(result.quantiles[0, :, 0] - 1e9 - 10 * make_weekly_wave(14, start=210)).max() < 3


def test_t5_forecast_is_invariant_to_a_large_offset(t5_nano):
    wave = make_weekly_wave(70)
    small_offset = np.ptp(wave)
    shifted = t5_nano.predict([1e6 + 100 * wave], 7, ids=[1])
    reference = t5_nano.predict([small_offset + wave], 7, ids=[1])
    np.testing.assert_allclose(shifted.mean - 1e6, 100 * (reference.mean - small_offset), atol=5)
    assert np.ptp(shifted.quantiles) > 50


def test_t5_token_range_covers_a_rare_large_value(small_t5):
    values = np.where(np.arange(500) % 50 == 0, 100.0, 0.0)
    assert Forecaster(small_t5, top_k=0).predict([values], 3, [0.999]).quantiles.max() >= 100


@pytest.mark.parametrize(
    ("model", "native_horizon"), [("bolt", 64), pytest.param("t5_nano", 24, marks=pytest.mark.long)], indirect=["model"]
)
def test_intervals_widen_beyond_the_native_horizon(model, native_horizon):
    random_walks = 100 + np.random.default_rng(3).normal(size=(24, 200)).cumsum(axis=1)
    quantiles = model.predict(list(random_walks), 3 * native_horizon, [0.1, 0.9]).quantiles
    widths = np.diff(quantiles).mean(axis=0)
    first, second, third = widths.reshape(3, native_horizon).mean(axis=1)
    assert first < second < third


def test_forecast_is_independent_of_batch_composition_and_order(model):
    series = make_ragged_series((72, 50, 30, 9))
    ids = ["a", "b", "c", "d"]
    batched = model.predict(series, 8, ids=ids)
    reversed_batch = model.predict(series[::-1], 8, ids=ids[::-1])
    single = model.predict(series[2:3], 8, ids=ids[2:3])
    np.testing.assert_allclose(reversed_batch.mean[::-1], batched.mean, rtol=1e-4, equal_nan=False)
    np.testing.assert_allclose(single.mean[0], batched.mean[2], rtol=1e-4, equal_nan=False)


def test_samples_depend_on_the_seed_and_the_series_id(small_t5):
    def predict_mean(seed, series_id):
        return Forecaster(small_t5, seed=seed).predict(make_ragged_series([40]), 4, ids=[series_id]).mean

    reference = predict_mean(seed=0, series_id=1)
    np.testing.assert_allclose(predict_mean(seed=0, series_id=1), reference, equal_nan=False)
    assert not np.allclose(predict_mean(seed=1, series_id=1), reference)
    assert not np.allclose(predict_mean(seed=0, series_id=2), reference)


def test_negative_value_in_unsigned_sales_is_clipped_to_zero(bolt):
    with_write_off = np.random.default_rng(4).poisson(12, 100).astype(float)
    with_zero = with_write_off.copy()
    with_write_off[-5] = -19_200
    with_zero[-5] = 0
    result = bolt.predict([with_write_off, with_zero], 7)
    np.testing.assert_allclose(result.mean[0], result.mean[1], rtol=1e-5, equal_nan=False)


def test_signed_series_is_detected_from_a_few_negative_values(bolt):
    temperatures = 9.5 - 10.5 * np.cos(2 * np.pi * np.arange(1, 119) / 12)
    assert (temperatures < 0).mean() < 0.1
    assert bolt.predict([temperatures], 3, [0.1]).quantiles.min() < 0
    assert bolt.predict([temperatures], 3, [0.1], signed=False).quantiles.min() == 0


def test_two_day_history_gets_an_interval_around_its_mean(bolt):
    result = bolt.predict([[5, 5]], 3, [0.1, 0.9], daily=True)
    assert result.mean.tolist() == [[5, 5, 5]]
    assert result.quantiles[0, 0, 0] < 3
    assert result.quantiles[0, 0, 1] > 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0]], 0), "horizon"),
        (([[1.0]], 10**9), "2,048"),
        (([[1.0]], 3, [90]), "P90 is 0.9"),
        (([[1.0]], 3, np.linspace(0.001, 0.999, 500)), "1 to 99"),
        (([1.0, 2.0], 3), "list of 1-D arrays"),
        (([["a"]], 3), "not an array of numbers"),
    ],
)
def test_invalid_arguments_are_rejected(bolt, arguments, message):
    with pytest.raises(InputError, match=message):
        bolt.predict(*arguments)


def test_predict_df_matches_predict_and_preserves_the_input_types(bolt):
    frame = make_sales().astype({"item": "category"})
    result = bolt.predict_df(frame.sample(frac=1, random_state=0), **COLUMNS, horizon=4)
    expected = bolt.predict(list(frame.units.to_numpy().reshape(3, -1)), 4)
    np.testing.assert_allclose(result["mean"], expected.mean.ravel(), rtol=1e-5)
    np.testing.assert_array_equal(result[LEVELS], expected.quantiles.reshape(-1, 9))
    assert result.date.iloc[0] == pd.Timestamp("2024-04-01")
    assert result.dtypes[["item", "date"]].equals(frame.dtypes[["item", "date"]])
    assert isinstance(bolt.predict_df(pa.table(frame), **COLUMNS, horizon=4), pa.Table)


def test_predict_does_not_import_job_dependencies(small_t5):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["ray", "deltalake", "duckdb", "pydantic", "scipy", "chronos"]))
from chronos_dist import Forecaster
print(Forecaster({str(small_t5)!r}).predict([[1, 2]], 3).mean.shape, "pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(1, 3) False\n"
