"""The data types of inference. This module imports no torch, so that tasks without a model start quickly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from chronos_dist.distribution.quantiles import Quantiles
from chronos_dist.series.batch import Batch, Bools, Floats
from chronos_dist.series.demand import AutoOrBool, SeriesFlags, classify_series
from chronos_dist.series.segments import Segments

# Values near the float64 limit overflow. The forecast is then not finite, and the series is skipped.
ignore_float_errors = np.errstate(over="ignore", invalid="ignore")


@dataclass(frozen=True)
class ForecastRequest:
    horizon: int
    levels: tuple[float, ...]
    signed: AutoOrBool = "auto"
    counts: AutoOrBool = "auto"
    is_daily: bool = False
    season: int = 1
    min_observations: int = 0  # a demand series with fewer gets the count distribution instead of the model


class PreparedBatch:
    """A classified batch, with negative demand set to 0.

    Series whose `has_history` is false are not given to the model, and their forecast is NaN.
    """

    @ignore_float_errors
    def __init__(self, batch: Batch, request: ForecastRequest, has_history: Bools | None = None) -> None:
        self.request = request
        self.has_history = np.ones(len(batch), dtype=bool) if has_history is None else has_history
        flags = classify_series(batch.history, request.signed, request.counts)
        self.flags = replace(flags, is_signed=flags.is_signed & self.has_history[:, None])

        self.batch = replace(batch, past=batch.past.copy(), season=request.season)
        floor = np.where(self.flags.is_signed, -np.inf, 0.0)
        np.maximum(batch.history, floor[..., None], out=self.batch.history)

        has_few_values = np.count_nonzero(~np.isnan(batch.history), axis=2) < request.min_observations
        is_short_daily_count = self.flags.is_short & self.flags.is_count & request.is_daily
        is_demand = ~self.flags.is_signed & self.has_history[:, None]
        self.uses_count_distribution: Bools = (is_short_daily_count | has_few_values) & is_demand  # [series, target]

    @cached_property
    def segments(self) -> Segments:
        return Segments.from_history(self.batch.history, self.flags)


@dataclass(frozen=True)
class QuantileForecast(Quantiles):
    """Sorted and floored quantiles with their mean, not yet calibrated or rounded."""

    mean: Floats  # [series, target, step]
    used_fallback: Bools  # [series, target]: the fit failed, and seasonal naive was used

    @classmethod
    def from_arrays(cls, levels: tuple[float, ...], values: Floats, mean: Floats) -> "QuantileForecast":
        return QuantileForecast(levels, values, mean, np.zeros(mean.shape[:2], dtype=bool))

    def round_and_zero_closed(self, is_count: Bools, is_closed: Bools | None) -> Self:
        """Rounds the quantiles where `is_count` [series, target], and forecasts 0 where `is_closed` [series, step]."""
        values = np.rint(self.values, out=self.values.copy(), where=is_count[..., None, None])
        mean = self.mean.copy()
        if is_closed is not None:
            values.swapaxes(1, 2)[is_closed] = 0
            mean.swapaxes(1, 2)[is_closed] = 0
        return replace(self, values=values, mean=mean)

    @property
    def is_finite(self) -> Bools:
        """[series]"""
        return np.asarray(np.isfinite(self.values).all(axis=(1, 2, 3)) & np.isfinite(self.mean).all(axis=(1, 2)))


@dataclass(frozen=True)
class Prediction(QuantileForecast):
    """A final forecast, with the information for the output columns `model` and `flags`."""

    flags: SeriesFlags
    uses_count_distribution: Bools  # [series, target]
    analog_weight: Floats  # [series]
