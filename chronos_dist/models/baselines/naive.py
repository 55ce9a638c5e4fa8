"""The naive and seasonal naive forecasts, with the normal prediction intervals of a random walk."""

from statistics import NormalDist

import numpy as np

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch, Bools, Floats
from chronos_dist.series.filling import (
    compute_observed_mean,
    compute_seasonal_differences,
    fill_by_season,
    repeat_season,
)

QUANTILE_LEVELS = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)


def build_raw_forecast(point: Floats, quantiles: Floats, used_fallback: Bools | None = None) -> RawForecast:
    """Returns a single-target forecast from `point` [series, step] and `quantiles` [series, step, level]."""
    # The mean is the point forecast: flooring a wide normal distribution would inflate a low-volume series' mean.
    means = np.stack([point, np.maximum(point, 0)], axis=-1)
    if used_fallback is not None:
        used_fallback = used_fallback[:, None]
    return RawForecast(QUANTILE_LEVELS, quantiles[:, None], means[:, None], used_fallback)


def forecast_random_walk(batch: Batch, season_length: int, horizon: int) -> tuple[Floats, Floats]:
    """Returns the point forecasts [series, step] and quantiles [series, step, level] of a seasonal random walk."""
    history = batch.past[:, 0]
    lengths = batch.compute_lengths()
    origin_indices = np.full(len(batch), history.shape[1] - 1)
    point = repeat_season(fill_by_season(history, season_length), origin_indices, season_length, horizon)
    std = np.sqrt(compute_observed_mean(compute_seasonal_differences(history, lengths, season_length) ** 2))
    std = np.where(np.isnan(std), np.abs(point[:, 0]), std)  # NaN where no difference is observed
    seasons_ahead = np.arange(horizon) // np.where(lengths >= season_length, season_length, 1)[:, None] + 1
    z_scores = np.array([NormalDist().inv_cdf(level) for level in QUANTILE_LEVELS])
    return point, point[..., None] + (std[:, None] * np.sqrt(seasons_ahead))[..., None] * z_scores


class NaiveBaseline:
    def __init__(self, is_seasonal: bool) -> None:
        self._is_seasonal = is_seasonal

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        return 1024

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        season_length = batch.season if self._is_seasonal else 1
        point, quantiles = forecast_random_walk(batch, season_length, horizon)
        return build_raw_forecast(point, quantiles)
