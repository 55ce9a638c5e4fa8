"""Segments of series by demand type and sales rate. Calibration and ensemble weights are fitted per segment."""

from dataclasses import dataclass

import numpy as np

from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.demand import SeriesFlags
from chronos_dist.series.filling import compute_observed_mean

DEMAND_TYPES = ("smooth", "intermittent", "new")
NEW_DEMAND_TYPE = DEMAND_TYPES.index("new")
RATE_EDGES = (0.2, 1, 10)  # units per period
RATE_BANDS = ("0 to 0.2", "0.2 to 1", "1 to 10", "10 and over")
SEGMENTS_PER_TARGET = len(DEMAND_TYPES) * len(RATE_BANDS)
INTERMITTENT_ZERO_SHARE = 1 - 1 / 1.32  # a mean interval of over 1.32 periods between sales
MIN_SEGMENT_SERIES = 30  # counted once per window; a smaller segment uses the statistics of all segments


@dataclass(frozen=True)
class Segments:
    """Each array is [series, target]."""

    demand_type: Ints
    rate_band: Ints
    min_spread: Floats  # the lower bound of the spread that errors are scaled by: one unit, or one sporadic sale

    @classmethod
    def from_history(cls, history: Floats, flags: SeriesFlags) -> "Segments":
        observation_counts = np.count_nonzero(~np.isnan(history), axis=-1)
        mean_size = np.where(observation_counts > 0, compute_observed_mean(np.abs(history)), 0)
        zero_share = np.count_nonzero(history == 0, axis=-1) / np.maximum(observation_counts, 1)
        demand_type = np.where(flags.is_short, NEW_DEMAND_TYPE, zero_share > INTERMITTENT_ZERO_SHARE)
        min_spread = np.maximum(zero_share * mean_size / np.maximum(1 - zero_share, 1e-9), flags.is_count)
        return cls(demand_type, np.digitize(mean_size, RATE_EDGES), min_spread)

    @property
    def index(self) -> Ints:
        """Each target has separate segments, since the scales of targets differ."""
        target_offsets = np.arange(self.rate_band.shape[1]) * SEGMENTS_PER_TARGET
        return np.asarray(target_offsets + self.demand_type * len(RATE_BANDS) + self.rate_band)

    @property
    def count(self) -> int:
        return int(self.rate_band.shape[1] * SEGMENTS_PER_TARGET)


def pool_small_segments(sums: Floats, series_counts: Floats) -> Floats:
    """Replaces the `sums` [segment, ...] of each segment with too few series by the sums of its whole target."""
    target_sums = sums.reshape(-1, SEGMENTS_PER_TARGET, *sums.shape[1:]).sum(axis=1)
    is_small = np.expand_dims(series_counts < MIN_SEGMENT_SERIES, tuple(range(1, sums.ndim)))
    return np.where(is_small, target_sums.repeat(SEGMENTS_PER_TARGET, axis=0), sums)
