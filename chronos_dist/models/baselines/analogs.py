"""Forecasts a series from the empirical quantiles of its analogs' futures, rescaled to the series' level."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chronos_dist.distribution.quantiles import RawForecast, interpolate_at_positions
from chronos_dist.models.baselines.naive import QUANTILE_LEVELS, build_raw_forecast
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch, Floats
from chronos_dist.series.filling import compute_observed_mean

RATIO_SMOOTHING = 0.1  # the fraction of the analogs' mean that is added to both terms of a ratio of levels
MAX_PRIOR_PERIODS = 7  # caps the weight of the analogs' level, where their history is longer than the series'


class AnalogBaseline:
    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        return max(1, 4096 // horizon)

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        """Pools, for each step, the analogs' values at that step, one season earlier and one season later."""
        assert batch.examples is not None
        analog_past, analog_future = np.split(batch.examples, [-horizon], axis=-1)
        scaled = analog_future * _compute_scale_factors(batch.past[:, 0], analog_past, analog_future)[..., None]
        padded = np.pad(scaled, ((0, 0), (0, 0), (batch.season, batch.season)), constant_values=np.nan)
        seasonal_neighbors = sliding_window_view(padded, 2 * batch.season + 1, axis=-1)[..., :: batch.season]
        sorted_samples = np.sort(seasonal_neighbors.swapaxes(1, 2).reshape(len(batch), horizon, -1))  # NaN sorts last
        sample_counts = np.count_nonzero(~np.isnan(sorted_samples), axis=-1, keepdims=True)
        quantile_positions = np.array(QUANTILE_LEVELS) * (sample_counts - 1).clip(min=0)
        return build_raw_forecast(
            compute_observed_mean(sorted_samples), interpolate_at_positions(sorted_samples, quantile_positions)
        )


def _compute_scale_factors(history: Floats, analog_past: Floats, analog_future: Floats) -> Floats:
    """Returns the multiplier of each analog's future, as [series, analog]. It is 1 for a series without history."""
    observed_count = np.count_nonzero(~np.isnan(history), axis=-1)
    analog_levels = compute_observed_mean(analog_past)

    # The series' level is its mean, shrunk toward the analogs' mean level.
    max_analog_count = np.count_nonzero(~np.isnan(analog_past), axis=-1).max(axis=-1)
    prior_weight = (max_analog_count - observed_count).clip(0, MAX_PRIOR_PERIODS)
    prior_level = np.nan_to_num(compute_observed_mean(analog_levels))
    level = (np.nansum(history, axis=-1) + prior_weight * prior_level) / np.maximum(observed_count + prior_weight, 1)

    smoothing = RATIO_SMOOTHING * compute_observed_mean(analog_future.reshape(len(history), -1))[:, None]
    smoothing[smoothing == 0] = np.nan
    level_ratios = (level[:, None] + smoothing) / (analog_levels + smoothing)
    growth_ratios = (compute_observed_mean(analog_future) + smoothing) / (analog_levels + smoothing)

    # Growth is damped where the levels differ: an analog's rise from 5 to 500 does not apply to a series at 20,000.
    similarity = np.sqrt(np.minimum(level_ratios, 1 / level_ratios))
    factors = level_ratios * growth_ratios ** (similarity - 1)
    factors = np.where(observed_count[:, None] > 0, factors, 1)
    finite_factors: Floats = np.nan_to_num(factors, nan=1.0)
    return finite_factors
