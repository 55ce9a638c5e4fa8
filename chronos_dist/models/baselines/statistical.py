"""ETS, ARIMA, Theta and Croston, fitted to each series by the optional statsforecast package."""

import warnings

import numpy as np

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.models.baselines.naive import QUANTILE_LEVELS, build_raw_forecast, forecast_random_walk
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch, Floats
from chronos_dist.series.filling import fill_by_season

# A forecast above this multiple of the largest observation has diverged. Multiplicative ETS can reach millions.
MAX_FORECAST_RATIO = 100
INTERVAL_PERCENTS = [round(100 * (2 * level - 1)) for level in QUANTILE_LEVELS if level > 0.5]
# statsforecast's output keys, in the order of QUANTILE_LEVELS.
QUANTILE_KEYS = [
    *(f"lo-{percent}" for percent in reversed(INTERVAL_PERCENTS)),
    "mean",
    *(f"hi-{percent}" for percent in INTERVAL_PERCENTS),
]


class StatisticalBaseline:
    def __init__(self, name: str) -> None:
        self._name = name

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        return 64

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        """Falls back to seasonal naive for a series whose fit diverges or fails, as it does on very short series."""
        point, quantiles = forecast_random_walk(batch, batch.season, horizon)
        used_fallback = np.ones(len(batch), dtype=bool)
        for row_index, history in enumerate(fill_by_season(batch.past[:, 0], batch.season)):
            observed = history[~np.isnan(history)]
            try:
                with warnings.catch_warnings(action="ignore"):
                    series_point, series_quantiles = self._forecast_series(observed, batch.season, horizon)
            except Exception:  # statsforecast raises many types, including a bare Exception
                continue
            limit = MAX_FORECAST_RATIO * np.nanmax(np.abs(history))
            if (np.abs(series_point) <= limit).all() and (np.abs(series_quantiles) <= limit).all():
                point[row_index] = series_point
                quantiles[row_index] = series_quantiles
                used_fallback[row_index] = False
        return build_raw_forecast(point, quantiles, used_fallback)

    def _forecast_series(self, values: Floats, season_length: int, horizon: int) -> tuple[Floats, Floats]:
        """Returns the point forecast [step] and the quantiles [step, level]."""
        from statsforecast import models

        if self._name == "croston":  # it predicts only a rate, so the history's quantiles are scaled to that rate
            point = models.CrostonOptimized().forecast(values, horizon)["mean"]
            scale = point[:, None] / values.mean() if values.mean() else 1
            return point, np.quantile(values, QUANTILE_LEVELS) * scale
        if self._name == "auto-arima":
            uses_approximation = len(values) > 150 or season_length > 12  # the default of R's auto.arima
            model = models.AutoARIMA(season_length=season_length, approximation=uses_approximation)
        elif self._name == "auto-ets":
            model = models.AutoETS(season_length=season_length)
        else:
            model = models.AutoTheta(season_length=season_length)
        prediction = model.forecast(values, horizon, level=INTERVAL_PERCENTS)
        return prediction["mean"], np.stack([prediction[key] for key in QUANTILE_KEYS], axis=-1)
