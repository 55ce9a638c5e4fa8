"""Conformal calibration: shifts each quantile by that quantile of its past residuals, scaled by the forecast spread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chronos_dist.limits import DECILES
from chronos_dist.series.batch import Floats
from chronos_dist.series.segments import Segments, pool_small_segments

KNOTS = (0.01, 0.025, 0.05, *DECILES, 0.95, 0.975, 0.99)  # the quantile levels that are calibrated
MEAN_FACTOR_BOUNDS = (0.5, 2.0)

# Residuals are binned on an arcsinh scale, which is linear within LINEAR_RANGE spreads of 0 and logarithmic beyond.
LINEAR_RANGE = 0.2
BIN_WIDTH = 0.03
BINS_PER_SIDE = 200


@dataclass(frozen=True)
class ResidualHistogram:
    """The scaled residuals of the quantiles at KNOTS, as counts that merge across shards."""

    histogram: NDArray[np.int64]  # [segment, knot, bin]
    totals: Floats  # [segment, 3]: the series count, the sum of actuals and the sum of forecast means

    def __add__(self, other: "ResidualHistogram") -> "ResidualHistogram":
        return ResidualHistogram(self.histogram + other.histogram, self.totals + other.totals)

    @classmethod
    def from_forecasts(cls, actual: Floats, quantiles: Floats, mean: Floats, segments: Segments) -> "ResidualHistogram":
        """`actual` and `mean` are [series, target, step], and `quantiles` is [series, target, step, knot]."""
        spread = _compute_spread(quantiles, segments)
        is_scored = ~np.isnan(actual)
        is_binned = is_scored & (spread > 0)
        residuals = (actual[is_binned][:, None] - quantiles[is_binned]) / spread[is_binned][:, None]
        signed_bins = np.rint(np.arcsinh(residuals / LINEAR_RANGE) / BIN_WIDTH).clip(-BINS_PER_SIDE, BINS_PER_SIDE)
        bin_indices = signed_bins.astype(int) + BINS_PER_SIDE
        segment_indices = np.broadcast_to(segments.index[..., None], actual.shape)[is_binned]
        shape = (segments.count, len(KNOTS), 2 * BINS_PER_SIDE + 1)
        cell_indices = np.ravel_multi_index((segment_indices[:, None], np.arange(len(KNOTS)), bin_indices), shape)
        histogram = np.bincount(cell_indices.ravel(), minlength=np.prod(shape)).reshape(shape)

        series_totals = (
            is_scored.any(axis=-1),
            np.nansum(np.maximum(actual, 0), axis=-1),
            np.where(is_scored, mean, 0).sum(-1),
        )
        totals = [np.bincount(segments.index.ravel(), values.ravel(), segments.count) for values in series_totals]
        return cls(histogram, np.stack(totals, axis=1))


@dataclass(frozen=True)
class Calibration:
    """The fitted corrections. The field names are keys of the stored fit.json."""

    shifts: Floats  # [segment, knot], in units of the forecast spread
    mean_factors: Floats  # [segment]

    @classmethod
    def fit(cls, windows: Sequence[ResidualHistogram]) -> "Calibration":
        merged = sum(windows[1:], windows[0])
        series_counts = merged.totals[:, 0]
        cumulative_counts = pool_small_segments(merged.histogram.astype(float), series_counts).cumsum(axis=-1)
        quantile_ranks = np.array(KNOTS)[:, None] * cumulative_counts[..., -1:]
        signed_bins = (cumulative_counts < quantile_ranks).sum(axis=-1) - BINS_PER_SIDE
        shifts = np.where(cumulative_counts[..., -1] > 0, LINEAR_RANGE * np.sinh(signed_bins * BIN_WIDTH), 0.0)

        _, actual, expected = np.stack([pool_small_segments(window.totals, series_counts) for window in windows]).T
        ratios = np.divide(actual, expected, out=np.ones_like(actual, dtype=float), where=expected > 0)
        # The median over windows keeps one atypical window, such as Christmas, from biasing later forecasts.
        return cls(shifts, np.median(ratios, axis=1).clip(*MEAN_FACTOR_BOUNDS))

    def shift_quantiles(self, quantiles: Floats, segments: Segments) -> Floats:
        """Shifts `quantiles` [series, target, step, knot]. The result is neither sorted nor clipped at 0."""
        spread = _compute_spread(quantiles, segments)
        return np.asarray(quantiles + self.shifts[segments.index][:, :, None] * spread[..., None])


def _compute_spread(quantiles: Floats, segments: Segments) -> Floats:
    """Returns the width of the 80% interval, raised to each series' minimum spread."""
    width = quantiles[..., KNOTS.index(0.9)] - quantiles[..., KNOTS.index(0.1)]
    return np.asarray(np.maximum(width, segments.min_spread[..., None]))
